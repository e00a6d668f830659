//! Changing jobs where they stand. There is one writer at a time, so a lock is a read.

use std::sync::Arc;

use storage_core::backend::{
    CheckedJob, Edit, Editor, FoundJobs, Hold, IdParts, JobLock, KeySpace, LockedRecords,
    LockedValue, Presence, ReadRecords, RecordChange, RecordKey, RecordLock, RecordStore,
    StoredJob,
};
use storage_core::{Job, JobId, Key, Receipt, Result, Timestamp};

use crate::MemoryTx;
use crate::state::State;

impl Editor for MemoryTx {
    fn insert_jobs(&mut self, jobs: &[CheckedJob], hold: Hold) -> Result<Vec<Receipt>> {
        let (state, now) = self.open();
        let before = state.clone();
        let ids = state
            .new_ids(now, jobs.len())?
            .into_iter()
            .map(JobId::from_u128);
        let receipts: Result<_> = jobs
            .iter()
            .zip(ids)
            .map(|(job, id)| state.put(job, hold, id, now))
            .collect();
        receipts.inspect_err(|_| *state = before)
    }

    fn find_jobs(&mut self, jobs: &[JobId], _lock: JobLock) -> Result<FoundJobs> {
        let (state, now) = self.open();
        let find = |id| match state.jobs.get(id) {
            Some(entry) => {
                let mut job = entry.job();
                job.payload = Vec::new();
                Presence::Queued(StoredJob::new(job, entry.lease, entry.hold))
            }
            None if state.dead_jobs.contains_key(id) => Presence::Dead,
            None => Presence::Gone,
        };
        Ok(FoundJobs::new(now, jobs.iter().map(find).collect()))
    }

    fn payload_of(&mut self, job: JobId) -> Result<Option<Vec<u8>>> {
        Ok(self
            .0
            .state
            .jobs
            .get(&job)
            .map(|entry| entry.content.payload.clone()))
    }

    fn lock_records(&mut self, keys: &[RecordKey], _lock: RecordLock) -> Result<LockedRecords> {
        let found = self.get(keys)?;
        let values = found.values.into_iter().map(Option::unwrap_or_default);
        Ok(LockedRecords::new(
            found.now,
            values.map(LockedValue::Value).collect(),
        ))
    }

    fn change(&mut self, edits: &[Edit], records: &[RecordChange]) -> Result<()> {
        let (state, now) = self.open();
        for edit in edits {
            match edit {
                Edit::Save(job, payload) => state.save(job, payload.as_deref()),
                Edit::Unblock(job) => state.unblock(job),
                Edit::Stop(id) => drop(state.update(*id, |entry| {
                    (entry.hold, entry.due) = (Hold::Stopped, Timestamp::MAX);
                })),
                Edit::Remove(id) => state.delete(*id),
                Edit::Bury(id, reason) => state.bury(*id, reason, now)?,
            }
        }
        self.apply(records)
    }

    fn forget_key(&mut self, key: &Key) -> Result<bool> {
        let state = &mut self.0.state;
        let Some((job, _)) = state.keys.remove(&(KeySpace::Job, key.clone())) else {
            return Ok(false);
        };
        if let Some(id) = IdParts::split(job.as_u128()) {
            state.keys_by_age.remove(&(KeySpace::Job, id.time(), job));
        }
        Ok(true)
    }
}

impl State {
    fn save(&mut self, job: &Job, payload: Option<&[u8]>) {
        self.update(job.id, |entry| {
            (entry.lease, entry.hold, entry.due) = (None, Hold::None, job.due);
            (entry.attempts, entry.lapses) = (job.attempts, job.lapses);
            entry.last_error.clone_from(&job.last_error);
            let content = Arc::make_mut(&mut entry.content);
            content.headers.clone_from(&job.headers);
            if let Some(payload) = payload {
                content.payload = payload.to_vec();
            }
        });
    }

    fn unblock(&mut self, job: &Job) {
        self.save(job, None);
        if job.ordering_key.is_some()
            && let Some(entry) = self.dequeue(job.id)
        {
            let mut keyed = entry.job();
            keyed.ordering_key.clone_from(&job.ordering_key);
            self.enqueue(keyed, Hold::None);
        }
    }
}
