//! Each engine's put as one statement, and what its results and error codes mean, for any driver.
//!
//! This is public for `storage-postgres` and `storage-sqlite` alone. It is not part of the API.

pub mod postgres;
pub mod sqlite;

use storage_core::backend::CheckedJob;
use storage_core::{Timestamp, When};

/// The most bytes of jobs in one `put_all`, counting 200 more for each job.
///
/// A put is one statement, so that it cannot be cut in half, and the engines bound a statement.
pub const PUT_BYTES: usize = 256 << 20;

/// What `job` counts for against [`PUT_BYTES`].
pub fn size(job: &CheckedJob) -> usize {
    const FIXED: usize = 200;
    let unique = job.unique.as_ref().map(|unique| &unique.key);
    let keys = [job.ordering_key.as_ref(), job.group.as_ref(), unique];
    let keys = keys.into_iter().flatten().map(|key| key.as_str().len());
    let headers = job.headers.iter().map(|(k, v)| k.len() + v.len() + 16);
    FIXED + job.kind.name().as_str().len() + job.payload.len() + keys.chain(headers).sum::<usize>()
}

/// The time, if it is given as an instant.
pub fn instant(when: When) -> Option<i64> {
    match when {
        When::At(time) => Some(time.as_millis()),
        When::After(_) => None,
    }
}

/// The delay, if it is given as one. It is short enough to add to any time without overflow.
pub fn delay(when: When) -> Option<i64> {
    match when {
        When::At(_) => None,
        When::After(delay) => Some(Timestamp::MIN.saturating_add(delay).as_millis()),
    }
}
