//! An operator, who steers single jobs, and sees to those that are stopped or dead.

use storage_core::backend::Sweep;
use storage_core::prelude::*;
use storage_core::{DeadFilter, DeadLetterStore, Result, Verdict};

use super::state::{Stage, World};
use super::time;
use super::transaction::Transaction;
use crate::plan::{Action, JobNo, Steering, UNHANDLED};
use crate::trace::Change;

impl World {
    pub(super) fn steer(&self, tx: &mut Transaction, how: Steering, job: JobNo) -> Result<()> {
        let id = self.jobs.borrow().id(job).unwrap();
        match (how, tx.dead_letter_of(id)?) {
            (Steering::Cancel, _) => tx.cancel(id, true).map(drop),
            (Steering::RunNow, _) => tx.run_now(id).map(drop),
            (Steering::Reschedule(delay), _) => tx.reschedule(id, delay).map(drop),
            (Steering::Release, _) => tx.release(id).map(drop),
            // A replay clears the expiry, so such a job would never end.
            (Steering::Replay, Some(it)) if it.job.kind.name().as_str() == UNHANDLED => Ok(()),
            (Steering::Replay, _) => tx.replay_job(id).map(drop),
            (Steering::Purge, None) => Ok(()),
            (Steering::Purge, Some(letter)) => {
                let sweep = Sweep::new(DeadFilter::one(letter.id), (&letter).into(), 1);
                tx.purge_batch(&sweep).map(drop)
            }
        }
    }

    /// Steers one of the jobs in the queue that have marks, if there is any.
    pub(super) fn steer_any(&self, tx: &mut Transaction, how: Steering) -> Result<()> {
        let jobs = self.jobs.borrow().queued_with_marks();
        let job = self.random.borrow_mut().choice(jobs);
        job.map_or(Ok(()), |job| self.steer(tx, how, job))
    }

    /// Lets the plan's operator, if it has one, see a `change` that has been committed.
    pub(super) fn alert_operator(&self, change: &Change) {
        use Steering::{Cancel, Purge, Replay, RunNow};

        let (Some(delay), Stage::Working) = (self.plan.operator, self.stage.get()) else {
            return;
        };
        let (job, choices) = match *change {
            Change::Stopped(job) => (job, &[Some(RunNow), Some(Cancel)][..]),
            Change::Settled(job, Verdict::Dead(_), _) | Change::Buried(job, _)
                if self.jobs.borrow().has_marks(job) =>
            {
                (job, &[Some(Replay), Some(Replay), Some(Purge), None][..])
            }
            _ => return,
        };
        let choice = *self.random.borrow_mut().choice(choices).unwrap();
        if let Some(how) = choice {
            self.act_at(time::now() + self.up_to(delay), Action::Steer(how, job));
        }
    }
}
