//! Running a handler in the transaction that finishes its job.

use std::slice;
use std::time::Duration;

use crate::backend::LastFailure;
use crate::store::finish::finish;
use crate::store::records::records_of;
use crate::worker::call::{Ending, LeaseProof, Start};
use crate::worker::context::Context;
use crate::worker::failure::{Failure, HandlerResult, Remedy, chain};
use crate::worker::follow_up::{self, Settled};
use crate::worker::note::{self, Note};
use crate::{
    Error, ErrorKind, Fenced, Lease, LeaseTtl, Owner, Store, Transactor, Verdict, WorkerIdentity,
};

/// What a transactional handler asks of its worker from inside the transaction.
pub(crate) trait Permits {
    /// Whether the handler may start, now that the store's lock is won.
    fn start(&self, proof: LeaseProof) -> Start;

    /// The handler has returned, and has not failed by its own fault. Gives the leases under which
    /// the job may be finished; none if the attempt was given up.
    fn commit(&self) -> Vec<Lease>;

    /// What the history is to hear of the job's end, if anything.
    fn note(&self) -> Option<Note>;

    fn worker(&self) -> &WorkerIdentity;

    /// Whether other workers may be waiting for the job's slot of a limit.
    fn frees_shared_slot(&self) -> bool;

    fn lease_ttl(&self) -> LeaseTtl;

    fn timeout(&self) -> Duration;
}

/// Why a handler's transaction did not commit.
enum Rollback {
    Interrupted,
    Handler(Failure),
    Store(Error),
}

impl From<Error> for Rollback {
    fn from(error: Error) -> Self {
        Self::Store(error)
    }
}

pub(super) fn run<D: Transactor>(
    store: &D,
    permits: &dyn Permits,
    attempt: &Context,
    handler: impl FnOnce(&mut D::Tx) -> HandlerResult,
) -> Ending {
    // The timeout counts from the handler's start, which is a little after the transaction's.
    let limit = permits.timeout().saturating_add(permits.lease_ttl().get());
    let committed = store.write_as(Owner::Handler { limit }, |tx| {
        start(tx, permits)?;
        if let Err(failure) = handler(tx) {
            return Err(match store_error_behind(&failure, tx) {
                // Asked now, since a slow rollback must not pass for the handler's own timeout.
                Some(error) if !permits.commit().is_empty() => Rollback::Store(error),
                _ => Rollback::Handler(failure),
            });
        }
        // The fence comes last: a row locked for the whole handler would stall its extends.
        let leases = permits.commit().into_iter();
        let done: Vec<_> = leases.map(|lease| lease.settle(Verdict::Done)).collect();
        let note = permits.note();
        if done.is_empty() {
            return Err(Rollback::Interrupted);
        }
        tx.expect_commit(permits.lease_ttl())?;
        if attempt.additions().is_some()
            && let Some((_, reason)) =
                follow_up::refused_additions(tx, slice::from_ref(attempt))?.pop()
        {
            return Err(Rollback::Handler(Failure::permanent(reason.as_str())));
        }
        require_applied(&finish(tx, &done)?)?;
        if let Some(note) = note {
            note::record(tx, permits.worker(), &[(note, Verdict::Done)])?;
        }
        if attempt.headers().has_marks() {
            follow_up::apply(tx, &[(attempt.clone(), Settled::Done)])?;
        }
        if permits.frees_shared_slot() {
            records_of(tx)?.wake_workers()?;
        }
        Ok(())
    });
    match committed {
        Ok(()) => Ending::Committed,
        Err(Rollback::Interrupted) => Ending::Interrupted,
        Err(Rollback::Handler(failure)) => Ending::Failed(failure),
        Err(Rollback::Store(error)) if error.is_retryable() => Ending::StoreFailed(error),
        Err(Rollback::Store(error)) => Ending::Failed(error.into()),
    }
}

fn start<S: Store + ?Sized>(tx: &mut S, permits: &dyn Permits) -> Result<(), Rollback> {
    let mut start = permits.start(LeaseProof::None);
    if let Start::ExtendFirst(leases) = &start {
        require_applied(&tx.extend(leases, permits.lease_ttl())?)?;
        start = permits.start(LeaseProof::Extended);
    }
    match start {
        Start::Now { .. } => Ok(()),
        Start::TooLate => {
            let late = "the handler's timeout passed before its transaction began";
            Err(Error::classified(ErrorKind::TimedOut, late).into())
        }
        Start::ExtendFirst(_) | Start::Refused => Err(Rollback::Interrupted),
    }
}

fn require_applied(results: &[Fenced]) -> Result<(), Rollback> {
    if results.contains(&Fenced::Applied) {
        Ok(())
    } else {
        Err(Rollback::Interrupted)
    }
}

/// This transaction's retryable error, if that is all that the handler passed on.
fn store_error_behind<S: Store + ?Sized>(failure: &Failure, tx: &mut S) -> Option<Error> {
    let Remedy::Backoff(text, kind) = &failure.remedy else {
        return None;
    };
    // The handler may hold the driver's own error, or one whose type a wrapper hides. So the
    // backend names its last failure, and the text shows whether the handler's came from that.
    let is_quoted = |error: &Error| {
        let cause = chain(error).last();
        cause.is_some_and(|cause| text.as_str().contains(&cause.to_string()))
    };
    let error = match tx.last_failure() {
        LastFailure::Nothing => return None,
        LastFailure::Failed(error) if is_quoted(&error) => error,
        LastFailure::Failed(_) | LastFailure::Unknown => Error::new((*kind)?, text.as_str()),
    };
    error.is_retryable().then_some(error)
}
