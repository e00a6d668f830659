//! Records, probes of lines, and leases of chosen jobs.

use std::sync::Arc;

use storage_core::backend::{
    Fetched, Found, GroupCount, GroupStore, JobInLine, Part, Place, Probe, ReadGroups, ReadRecords,
    Record, RecordChange, RecordKey, RecordStore, Slot, Survey, history,
};
use storage_core::{Job, JobId, JobState, Kind, LeaseTtl, LeasedJob, Name, Names, Result, Token};

use super::{Row, State, Tx};
use crate::bugs::Bug::*;

fn waiting(row: &Row) -> JobInLine {
    let (job, seq) = (&row.job, row.seq);
    let group = job.group.as_ref().map(|group| group.as_str().as_bytes());
    let due = job.due.as_millis();
    JobInLine::new(job.id, Place { due, seq }, group, job.payload.len())
}

impl Tx {
    fn fetch(&self, state: &State, keys: &[RecordKey]) -> Fetched {
        let value = |key| Some(state.records.get(key)?.value.clone());
        Fetched::new(self.now, keys.iter().map(value).collect())
    }

    fn find(&self, probe: &Probe) -> Vec<JobInLine> {
        let is_in_line = |row: &&Row| {
            (&row.job.kind, row.job.priority) == (&probe.kind, probe.priority)
                && row.lease_end.is_none()
                && (!row.is_blocked || self.has(ProbesFindBlockedJobs))
        };
        let is_in_part = |Row { job, .. }: &&Row| match &probe.part {
            Part::All | Part::Summary => true,
            Part::Ungrouped => job.group.is_none(),
            Part::Group(group) if self.has(ComparesGroupsInAnyCase) => {
                (job.group.iter()).any(|own| own.as_str().eq_ignore_ascii_case(group.as_str()))
            }
            Part::Group(group) => job.group.as_ref() == Some(group),
            Part::GroupsAfter(group) => job.group > *group,
            Part::OrderingKey(key) => job.ordering_key.as_ref() == Some(key),
        };
        let rows = self.state.rows.iter().filter(is_in_line).filter(is_in_part);
        let mut jobs = Vec::from_iter(rows.map(waiting));
        if !(self.has(KeepsAGroupInPutOrder) && matches!(probe.part, Part::Group(_))) {
            jobs.sort_by_key(|job| job.place);
        }
        if let Part::GroupsAfter(_) = probe.part {
            jobs.sort_by_key(|job| job.group.clone());
            jobs.dedup_by_key(|job| job.group.clone());
        } else {
            jobs.retain(|job| (probe.from..=probe.through).contains(&job.place));
            jobs.retain(|job| !(self.has(ProbesFromAfterTheirPlace) && job.place == probe.from));
        }
        jobs.truncate(probe.limit);
        jobs
    }

    fn is_counted(&self, job: &Job, counted: &[Names]) -> bool {
        let name = job.kind.name();
        let is_like = |names: &Names| {
            let mut pairs = names.text().chars().zip(name.as_str().chars());
            names.is_prefix() && pairs.all(|(pattern, own)| pattern == '_' || pattern == own)
        };
        let by_like = self.has(MatchesAPrefixByLike);
        (counted.iter()).any(|names| names.matches(name) || by_like && is_like(names))
    }

    fn survey_of(&self, kinds: &[Kind], counted: &[Names]) -> Survey {
        let mut survey = Survey::default();
        for Row { job, lease_end, .. } in &self.view(CountsSlotsBeforeTheLock).rows {
            let end = lease_end.filter(|&end| end > self.now && self.is_counted(job, counted));
            let slot = |end| Slot::new(job.kind.name().clone(), job.group.clone(), end);
            survey.slots.extend(end.map(slot));
        }
        let paused = kinds.iter().filter(|kind| self.is_paused(kind));
        survey.paused.extend(paused.map(|kind| kind.name().clone()));
        survey
    }
}

impl ReadRecords for Tx {
    fn get(&mut self, keys: &[RecordKey]) -> Result<Fetched> {
        Ok(self.fetch(&self.state, keys))
    }

    fn range(&mut self, from: &[u8], before: &[u8], limit: usize) -> Result<Vec<Record>> {
        let is_before = |it: &&Record| {
            it.key[..] < *before || self.has(RangeIncludesItsEnd) && it.key == before
        };
        let records = self.state.records.range(from.to_vec()..).map(|(_, it)| it);
        Ok(records.take_while(is_before).take(limit).cloned().collect())
    }
}

