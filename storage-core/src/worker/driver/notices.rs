//! Delivering the machine's notices to handlers, observers and the log.

use tracing::{Span, error, info, warn};

use super::engine::{Engine, Guard};
use crate::sync::lock;
use crate::worker::machine::Notice;
use crate::worker::observer::Outcome;
use crate::{JobId, limits};

impl Engine {
    /// Delivers the notices that there are, letting go of the lock meanwhile.
    pub(crate) fn deliver<'a>(&'a self, shared: Guard<'a>) -> Guard<'a> {
        self.deliver_in_spans(shared, |_| None)
    }

    /// Like [`deliver`](Self::deliver), with those about an attempt in its span.
    pub(super) fn deliver_in_spans<'a, 's>(
        &'a self,
        mut shared: Guard<'a>,
        span_of: impl Fn(JobId) -> Option<&'s Span>,
    ) -> Guard<'a> {
        if !shared.machine.has_notices() {
            return shared;
        }
        let notices = shared.machine.take_notices();
        drop(shared);
        for notice in notices {
            let _within = notice.attempt().and_then(&span_of).map(Span::enter);
            self.log(&notice);
            self.tell(notice);
        }
        self.lock()
    }

    fn log(&self, notice: &Notice) {
        match notice {
            Notice::Cancel(..)
            | Notice::Claimed { .. }
            | Notice::Settled { .. }
            | Notice::Freed(_)
            | Notice::Forgotten(_) => {}
            Notice::LeaseLost { job, kind } => {
                warn!(%job, %kind, "a lease was lost; another worker may run the job");
            }
            Notice::StoreError { error, .. } => warn!(%error, "a call to the store failed"),
            Notice::WillRetry(_, error) => {
                warn!(?error, "the attempt failed; the job will be retried");
            }
            Notice::WillDie(_, error) => {
                error!(?error, "the job failed for good, and becomes a dead letter");
            }
            Notice::WillStop(_, error) => {
                error!(
                    ?error,
                    "the job failed for good, and holds its key until it is run or cancelled"
                );
            }
            Notice::Undecodable(_) => {
                error!("the payload does not decode, so the job becomes a dead letter");
            }
            Notice::Poisoned { job, lapses } => {
                error!(%job, lapses, "a job keeps outliving its leases, and is not run again");
            }
            Notice::Isolating(job) => {
                info!(%job, "a job may be killing its workers; claims stop until it can run alone");
            }
            Notice::Abandoned(job) => {
                warn!(%job, "a handler ignores its timeout, and loses its slot");
            }
            Notice::NeverStarted(kind) => {
                warn!(
                    %kind,
                    "a handler could not start, so its jobs are released; \
                     something blocks the async runtime, or holds the store's lock"
                );
            }
            Notice::NoThread(error) => error!(%error, "the worker cannot go on, and drains"),
            Notice::Stuck(job) => {
                warn!(%job, "an outcome cannot be saved; it is kept, and others go first");
            }
            Notice::JobsLocked => {
                warn!("a due job cannot be claimed; another transaction has locked it");
            }
            Notice::WorkflowLocked => {
                warn!("outcomes wait for their workflow, which another transaction has locked");
            }
            Notice::PolicyLocked => {
                warn!("jobs cannot be claimed; another worker is stalled with their policy locked");
            }
            Notice::NotPaused(error) => {
                error!(%error, "a handler asked for a pause, and only its own job was put off");
            }
            Notice::NotRecorded(job) => {
                warn!(%job, "the store is full, so an outcome is saved without its history");
            }
            Notice::TooManyKinds => error!(
                limit = limits::FOUND_KINDS,
                "too many kinds match the worker's routes, so some wait until others are empty; \
                 put ids in groups or keys, not in names"
            ),
            Notice::StatusNotSaved(error) => {
                warn!(%error, "the worker cannot list itself or save progress, and goes on");
            }
        }
    }

    fn tell(&self, notice: Notice) {
        match notice {
            Notice::Cancel(attempt, reason) => return attempt.cancel(reason),
            Notice::Freed(jobs) => return lock(&self.claimer).note_freed(jobs),
            Notice::Forgotten(kinds) => return lock(&self.claimer).forget(&kinds),
            _ => {}
        }
        for observer in &self.observers {
            match &notice {
                Notice::Claimed { attempt, waited } => observer.claimed(attempt.job(), *waited),
                Notice::Settled {
                    job,
                    kind,
                    group,
                    attempt,
                    verdict,
                    ran_for,
                } => observer.settled(&Outcome {
                    job: *job,
                    kind,
                    group: group.as_ref(),
                    attempt: *attempt,
                    verdict,
                    ran_for: *ran_for,
                }),
                Notice::LeaseLost { job, kind } => observer.lease_lost(*job, kind),
                Notice::StoreError { error, .. } | Notice::NotPaused(error) => {
                    observer.store_error(error)
                }
                _ => {}
            }
        }
    }
}
