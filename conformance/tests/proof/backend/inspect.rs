//! Stats, listings and the next due time.

use std::cmp::Reverse;

use storage_core::backend::{Hold, KeySpace, Position, ReadGroups, ReadHistory, ReadRecords, Scan};
use storage_core::{
    DeadFilter, DeadLetter, Inspect, Job, JobFilter, JobId, JobState, Key, Kind, QueuedJob, Result,
    Stats, Timestamp,
};

use super::{Row, State, Tx, lock};
use crate::bugs::Bug::*;

impl Tx {
    fn begin_statement(&mut self) {
        if self.has(ReadsHaveNoSnapshot) && !super::IS_WRITING.get() {
            self.state = State::clone(&lock(&self.shared.committed));
        }
    }

    fn is_before(&self, row: Position, cursor: Option<Position>) -> bool {
        cursor.is_none_or(|cursor| match self.has(PagesByTimeAlone) {
            true => row.time < cursor.time,
            false => row < cursor,
        })
    }
}

impl Inspect for Tx {
    fn now(&mut self) -> Result<Timestamp> {
        Ok(self.now)
    }

    fn outbox_id(&mut self) -> Result<u64> {
        Ok(self.shared.id)
    }

    fn stats(&mut self) -> Result<Stats> {
        self.begin_statement();
        if self.has(ReadsPausesOutsideTheSnapshot) && !super::IS_WRITING.get() {
            self.state.paused = lock(&self.shared.committed).paused.clone();
        }
        let mut stats = Stats::new(self.now, self.state.paused.iter().cloned().collect());
        for row in &self.state.rows {
            let state = match row.token {
                Some(_) if self.has(CountsLapsedJobsAsProcessing) => JobState::Processing,
                _ => row.state(self.now),
            };
            if row.hold == Hold::Stopped && !self.has(CountsNoStoppedJobs) {
                stats.add_stopped(&row.job.kind, 1);
            } else {
                stats.add(&row.job.kind, state, 1, row.job.due);
            }
        }
        for letter in self.state.dead.values() {
            stats.add_dead(&letter.job.kind, 1);
        }
        Ok(stats)
    }

    fn scan_jobs(&mut self, scan: &Scan<JobFilter>) -> Result<Vec<QueuedJob>> {
        self.begin_statement();
        let mut rows: Vec<_> = (self.state.rows.iter())
            .filter(|row| self.is_before(Position::from(&*row.job), scan.before))
            .collect();
        rows.sort_by_key(|row| Reverse(Position::from(&*row.job)));
        if self.has(FiltersAfterTheLimit) {
            rows.truncate(scan.limit);
        }
        let has_unique_key = |row: &&Row| {
            scan.filter.unique_key.iter().all(|key| {
                let first = self.state.keys.get(&(KeySpace::Job, key.clone()));
                first.is_some_and(|(id, ..)| *id == row.job.id)
            })
        };
        Ok((rows.into_iter().filter(has_unique_key))
            .filter(|row| scan.filter.matches(&row.job, row.state(self.now)))
            .take(scan.limit)
            .map(|row| {
                QueuedJob::new(Job::clone(&row.job), row.state(self.now), row.lease_end)
                    .with_token(row.token)
            })
            .collect())
    }

    fn scan_dead(&mut self, scan: &Scan<DeadFilter>) -> Result<Vec<DeadLetter>> {
        self.begin_statement();
        Ok((self.state.dead.iter().rev())
            .filter(|&(&at, letter)| self.is_before(at, scan.before) && scan.filter.matches(letter))
            .take(scan.limit)
            .map(|(_, letter)| DeadLetter::clone(letter))
            .collect())
    }

    fn job_of_key(&mut self, key: &Key) -> Result<Option<JobId>> {
        let job = self
            .state
            .keys
            .get(&(KeySpace::Job, key.clone()))
            .map(|(id, ..)| *id);
        Ok(job
            .filter(|&id| self.state.find(id).is_some() || !self.has(FindsOnlyTheKeysOfQueuedJobs)))
    }

    fn next_due(&mut self, kinds: &[Kind]) -> Result<Option<Timestamp>> {
        Ok((self.state.rows.iter())
            .filter(|row| kinds.contains(&row.job.kind) && !self.is_paused(&row.job.kind))
            .filter(|row| !row.is_blocked || self.has(NextDueCountsBlockedJobs))
            .map(|row| row.lease_end.unwrap_or(row.job.due))
            .min())
    }

    fn read_records(&mut self) -> Option<&mut dyn ReadRecords> {
        self.shared.has_parts.then_some(self)
    }

    fn read_history(&mut self) -> Option<&mut dyn ReadHistory> {
        self.shared.has_parts.then_some(self)
    }

    fn read_groups(&mut self) -> Option<&mut dyn ReadGroups> {
        self.shared.has_parts.then_some(self)
    }
}