impl RecordStore for Tx {
    fn lock(&mut self, keys: &[RecordKey]) -> Result<Fetched> {
        Ok(self.fetch(self.view(ReadsARecordBeforeTheLock), keys))
    }

    fn apply(&mut self, changes: &[RecordChange]) -> Result<()> {
        let keeps_expiry = self.has(PutKeepsTheOldExpiry);
        for change in changes.iter().cloned() {
            match change {
                RecordChange::Delete(key) => drop(self.state.records.remove(&key)),
                RecordChange::Put(mut record) => {
                    let old = self.state.records.get(&record.key).filter(|_| keeps_expiry);
                    record.expires_at = old.map_or(record.expires_at, |old| old.expires_at);
                    self.state.records.insert(record.key.clone(), record);
                }
            }
        }
        Ok(())
    }

    fn purge_expired(&mut self, limit: usize) -> Result<usize> {
        let mut purged = 0;
        self.state.records.retain(|_, record| {
            let goes = purged < limit && record.expires_at.is_some_and(|time| time <= self.now);
            purged += usize::from(goes);
            !goes
        });
        Ok(purged)
    }

    fn wake_workers(&mut self) -> Result<()> {
        self.note_work(!self.has(APolicyWakesNobody));
        Ok(())
    }
}

impl ReadGroups for Tx {
    fn probe(&mut self, probes: &[Probe]) -> Result<Vec<Found>> {
        Ok(probes.iter().map(|it| Found::all(self.find(it))).collect())
    }

    fn survey(&mut self, kinds: &[Kind], counted: &[Names]) -> Result<Survey> {
        let mut survey = self.survey_of(kinds, counted);
        let rows = self.state.rows.iter();
        let rows = rows.filter(|row| kinds.contains(&row.job.kind));
        let ends = rows.filter_map(|row| Some((row.job.kind.clone(), row.lease_end?)));
        survey.pending.extend(ends);
        survey.pending.sort();
        survey.pending.dedup_by_key(|(kind, _)| kind.clone());
        Ok(survey)
    }

    fn count_groups(&mut self, name: Option<&Name>) -> Result<Vec<GroupCount>> {
        let queued = self.state.rows.iter();
        let queued = queued.map(|row| (&*row.job, Some(row.state(self.now))));
        let dead = self.state.dead.values().map(|letter| (&letter.job, None));
        let count = |(job, state): (&Job, _)| {
            GroupCount::new(
                job.kind.name().clone(),
                job.group.clone(),
                state,
                1,
                job.due,
            )
        };
        let counts = queued.chain(dead).map(count);
        Ok(Vec::from_iter(
            counts.filter(|it| name.is_none_or(|name| it.name == *name)),
        ))
    }
}

impl GroupStore for Tx {
    fn prepare(&mut self, kinds: &[Kind], counted: &[Names]) -> Result<Survey> {
        let mut survey = self.survey_of(kinds, counted);
        let counted = if self.has(EndsLapsedLeasesOfItsKindsAlone) {
            &[]
        } else {
            counted
        };
        let mut lapses = Vec::new();
        for index in 0..self.state.rows.len() {
            let mut row = self.state.rows[index].clone();
            let is_asked = kinds.contains(&row.job.kind) || self.is_counted(&row.job, counted);
            if !is_asked || row.lease_end.is_none_or(|end| end > self.now) {
                continue;
            }
            lapses.extend(row.lapse().filter(|_| !self.has(PrepareRecordsNoLapse)));
            let job = Arc::make_mut(&mut row.job);
            job.attempts -= u32::from(!self.has(PrepareKeepsTheAttempt));
            job.lapses += 1;
            row.lease_end = None;
            row.token = row.token.filter(|_| self.has(PrepareLeavesTheToken));
            let added = (row.job.kind.clone(), row.job.priority, waiting(&row));
            survey.added.push(added);
            self.state.rows[index] = row;
        }
        history::lapsed(self, &lapses).map(|()| survey)
    }

    fn lease(&mut self, jobs: &[JobId], token: Token, ttl: LeaseTtl) -> Result<Vec<LeasedJob>> {
        let can_start = |id: &JobId| {
            let row = self.state.find(*id).map(|index| &self.state.rows[index]);
            match row.map(|row| row.state(self.now)) {
                Some(JobState::Scheduled) => self.has(LeasesAJobThatIsNotDue),
                state => state == Some(JobState::Available),
            }
        };
        self.lease_all(jobs.iter().copied().filter(can_start).collect(), token, ttl)
    }
}
