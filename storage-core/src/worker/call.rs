//! One call of a handler, as the state machine and the handlers both see it.

use std::sync::Arc;
use std::time::Instant;

use smallvec::{SmallVec, smallvec};

use super::context::Context;
use super::failure::{Failure, HandlerResult};
use super::kinds::KindIndex;
use super::settings::RouteIndex;
use crate::{Error, Lease};

pub(crate) type CallId = u64;

/// A value for each job of a call. Most calls have one job, and need no allocation.
pub(crate) type PerJob<T> = SmallVec<[T; 1]>;

/// One job, or the jobs of a batch, in one slot.
#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub(crate) id: CallId,
    pub(crate) kind: KindIndex,
    pub(crate) route: RouteIndex,
    /// Never empty.
    pub(crate) attempts: Arc<[Context]>,
}

impl Call {
    /// `ending` for each of its jobs.
    pub(crate) fn all(&self, ending: Ending) -> PerJob<Ending> {
        smallvec![ending; self.attempts.len()]
    }
}

/// What a call that asks to start knows of its leases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LeaseProof {
    /// No more than its worker does.
    None,
    /// Its own transaction has extended the lease, and so holds the job until it ends.
    Extended,
}

/// Whether a handler may start.
#[derive(Debug)]
pub(crate) enum Start {
    Now {
        deadline: Instant,
    },
    /// For a transactional handler whose lease may have run out while it waited for the store's
    /// lock. If its transaction can extend one of these, it may ask again.
    ExtendFirst(Vec<Lease>),
    /// For a transactional handler that waited longer than its timeout for the store's lock.
    TooLate,
    Refused,
}

/// How one job's part in a call ended.
#[derive(Clone, Debug)]
pub(crate) enum Ending {
    Done,
    Failed(Failure),
    /// The call failed as a whole, so any of its jobs may be the cause.
    CallFailed(Failure),
    /// The handler was refused, dropped or rolled back, and said nothing about the job.
    Interrupted,
    /// Done, and saved as such by the handler's own transaction.
    Committed,
    /// The store failed the handler's transaction.
    StoreFailed(Error),
}

impl From<HandlerResult> for Ending {
    fn from(result: HandlerResult) -> Self {
        result.map_or_else(Self::Failed, |()| Self::Done)
    }
}
