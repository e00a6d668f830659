//! Stats, listings and the next due time.

use std::collections::BTreeSet;
use std::ops::Bound;

use storage_core::backend::{
    Hold, IdParts, KeySpace, KeySweep, Position, ReadGroups, ReadHistory, ReadRecords, Scan,
    Search, Sweep, SweepRow,
};
use storage_core::{
    DeadFilter, DeadLetter, Inspect, JobFilter, JobId, Key, Kind, Names, Priority, QueuedJob,
    Result, Stats, Timestamp,
};

use crate::{MemoryReadTx, MemoryTx};

impl Inspect for MemoryReadTx {
    fn now(&mut self) -> Result<Timestamp> {
        Ok(self.time())
    }

    fn outbox_id(&mut self) -> Result<u64> {
        Ok(self.id())
    }

    fn stats(&mut self) -> Result<Stats> {
        let now = self.time();
        let mut stats = Stats::new(now, self.state.paused.iter().cloned().collect());
        for entry in self.state.jobs.values() {
            match entry.hold {
                Hold::Stopped => stats.add_stopped(&entry.content.kind, 1),
                _ => stats.add(&entry.content.kind, entry.state(now), 1, entry.due),
            }
        }
        for letter in self.state.dead.values() {
            stats.add_dead(&letter.job.kind, 1);
        }
        Ok(stats)
    }

    fn scan_jobs(&mut self, scan: &Scan<JobFilter>) -> Result<Vec<QueuedJob>> {
        let (now, filter) = (self.time(), &scan.filter);
        let by_key = filter
            .unique_key
            .as_ref()
            .map(|key| self.state.keys.get(&(KeySpace::Job, key.clone())));
        let range = match (by_key, filter.id, scan.before) {
            (Some(None), ..) => return Ok(Vec::new()),
            (Some(Some(&(id, _))), ..) | (None, Some(id), _) => id..=id,
            (None, None, before) => {
                let head = IdParts::last_head(before.map_or(Timestamp::MAX, |before| before.time));
                JobId::from_u128(0)
                    ..=JobId::from_u128(
                        IdParts {
                            head,
                            nonce: i64::MAX,
                        }
                        .join(),
                    )
            }
        };
        let newest_first = self.state.jobs.range(range).rev().map(|(_, entry)| entry);
        Ok(newest_first
            .filter(|entry| {
                scan.before
                    .is_none_or(|before| Position::from(&*entry.content) < before)
            })
            .filter(|entry| filter.matches(&entry.content, entry.state(now)))
            .take(scan.limit)
            .map(|entry| {
                QueuedJob::new(entry.job(), entry.state(now), entry.lease_end())
                    .with_token(entry.lease.map(|(token, _)| token))
            })
            .collect())
    }

    fn scan_dead(&mut self, scan: &Scan<DeadFilter>) -> Result<Vec<DeadLetter>> {
        let range = (
            Bound::Unbounded,
            scan.before.map_or(Bound::Unbounded, Bound::Excluded),
        );
        let newest_first = self
            .state
            .dead
            .range(range)
            .rev()
            .map(|(_, letter)| &**letter);
        Ok(newest_first
            .filter(|letter| scan.filter.matches(letter))
            .take(scan.limit)
            .cloned()
            .collect())
    }

    fn dead_letter_of(&mut self, id: JobId) -> Result<Option<DeadLetter>> {
        let position = self.state.dead_jobs.get(&id);
        Ok(position.map(|position| DeadLetter::clone(&self.state.dead[position])))
    }

    fn job_of_key(&mut self, key: &Key) -> Result<Option<JobId>> {
        Ok(self
            .state
            .keys
            .get(&(KeySpace::Job, key.clone()))
            .map(|&(job, _)| job))
    }

    fn next_due(&mut self, kinds: &[Kind]) -> Result<Option<Timestamp>> {
        let lanes = || Priority::ALL.into_iter().map(Some).chain([None]);
        let first = |(kind, lane)| self.state.lane(kind, lane).next().map(|place| place.at);
        Ok(kinds
            .iter()
            .flat_map(|kind| lanes().map(move |lane| (kind, lane)))
            .filter_map(first)
            .min())
    }

