//! Firing each tick once beside workers of release 1.
//!
//! Those know no markers: they queue the next tick's job itself, under the key that a marker's job
//! gets too. That key settles most ticks. But it is pruned a day after its put, so for a rare tick
//! it can be gone as soon as the job has run, and must be noticed before then.

use super::definition::Schedule;
use super::keys::put_once;
use crate::{AnyStore, Error, Result, Timestamp, Transactor};

/// Why the trial put is rolled back.
enum Rollback {
    Answered { is_known: bool },
    Failed(Error),
}

impl From<Error> for Rollback {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Whether the job of `tick` has been put already. The contract has no read of such a key, so this
/// tries the put and rolls it back.
pub(super) fn has_queued(store: &AnyStore, schedule: &Schedule, tick: Timestamp) -> Result<bool> {
    let job = schedule.job_for(tick, tick)?;
    let Err(rollback) = store.write::<std::convert::Infallible, _>(|tx| {
        let is_known = put_once(tx, job)?.is_none();
        Err(Rollback::Answered { is_known })
    });
    match rollback {
        Rollback::Answered { is_known } => Ok(is_known),
        Rollback::Failed(error) => Err(error),
    }
}
