//! The calls in which the backend runs core's follow-up on its own editor.
//!
//! A cancel or a purge can let go or remove any other job, and no statement shows it. So the jobs
//! are compared before and after.

use storage_core::backend::{Edit, Editor, Hold, JobLock, KeySweep, Position, Presence, Sweep};
use storage_core::prelude::*;
use storage_core::{
    Cancelled, DeadLetterStore, Job, JobId, JobState, Name, RanNow, Result, Timestamp,
};
use storage_memory::MemoryTx;

use super::state::{Stage, world};
use super::transaction::{Transaction, number};
use crate::trace::{Change, Stored};

/// What a call is meant to do, where a job's disappearance could mean several things.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Intent {
    Cancel(JobId),
    Replay,
    Other,
}

impl Transaction {
    /// Notes what `call` does to any job.
    fn comparing<T>(
        &mut self,
        intent: Intent,
        call: impl FnOnce(&mut MemoryTx) -> Result<T>,
    ) -> Result<T> {
        use Presence::{Dead, Gone, Queued};

        let ids = world().jobs.borrow().ids();
        let mut earlier = self.contents().clone();
        let before = earlier.find_jobs(&ids, JobLock::None)?.jobs;
        let value = call(self.contents())?;
        let after = self.contents().find_jobs(&ids, JobLock::None)?.jobs;

        let stored = |job: &Job| world().jobs.borrow().describe(job, None, Hold::None);
        let mut let_go = Vec::new();
        for (job, pair) in before.into_iter().zip(after).enumerate() {
            let change = match pair {
                (before, after) if before == after => continue,
                (Queued(old), Queued(new)) if old.hold == Hold::Waiting && new.hold != old.hold => {
                    let_go.push(new.job);
                    continue;
                }
                (Queued(_), Queued(new)) => Change::RanNow(job, new.job.due),
                (Queued(_), Gone) if intent == Intent::Cancel(ids[job]) => Change::Cancelled(job),
                (Queued(_), Gone) => Change::Removed(job),
                (Dead, Queued(new)) => Change::Replayed(job, stored(&new.job)),
                // Its step is still being cancelled.
                (Dead, Gone) if intent == Intent::Replay => {
                    let letter = earlier.dead_letter_of(ids[job])?.unwrap();
                    let replayed = Stored {
                        expires_at: None,
                        ..stored(&letter.job)
                    };
                    self.note(Change::Replayed(job, replayed));
                    Change::Removed(job)
                }
                (Dead, Gone) => Change::Purged(job),
                other => panic!("no call should do this to job {job}: {other:?}"),
            };
            self.note(change);
        }
        for job in in_key_order(self.contents().clone(), &ids, let_go)? {
            self.note(Change::LetGo(number(job.id), stored(&job)));
        }
        Ok(value)
    }
}

/// Sorts `jobs` as they stand in their ordering keys, by taking the heads off a `copy` of the store.
fn in_key_order(mut copy: MemoryTx, all: &[JobId], mut jobs: Vec<Job>) -> Result<Vec<Job>> {
    let mut sorted = Vec::from_iter(jobs.extract_if(.., |job| job.ordering_key.is_none()));
    if !jobs.is_empty() {
        let others = all.iter().filter(|&&id| jobs.iter().all(|it| it.id != id));
        copy.change(&Vec::from_iter(others.map(|&id| Edit::Remove(id))), &[])?;
    }
    while !jobs.is_empty() {
        let is_head = |job: &Job| copy.job(job.id).unwrap().unwrap().state != JobState::Blocked;
        let head = jobs.remove(jobs.iter().position(is_head).unwrap());
        copy.change(&[Edit::Remove(head.id)], &[])?;
        sorted.push(head);
    }
    Ok(sorted)
}

impl Steer for Transaction {
    fn cancel(&mut self, id: JobId, force: bool) -> Result<Cancelled> {
        self.comparing(Intent::Cancel(id), |tx| tx.cancel(id, force))
    }

    fn run_now(&mut self, id: JobId) -> Result<RanNow> {
        self.comparing(Intent::Other, |tx| tx.run_now(id))
    }

    fn set_paused(&mut self, name: &Name, paused: bool) -> Result<bool> {
        self.contents().set_paused(name, paused)
    }

    fn prune_batch(&mut self, sweep: &KeySweep) -> Result<Vec<Timestamp>> {
        self.contents().prune_batch(sweep)
    }
}

impl DeadLetterStore for Transaction {
    fn replay_batch(&mut self, sweep: &Sweep) -> Result<Vec<Position>> {
        self.comparing(Intent::Replay, |tx| tx.replay_batch(sweep))
    }

    fn purge_batch(&mut self, sweep: &Sweep) -> Result<Vec<Position>> {
        let world = world();
        // It could let a step go, and no worker would be left for that.
        if world.stage.get() != Stage::Working && !world.plan.workflows.is_empty() {
            return Ok(Vec::new());
        }
        self.comparing(Intent::Other, |tx| tx.purge_batch(sweep))
    }
}
