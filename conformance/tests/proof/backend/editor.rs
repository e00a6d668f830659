//! Changing jobs where they stand.

use std::sync::Arc;

use storage_core::backend::{
    CheckedJob, Edit, Editor, FoundJobs, Hold, JobLock, KeySpace, LockedRecords, LockedValue,
    Presence, RecordChange, RecordKey, RecordLock, RecordStore, StoredJob,
};
use storage_core::{Job, JobId, Key, Receipt, Result, Store, Timestamp};

use super::Tx;
use crate::bugs::Bug::*;

impl Tx {
    fn save(&mut self, index: usize, new: &Job, payload: Option<&[u8]>) {
        let (keeps_token, keeps_headers) =
            (self.has(SaveLeavesTheLease), self.has(SaveKeepsTheHeaders));
        let jumps_its_key = self.has(SaveJumpsItsKey);
        let row = &mut self.state.rows[index];
        let job = Arc::make_mut(&mut row.job);
        (job.due, job.attempts, job.lapses) = (new.due, new.attempts, new.lapses);
        job.last_error.clone_from(&new.last_error);
        if !keeps_headers {
            job.headers.clone_from(&new.headers);
        }
        if let Some(payload) = payload {
            job.payload = payload.to_vec();
        }
        (row.token, row.lease_end) = (row.token.filter(|_| keeps_token), None);
        if row.hold != Hold::None || jumps_its_key {
            (row.hold, row.is_blocked) = (Hold::None, false);
        }
    }

    fn let_go(&mut self, index: usize, new: &Job) {
        self.save(index, new, None);
        if new.ordering_key.is_some() && !self.has(UnblockDropsTheOrderingKey) {
            let mut job = Arc::unwrap_or_clone(self.state.rows.remove(index).job);
            job.ordering_key.clone_from(&new.ordering_key);
            let is_blocked = self.state.has_ordering_key(&job);
            self.enqueue(job, is_blocked);
        }
    }
}

impl Editor for Tx {
    fn insert_jobs(&mut self, jobs: &[CheckedJob], hold: Hold) -> Result<Vec<Receipt>> {
        let (first, receipts) = (self.state.rows.len(), self.insert(jobs)?);
        if hold == Hold::Waiting && !self.has(InsertIgnoresTheHold) {
            for row in &mut self.state.rows[first..] {
                (row.hold, row.is_blocked) = (hold, true);
            }
        }
        Ok(receipts)
    }

    fn find_jobs(&mut self, jobs: &[JobId], _lock: JobLock) -> Result<FoundJobs> {
        let state = self.view(FindsJobsBeforeTheLock);
        let is_dead = |id| state.dead.values().any(|letter| letter.job.id == id);
        let find = |&id| match state.find(id).map(|index| &state.rows[index]) {
            Some(row) => {
                let mut job = Job::clone(&row.job);
                job.payload.clear();
                let lease = row
                    .lease()
                    .filter(|it| it.1 > self.now || !self.has(FindsNoLapsedLease));
                Presence::Queued(StoredJob::new(job, lease, row.hold))
            }
            None if is_dead(id) && !self.has(FindsDeadJobsGone) => Presence::Dead,
            None => Presence::Gone,
        };
        Ok(FoundJobs::new(self.now, jobs.iter().map(find).collect()))
    }

    fn payload_of(&mut self, job: JobId) -> Result<Option<Vec<u8>>> {
        Ok(self
            .state
            .find(job)
            .map(|index| self.state.rows[index].job.payload.clone()))
    }

    fn lock_records(&mut self, keys: &[RecordKey], _lock: RecordLock) -> Result<LockedRecords> {
        let records = &self.view(EditsARecordFromBeforeTheLock).records;
        let value = |key| {
            records
                .get(key)
                .map(|it| it.value.clone())
                .unwrap_or_default()
        };
        Ok(LockedRecords::new(
            self.now,
            keys.iter().map(value).map(LockedValue::Value).collect(),
        ))
    }

    fn change(&mut self, edits: &[Edit], records: &[RecordChange]) -> Result<()> {
        for edit in edits {
            let (Edit::Save(Job { id, .. }, _)
            | Edit::Unblock(Job { id, .. })
            | Edit::Stop(id)
            | Edit::Remove(id)
            | Edit::Bury(id, _)) = edit;
            let Some(index) = self.state.find(*id) else {
                continue;
            };
            match edit {
                Edit::Save(job, payload) => self.save(index, job, payload.as_deref()),
                Edit::Unblock(job) => self.let_go(index, job),
                Edit::Stop(_) if self.has(StopOnlyPostpones) => {}
                Edit::Stop(_) => {
                    let row = &mut self.state.rows[index];
                    (row.hold, row.is_blocked) = (Hold::Stopped, true);
                    Arc::make_mut(&mut row.job).due = Timestamp::MAX;
                }
                Edit::Remove(_) => self.finish(index),
                Edit::Bury(..) if self.has(BuryLeavesNoLetter) => self.finish(index),
                Edit::Bury(_, reason) => self.bury(index, reason)?,
            }
        }
        self.note_work(!edits.is_empty() && !self.has(AnEditWakesNobody));
        self.apply(records)
    }

    fn forget_key(&mut self, key: &Key) -> Result<bool> {
        if self.has(ForgetsKeysInAnyCase) {
            let is_like = |own: &Key| own != key && own.as_str().eq_ignore_ascii_case(key.as_str());
            self.state.keys.retain(|(_, own), _| !is_like(own));
        }
        Ok(self
            .state
            .keys
            .remove(&(KeySpace::Job, key.clone()))
            .is_some())
    }
}
