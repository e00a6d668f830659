//! The editor of a write transaction. Each of its calls is a statement, which can fail.

use storage_core::backend::{
    CheckedJob, Edit, Editor, FoundJobs, Hold, JobLock, LockedRecords, LockedValue, Presence,
    RecordChange, RecordKey, RecordLock,
};
use storage_core::{JobId, Key, Receipt, Result};

use super::state::world;
use super::transaction::{Transaction, number};
use crate::plan::StoreFault;
use crate::trace::{Change, Event};

impl Transaction {
    /// Whether a row that it would not wait for is locked by someone else.
    fn skips_row(&self) -> bool {
        let world = world();
        let is_locked = |fault| matches!(fault, StoreFault::RowsLocked);
        let skips = world.faults.borrow_mut().has(is_locked) && world.chance(0.5);
        if skips {
            world.record(self.process, Event::RowSkipped);
        }
        skips
    }
}

fn describe(edit: &Edit) -> Change {
    let stored = |job, payload| world().jobs.borrow().describe(job, payload, Hold::None);
    match edit {
        Edit::Save(job, payload) => Change::Saved(number(job.id), stored(job, payload.as_deref())),
        Edit::Unblock(job) => Change::LetGo(number(job.id), stored(job, None)),
        Edit::Stop(id) => Change::Stopped(number(*id)),
        Edit::Remove(id) => Change::Removed(number(*id)),
        Edit::Bury(id, reason) => Change::Buried(number(*id), reason.clone()),
    }
}

impl Editor for Transaction {
    fn insert_jobs(&mut self, jobs: &[CheckedJob], hold: Hold) -> Result<Vec<Receipt>> {
        self.statement(|tx| {
            let receipts = tx.contents().insert_jobs(jobs, hold)?;
            for (job, receipt) in jobs.iter().zip(&receipts) {
                tx.note_put(job, receipt, hold);
            }
            Ok(receipts)
        })
    }

    fn find_jobs(&mut self, jobs: &[JobId], lock: JobLock) -> Result<FoundJobs> {
        self.statement(|tx| {
            let mut found = tx.contents().find_jobs(jobs, lock)?;
            for presence in found.jobs.iter_mut().filter(|_| lock == JobLock::IfFree) {
                if let Presence::Queued(stored) = presence
                    && stored.lease.is_none_or(|(_, end)| end <= found.now)
                    && tx.skips_row()
                {
                    *presence = Presence::Locked;
                }
            }
            Ok(found)
        })
    }

    fn payload_of(&mut self, job: JobId) -> Result<Option<Vec<u8>>> {
        self.statement(|tx| tx.contents().payload_of(job))
    }

    fn lock_records(&mut self, keys: &[RecordKey], lock: RecordLock) -> Result<LockedRecords> {
        self.statement(|tx| {
            let mut locked = tx.contents().lock_records(keys, lock)?;
            for value in &mut locked.values {
                if matches!(lock, RecordLock::IfFree | RecordLock::Probe) && tx.skips_row() {
                    *value = LockedValue::Busy;
                }
            }
            Ok(locked)
        })
    }

    fn change(&mut self, edits: &[Edit], records: &[RecordChange]) -> Result<()> {
        self.has_changed_records |= !records.is_empty();
        self.statement(|tx| {
            tx.contents().change(edits, records)?;
            for edit in edits {
                tx.note(describe(edit));
            }
            Ok(())
        })
    }

    fn forget_key(&mut self, key: &Key) -> Result<bool> {
        self.statement(|tx| tx.contents().forget_key(key))
    }
}
