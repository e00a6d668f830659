//! Probes of lines, surveys of leases, and leases of chosen jobs.

use std::ops::Bound;

use imbl::OrdSet;
use storage_core::backend::{
    self, Found, GroupCount, GroupStore, JobInLine, Part, Probe, ReadGroups, Slot, Survey, history,
};
use storage_core::{JobId, Key, Kind, LeaseTtl, LeasedJob, Name, Names, Result, Timestamp, Token};

use crate::state::{Entry, Place, State};
use crate::{MemoryReadTx, MemoryTx};

impl ReadGroups for MemoryReadTx {
    fn probe(&mut self, probes: &[Probe]) -> Result<Vec<Found>> {
        let answer = |probe| Found::all(self.state.probe(probe));
        Ok(probes.iter().map(answer).collect())
    }

    fn survey(&mut self, kinds: &[Kind], counted: &[Names]) -> Result<Survey> {
        let mut survey = self.state.survey(kinds, counted, self.time());
        for kind in kinds {
            let first = self.state.lines.get(kind).and_then(|it| leases(it).next());
            survey.pending.extend(first.map(|it| (kind.clone(), it.at)));
        }
        Ok(survey)
    }

    fn count_groups(&mut self, name: Option<&Name>) -> Result<Vec<GroupCount>> {
        let (now, state) = (self.time(), &self.state);
        let queued = state.jobs.values();
        let queued = queued.map(|it| (&*it.content, Some(it.state(now)), it.due));
        let dead = state.dead.values().map(|it| (&it.job, None, it.job.due));
        let counts = queued.chain(dead).filter_map(|(job, state, due)| {
            let own = job.kind.name();
            let count = || GroupCount::new(own.clone(), job.group.clone(), state, 1, due);
            name.is_none_or(|name| name == own).then(count)
        });
        Ok(counts.collect())
    }
}

impl GroupStore for MemoryTx {
    fn prepare(&mut self, kinds: &[Kind], counted: &[Names]) -> Result<Survey> {
        let (state, now) = self.open();
        let has_lapsed = |entry: &&Entry| entry.lease_end().is_some_and(|end| end <= now);
        let lapsed = state.leased(kinds, counted).filter(has_lapsed);
        let (lapses, mut added) = (Vec::from_iter(lapsed.filter_map(Entry::lapse)), Vec::new());
        for lapse in &lapses {
            let entry = state.update(lapse.job, |entry| {
                entry.lease = None;
                entry.attempts = entry.attempts.saturating_sub(1);
                entry.lapses = entry.lapses.saturating_add(1);
            });
            added.extend(
                entry.map(|it| (it.content.kind.clone(), it.content.priority, waiting(it))),
            );
        }
        let mut survey = state.survey(kinds, counted, now);
        survey.added = added;
        history::lapsed(self, &lapses).map(|()| survey)
    }

    fn lease(&mut self, jobs: &[JobId], token: Token, ttl: LeaseTtl) -> Result<Vec<LeasedJob>> {
        self.lease_available(jobs, token, ttl, self.0.time())
    }
}

fn waiting(entry: &Entry) -> JobInLine {
    let job = &entry.content;
    let place = backend::Place {
        due: entry.due.as_millis(),
        seq: entry.seq.cast_signed(),
    };
    let group = job.group.as_ref().map(|group| group.as_str().as_bytes());
    JobInLine::new(job.id, place, group, job.payload.len())
}

/// The leased jobs of a kind, which sort first, by the ends of their leases.
fn leases(line: &OrdSet<Place>) -> impl Iterator<Item = &Place> {
    line.iter().take_while(|place| place.lane.is_none())
}

impl State {
    fn survey(&self, kinds: &[Kind], counted: &[Names], now: Timestamp) -> Survey {
        let mut survey = Survey::default();
        for entry in self.leased(&[], counted) {
            let (job, end) = (&entry.content, entry.lease_end().filter(|&end| end > now));
            let slot = |end| Slot::new(job.kind.name().clone(), job.group.clone(), end);
            survey.slots.extend(end.map(slot));
        }
        let names = kinds.iter().map(Kind::name);
        survey.paused = Vec::from_iter(names.filter(|it| self.paused.contains(*it)).cloned());
        survey
    }

    fn leased<'a>(
        &'a self,
        kinds: &'a [Kind],
        names: &'a [Names],
    ) -> impl Iterator<Item = &'a Entry> {
        let is_wanted =
            |kind: &Kind| kinds.contains(kind) || names.iter().any(|it| it.matches(kind.name()));
        let lines = self.lines.iter().filter(move |(kind, _)| is_wanted(kind));
        let places = lines.flat_map(|(_, line)| leases(line));
        places.map(|place| &self.jobs[&place.id])
    }

    fn probe(&self, probe: &Probe) -> Vec<JobInLine> {
        let (kind, priority) = (&probe.kind, probe.priority);
        let of_group = |group: &Key| (kind.clone(), priority, Some(group.clone()));
        match &probe.part {
            Part::All | Part::Summary => self.first_of(self.lines.get(kind), probe, |_| true),
            Part::Ungrouped => {
                self.first_of(self.lines.get(kind), probe, |job| job.group.is_none())
            }
            Part::Group(group) => self.first_of(self.groups.get(&of_group(group)), probe, |_| true),
            Part::OrderingKey(key) => {
                let head = self.head_of(key).filter(|it| it.content.kind == *kind);
                let line = OrdSet::from_iter(head.and_then(Entry::place));
                self.first_of(Some(&line), probe, |_| true)
            }
            Part::GroupsAfter(group) => {
                let after = Bound::Excluded((kind.clone(), priority, group.clone()));
                let groups = self.groups.range((after, Bound::Unbounded));
                let groups =
                    groups.take_while(|((own, lane, _), _)| (own, *lane) == (kind, priority));
                let firsts = groups
                    .filter_map(|(_, line)| line.get_min())
                    .take(probe.limit);
                firsts.map(|it| waiting(&self.jobs[&it.id])).collect()
            }
        }
    }

    fn first_of(
        &self,
        line: Option<&OrdSet<Place>>,
        probe: &Probe,
        is_wanted: impl Fn(&JobInLine) -> bool,
    ) -> Vec<JobInLine> {
        let (lane, at) = (Some(probe.priority), Timestamp::clamped(probe.from.due));
        let start = Place {
            lane,
            at,
            seq: match at.as_millis() == probe.from.due {
                true => probe.from.seq.try_into().unwrap_or(0),
                false => 0,
            },
            id: JobId::from_u128(0),
        };
        let places = line.into_iter().flat_map(|line| line.range(start..));
        places
            .take_while(|place| place.lane == lane)
            .map(|place| waiting(&self.jobs[&place.id]))
            .take_while(|job| job.place <= probe.through)
            .filter(|job| job.place >= probe.from && is_wanted(job))
            .take(probe.limit)
            .collect()
    }
}
