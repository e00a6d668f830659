//! What can be done to a job, and the words for it.

use storage_core::{
    AnyStore, Blocker, Cancelled, InspectExt, JobId, JobState, Outbox, Owner, QueuedJob, RanNow,
    Released, Rescheduled, Result, SteerExt, Timestamp, Transaction, Transactor, When,
};

use crate::actions::tasks::Wording;
use crate::actions::{Count, Question};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verb {
    Cancel,
    CancelEvenIfRunning,
    RunNow,
    Reschedule(When),
    Release,
}

/// Why a job was left as it is, as the rest of a sentence that starts with it.
pub(super) type Refusal = &'static str;

const RUNNING: Refusal = "is running";
const GONE: Refusal = "is no longer in the queue";
const WAITS: Refusal = "waits for earlier steps of its workflow";

impl Verb {
    pub(super) fn wording(self) -> (&'static str, Wording) {
        let (verb, doing, done) = match self {
            Self::Cancel | Self::CancelEvenIfRunning => ("Cancel", "Cancelling", "Cancelled"),
            Self::RunNow => ("Run", "Making due", "Made due"),
            Self::Reschedule(_) => ("Reschedule", "Rescheduling", "Rescheduled"),
            Self::Release => ("Release", "Releasing", "Released"),
        };
        let noun = "job";
        (verb, Wording { doing, done, noun })
    }

    pub(super) fn is_cancel(self) -> bool {
        matches!(self, Self::Cancel | Self::CancelEvenIfRunning)
    }

    pub(super) fn question(self, count: Count) -> Question {
        Question::about(self.wording().0, count, "job", self.consequence())
    }

    fn consequence(self) -> &'static str {
        match self {
            Self::Cancel => "A cancel cannot be undone. Running jobs are left alone.",
            Self::CancelEvenIfRunning => {
                "A cancel cannot be undone. A worker that runs the job finds out when it next \
                 extends the lease."
            }
            Self::RunNow => {
                "Scheduled and stopped jobs become due now. Each still waits for older jobs of its \
                 ordering key."
            }
            Self::Reschedule(_) => {
                "Their present due times are lost, and a stopped job will run again. Running jobs, \
                 and those that wait for a step, are left alone."
            }
            Self::Release => {
                "The lease ends now. If its worker is not gone, the job may run twice at once."
            }
        }
    }

    pub(super) fn would_change(self, queued: &QueuedJob, now: Timestamp) -> bool {
        let is_running = queued.state == JobState::Processing;
        let is_movable = !is_running && !matches!(queued.blocked_by, Some(Blocker::Steps(_)));
        let is_stopped = queued.blocked_by == Some(Blocker::Stopped);
        match self {
            Self::Cancel => !is_running,
            Self::CancelEvenIfRunning => true,
            Self::RunNow => is_movable && (is_stopped || queued.job.due > now),
            Self::Reschedule(_) => is_movable,
            Self::Release => is_running,
        }
    }

    pub(super) fn apply(self, tx: &mut dyn Transaction, id: JobId) -> Result<Result<(), Refusal>> {
        Ok(match self {
            Self::Cancel | Self::CancelEvenIfRunning => {
                refusal_of_cancel(tx.cancel(id, self == Self::CancelEvenIfRunning)?)
            }
            Self::RunNow => match tx.run_now(id)? {
                RanNow::Due => Ok(()),
                RanNow::Running => Err(RUNNING),
                _ => Err(GONE),
            },
            Self::Reschedule(when) => match tx.reschedule(id, when)? {
                Rescheduled::Due(_) => Ok(()),
                Rescheduled::Running => Err(RUNNING),
                Rescheduled::WaitsForSteps => Err(WAITS),
                _ => Err(GONE),
            },
            Self::Release => match tx.release(id)? {
                Released::Available | Released::Ended => Ok(()),
                Released::NotRunning => Err("is not running"),
                _ => Err(GONE),
            },
        })
    }

    /// In a transaction of its own.
    pub(super) fn apply_alone(self, store: &AnyStore, id: JobId) -> Result<Result<(), Refusal>> {
        match self {
            // Unlike a transaction's cancel, the store's works when it is full.
            Self::Cancel | Self::CancelEvenIfRunning => {
                let cancelled = store.cancel(id, self == Self::CancelEvenIfRunning)?;
                return Ok(refusal_of_cancel(cancelled));
            }
            // The store would answer that either of these is made due.
            Self::RunNow => {
                let (queued, now) =
                    store.read_as(Owner::Call, |tx| Result::<_>::Ok((tx.job(id)?, tx.now()?)))?;
                match queued.filter(|it| it.state != JobState::Processing) {
                    Some(it) if matches!(it.blocked_by, Some(Blocker::Steps(_))) => {
                        return Ok(Err(WAITS));
                    }
                    Some(it) if !self.would_change(&it, now) => return Ok(Err("is due already")),
                    _ => {}
                }
            }
            Self::Reschedule(_) | Self::Release => {}
        }
        store.write_as(Owner::Call, |tx| self.apply(tx, id))
    }
}

fn refusal_of_cancel(cancelled: Cancelled) -> Result<(), Refusal> {
    match cancelled {
        Cancelled::Removed => Ok(()),
        Cancelled::Running => Err(RUNNING),
        _ => Err(GONE),
    }
}
