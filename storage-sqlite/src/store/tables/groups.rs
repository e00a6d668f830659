//! Probes of lines, surveys of leases, and counts by group.

use std::collections::{BTreeSet, HashMap};
use std::ops::ControlFlow::{Break, Continue};

use storage_core::backend::history::{self, Lapse};
use storage_core::backend::{
    self, Found, GroupCount, JobInLine, Part, Probe, RowReader, Search, Slot, Survey,
};
use storage_core::{JobState, Key, Kind, Name, Names, Result, Timestamp, Token};

use super::query::{Bind, Row, params};
use super::rows::{Place, job_id, read_id};
use super::{Tables, lane_of};

fn read_place(row: &mut Row<'_>) -> backend::Place {
    backend::Place {
        due: row.int(),
        seq: row.int(),
    }
}

/// Reads the `{waiting}` columns.
fn read_waiting(row: &mut Row<'_>) -> JobInLine {
    let (place, group) = (read_place(row), row.bytes(<[u8]>::to_vec));
    read_rest(row, place, group.as_deref())
}

fn read_rest(row: &mut Row<'_>, place: backend::Place, group: Option<&[u8]>) -> JobInLine {
    JobInLine::new(job_id(read_id(row)), place, group, row.int() as usize)
}

fn read_group(row: &mut Row<'_>) -> Option<Key> {
    row.bytes(|group| RowReader::new().key(group))
}

/// The statements that probe by group.
struct ByGroup<'a> {
    jobs: &'a str,
    next_group: &'a str,
}