    fn queued_kinds(&mut self, names: &Names, search: Search) -> Result<Vec<Kind>> {
        let mut kinds = BTreeSet::from_iter(self.state.lines.keys());
        if search != Search::Quick {
            kinds.extend(self.state.jobs.values().map(|entry| &entry.content.kind));
        }
        kinds.retain(|kind| names.matches(kind.name()));
        Ok(kinds.into_iter().cloned().collect())
    }

    fn few_kinds(&mut self, most: usize) -> Result<Option<Vec<Kind>>> {
        let lines = &self.state.lines;
        Ok((lines.len() <= most).then(|| lines.keys().cloned().collect()))
    }

    fn preview_dead(&mut self, sweep: &Sweep) -> Result<Option<Vec<SweepRow>>> {
        let rows = self.state.dead_in(sweep).map(|letter| {
            let matches = sweep.filter.matches(letter);
            SweepRow::new(letter.into(), matches.then(|| self.state.bytes_of(letter)))
        });
        Ok(Some(rows.take(sweep.limit).collect()))
    }

    fn preview_keys(&mut self, sweep: &KeySweep) -> Result<Option<Vec<SweepRow>>> {
        let rows = self.state.keys_in(sweep).map(|(&(_, time, job), key)| {
            let id = job.as_u128();
            let bytes = self.state.is_gone(job).then_some(key.as_str().len());
            SweepRow::new(Position { time, id }, bytes)
        });
        Ok(Some(rows.take(sweep.limit).collect()))
    }

    fn read_records(&mut self) -> Option<&mut dyn ReadRecords> {
        Some(self)
    }

    fn read_groups(&mut self) -> Option<&mut dyn ReadGroups> {
        Some(self)
    }

    fn read_history(&mut self) -> Option<&mut dyn ReadHistory> {
        Some(self)
    }
}

impl Inspect for MemoryTx {
    fn now(&mut self) -> Result<Timestamp> {
        self.0.now()
    }

    fn outbox_id(&mut self) -> Result<u64> {
        self.0.outbox_id()
    }

    fn stats(&mut self) -> Result<Stats> {
        self.0.stats()
    }

    fn scan_jobs(&mut self, scan: &Scan<JobFilter>) -> Result<Vec<QueuedJob>> {
        self.0.scan_jobs(scan)
    }

    fn scan_dead(&mut self, scan: &Scan<DeadFilter>) -> Result<Vec<DeadLetter>> {
        self.0.scan_dead(scan)
    }

    fn dead_letter_of(&mut self, id: JobId) -> Result<Option<DeadLetter>> {
        self.0.dead_letter_of(id)
    }

    fn job_of_key(&mut self, key: &Key) -> Result<Option<JobId>> {
        self.0.job_of_key(key)
    }

    fn next_due(&mut self, kinds: &[Kind]) -> Result<Option<Timestamp>> {
        self.0.next_due(kinds)
    }

    fn queued_kinds(&mut self, names: &Names, search: Search) -> Result<Vec<Kind>> {
        self.0.queued_kinds(names, search)
    }

    fn few_kinds(&mut self, most: usize) -> Result<Option<Vec<Kind>>> {
        self.0.few_kinds(most)
    }

    fn preview_dead(&mut self, sweep: &Sweep) -> Result<Option<Vec<SweepRow>>> {
        self.0.preview_dead(sweep)
    }

    fn preview_keys(&mut self, sweep: &KeySweep) -> Result<Option<Vec<SweepRow>>> {
        self.0.preview_keys(sweep)
    }

    fn read_records(&mut self) -> Option<&mut dyn ReadRecords> {
        Some(&mut self.0)
    }

    fn read_groups(&mut self) -> Option<&mut dyn ReadGroups> {
        Some(&mut self.0)
    }

    fn read_history(&mut self) -> Option<&mut dyn ReadHistory> {
        Some(&mut self.0)
    }
}
