//! The limits of every backend. Past one, a call fails with
//! [`ErrorKind::Invalid`](crate::ErrorKind::Invalid) and writes nothing.

use crate::{Error, Result};

/// Bytes in the name of a job or a step.
pub const NAME_BYTES: usize = 255;
/// Bytes in a key of any sort, a group or a workflow's id.
pub const KEY_BYTES: usize = 1024;
/// Bytes in all of a job's header names and values.
pub const HEADER_BYTES: usize = 64 << 10;
/// The same for a job with an expiry, a coalescing key or a workflow, which are stored with them.
pub const MARKED_HEADER_BYTES: usize = 60 << 10;
/// Bytes in a payload.
pub const PAYLOAD_BYTES: usize = 16 << 20;
/// Bytes kept of an error text. A longer one is cut, not refused.
pub const ERROR_BYTES: usize = 16 << 10;
/// Bytes kept of the error of each attempt in a job's history.
pub const ATTEMPT_ERROR_BYTES: usize = 4 << 10;
/// Bytes in a handler's result. A larger one makes a dead letter of its job.
pub const RESULT_BYTES: usize = 1 << 20;
/// Bytes kept of the text of a handler's progress.
pub const PROGRESS_BYTES: usize = 1024;
/// Tallies in one answer.
pub const TALLIES: usize = 100_000;
/// Jobs in one claim.
pub const CLAIM_JOBS: usize = 1000;
/// Kinds that one worker takes at a time for its [`Route::matching`](crate::worker::Route::matching)
/// routes. Nothing fails past it: the worker logs an error, and the others wait until some are empty.
pub const FOUND_KINDS: usize = 10_000;
/// Rows in one page of a listing.
pub const PAGE_ROWS: usize = 1000;
/// Targets of one event.
pub const TARGETS: usize = 100_000;
/// Bytes in all of an event's target snapshots.
pub const SNAPSHOT_BYTES: usize = 64 << 20;
/// An event's payload bytes times its number of targets.
pub const FANOUT_BYTES: u64 = 4 << 30;
/// Policies and overrides for single groups, together, in one outbox.
pub const POLICIES: usize = 10_000;
/// Steps in a workflow.
pub const STEPS: usize = 1000;
/// Jobs in a workflow, those that its jobs add included.
pub const WORKFLOW_JOBS: u64 = 1_000_000;

pub(crate) fn at_most<N>(what: &str, value: N, limit: N, unit: &str) -> Result<()>
where
    N: PartialOrd + std::fmt::Display,
{
    if value <= limit {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{what} has {value} {unit}; the limit is {limit}"
    )))
}
