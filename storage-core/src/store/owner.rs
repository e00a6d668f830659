//! Whose code a transaction runs.

use std::time::Duration;

use crate::LeaseTtl;

/// Whose code runs in a transaction. By it a backend on a server decides which time limits are
/// safe; one with no such limits ignores it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Owner {
    /// The application's, which may take any time.
    Application,
    /// A few calls of the store with no pause between them, as in [`Outbox`](crate::Outbox).
    Call,
    /// A worker's round, poll or housekeeping. It is run again if it fails, so it should fail soon
    /// rather than wait for a lock.
    Worker {
        /// If the worker falls silent, its locks should be gone within about this time.
        lease: LeaseTtl,
    },
    /// A worker's entry in the list of workers, or its jobs' progress. It should fail as soon as a
    /// round would, and no job rests on it.
    Status {
        /// As for [`Worker`](Self::Worker).
        lease: LeaseTtl,
    },
    /// A transactional handler.
    Handler {
        /// After this time the attempt has failed, and the transaction will not commit.
        limit: Duration,
    },
}