impl Tables<'_> {
    pub(in crate::store) fn probe(&mut self, probes: &[Probe]) -> Result<Vec<Found>> {
        self.require_format_2()?;
        let sql = self.sql;
        let is_by_group =
            |probe: &Probe| matches!(probe.part, Part::Group(_) | Part::GroupsAfter(_));
        // It is looked for each time: an older snapshot lacks it, and a rollback takes it away.
        let by_group =
            if probes.iter().any(is_by_group) && self.exists(&sql.has_group_index, &[])? {
                ByGroup {
                    jobs: &sql.probe_group,
                    next_group: &sql.probe_next_group,
                }
            } else {
                ByGroup {
                    jobs: &sql.scan_group,
                    next_group: &sql.scan_next_group,
                }
            };
        probes.iter().map(|it| self.answer(it, &by_group)).collect()
    }

    pub(in crate::store) fn index_groups(&mut self) -> Result<()> {
        self.require_format_2()?;
        self.execute(&self.sql.index_groups, &[]).map(drop)
    }

    fn answer(&mut self, probe: &Probe, by_group: &ByGroup<'_>) -> Result<Found> {
        let (sql, kind, lane) = (self.sql, &probe.kind, lane_of(probe.priority));
        let (from, through) = (probe.from, probe.through);
        let line = params![
            kind.name(),
            kind.version(),
            lane,
            from.due,
            from.seq,
            through.due
        ];
        let jobs = match &probe.part {
            Part::Summary => return self.summarize(probe, line),
            Part::All | Part::Ungrouped => self.first_jobs(&sql.probe_line, line, probe)?,
            Part::Group(group) => {
                self.first_jobs(by_group.jobs, &[&line[..], params![group]].concat(), probe)?
            }
            Part::OrderingKey(key) => {
                self.first_jobs(&sql.probe_key, &[&line[..3], params![key]].concat(), probe)?
            }
            Part::GroupsAfter(group) => {
                let (mut after, mut jobs) = (group.clone(), Vec::new());
                while jobs.len() < probe.limit {
                    let bound = Bind::Text(after.as_ref().map_or("", Key::as_str));
                    let binds = [&line[..3], &[bound]].concat();
                    let Some(job) = self.first(by_group.next_group, &binds, read_waiting)? else {
                        break;
                    };
                    after.clone_from(&job.group);
                    jobs.push(job);
                }
                jobs
            }
        };
        Ok(Found::all(jobs))
    }

    fn first_jobs(
        &mut self,
        sql: &str,
        binds: &[Bind<'_>],
        probe: &Probe,
    ) -> Result<Vec<JobInLine>> {
        let mut jobs = Vec::new();
        self.visit(sql, binds, |row| {
            let place = read_place(row);
            if place > probe.through {
                return Break(());
            }
            let group = row.bytes(<[u8]>::to_vec);
            if place >= probe.from && (group.is_none() || probe.part != Part::Ungrouped) {
                jobs.push(read_rest(row, place, group.as_deref()));
            }
            if jobs.len() < probe.limit {
                Continue(())
            } else {
                Break(())
            }
        })?;
        Ok(jobs)
    }

    /// Reads little of a job whose group is that of the one before it.
    fn summarize(&mut self, probe: &Probe, line: &[Bind<'_>]) -> Result<Found> {
        let (mut jobs, mut count) = (Vec::new(), 0);
        let (mut last_group, mut skipped) = (None::<Vec<u8>>, None);
        self.visit(&self.sql.probe_line, line, |row| {
            let place = read_place(row);
            if place > probe.through {
                return Break(());
            }
            let is_same = |group: &[u8]| last_group.as_deref() == Some(group);
            match row.bytes(|group| (!is_same(group)).then(|| group.to_vec())) {
                Some(None) => skipped = Some(place),
                None if count > 0 && last_group.is_none() => skipped = Some(place),
                group => {
                    (last_group, skipped) = (group.flatten(), None);
                    jobs.push(read_rest(row, place, last_group.as_deref()));
                }
            }
            count += 1;
            if count < probe.limit {
                Continue(())
            } else {
                Break(())
            }
        })?;
        if let Some(from) = skipped {
            let mut last = Probe::new(probe.kind.clone(), probe.priority, Part::All, 1);
            last.from = from;
            jobs.extend(
                self.probe(&[last])?
                    .into_iter()
                    .flat_map(|found| found.jobs),
            );
        }
        Ok(Found::summary(jobs, count))
    }

    pub(in crate::store) fn survey(&mut self, kinds: &[Kind], counted: &[Names]) -> Result<Survey> {
        self.require_format_2()?;
        let (now, counted) = (self.now()?, self.kinds_of(counted)?);
        let mut survey = self.count_slots(kinds, &counted, now)?;
        for kind in kinds {
            let binds = params![kind.name(), kind.version()];
            let end = self.scalar(&self.sql.first_lease_end, binds)?;
            let pending = end.map(|end| (kind.clone(), Timestamp::clamped(end)));
            survey.pending.extend(pending);
        }
        Ok(survey)
    }

    pub(in crate::store) fn prepare(
        &mut self,
        kinds: &[Kind],
        counted: &[Names],
    ) -> Result<Survey> {
        self.require_format_2()?;
        let (now, counted) = (self.now()?, self.kinds_of(counted)?);
        let (mut added, mut lapses) = (Vec::new(), Vec::new());
        for kind in BTreeSet::from_iter(kinds.iter().chain(&counted)) {
            let read = |row: &mut Row<'_>| {
                let (job, priority) = (read_waiting(row), RowReader::new().priority(row.int()));
                if let Some(token) = Token::from_i64(row.int()) {
                    let (name, lease) =
                        (kind.name().clone(), (token, Timestamp::clamped(row.int())));
                    lapses.push(Lapse::new(job.id, name, job.group.clone(), lease));
                }
                (kind.clone(), priority, job)
            };
            let binds = params![kind.name(), kind.version(), now];
            added.extend(self.all(&self.sql.lapsed_jobs, binds, read)?);
        }
        for (.., job) in &added {
            self.execute(&self.sql.end_lapsed, params![job.place.seq])?;
        }
        history::lapsed(self, &lapses)?;
        let mut survey = self.count_slots(kinds, &counted, now)?;
        survey.added = added;
        Ok(survey)
    }

    fn count_slots(
        &mut self,
        kinds: &[Kind],
        counted: &BTreeSet<Kind>,
        now: Timestamp,
    ) -> Result<Survey> {
        let mut survey = Survey::default();
        for kind in counted {
            let read = |row: &mut Row<'_>| {
                let group = read_group(row);
                Slot::new(kind.name().clone(), group, Timestamp::clamped(row.int()))
            };
            let binds = params![kind.name(), kind.version(), now];
            survey.slots.extend(self.all(&self.sql.slots, binds, read)?);
        }
        for name in kinds.iter().map(Kind::name) {
            if self.exists(&self.sql.is_paused, params![name])? {
                survey.paused.push(name.clone());
            }
        }
        Ok(survey)
    }

    /// The kinds in the queue that have one of `names`. Each takes one seek.
    fn kinds_of(&mut self, all: &[Names]) -> Result<BTreeSet<Kind>> {
        let mut kinds = BTreeSet::new();
        for names in all {
            kinds.extend(self.queued_kinds(names, Search::Full)?);
        }
        Ok(kinds)
    }

    /// It adds up as it reads, since `GROUP BY` would sort the table.
    pub(in crate::store) fn count_groups(
        &mut self,
        name: Option<&Name>,
    ) -> Result<Vec<GroupCount>> {
        self.require_format_2()?;
        let now = self.now()?;
        let mut counts = HashMap::<_, (u64, i64)>::new();
        let mut count =
            |row: &mut Row<'_>, read_state: &dyn Fn(&mut Row<'_>) -> Option<JobState>| {
                let key = (row.blob(), row.bytes(<[u8]>::to_vec), read_state(row));
                let (jobs, earliest) = counts.entry(key).or_insert((0, i64::MAX));
                (*jobs, *earliest) = (*jobs + 1, row.int().min(*earliest));
                Continue::<(), ()>(())
            };
        let state = |row: &mut Row<'_>| Some(Place::read(row).state(now));
        self.visit(&self.sql.count_groups, params![name], |row| {
            count(row, &state)
        })?;
        self.visit(&self.sql.count_dead_groups, params![name], |row| {
            count(row, &|_| None)
        })?;

        let counts = counts
            .into_iter()
            .map(|((name, group, state), (jobs, earliest))| {
                let mut reader = RowReader::new();
                let name = reader.name(&name);
                let group = group.map(|group| reader.key(&group));
                GroupCount::new(name, group, state, jobs, Timestamp::clamped(earliest))
            });
        Ok(counts.collect())
    }
}
