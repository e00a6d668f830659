//! Firing each tick once beside workers of release 1.
//!
//! Those know no markers: they queue the next tick's job itself, under the key that a marker's job
//! gets too. That key settles most ticks. But it is pruned a day after its put, so for a rare tick
//! it can be gone as soon as the job has run, and must be noticed before then.

use std::time::Duration;

use super::definition::Schedule;
use super::keys::{TICK_KEY_AGE, put_once};
use crate::backend::IdParts;
use crate::{AnyStore, Error, JobId, Kind, Result, Timestamp, Transactor};

/// A marker that is later than this has had no worker of this release.
const UNATTENDED: Duration = Duration::from_secs(60);

/// Whether release 1 has kept a schedule while no worker of this release did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Takeover {
    No,
    /// A marker is late, and release 1 has queued the tick to come.
    Yes,
}

impl Takeover {
    pub(super) fn find(store: &AnyStore, schedule: &Schedule, markers: &Kind) -> Result<Self> {
        let kinds = std::slice::from_ref(markers);
        let (now, due) = store.read(|tx| Result::<_>::Ok((tx.now()?, tx.next_due(kinds)?)))?;
        if due.is_some_and(|due| now.since(due) > UNATTENDED)
            && let Some(next) = schedule.next_after(now)
            && has_queued(store, schedule, next)?
        {
            return Ok(Self::Yes);
        }
        Ok(Self::No)
    }

    /// Whether release 1 may have fired `tick` under a key that has been pruned since.
    pub(super) fn may_have_fired(
        self,
        schedule: &Schedule,
        tick: Timestamp,
        marker: JobId,
        now: Timestamp,
    ) -> bool {
        // Had it queued a rare tick before the marker was put, that would have been noticed then.
        let earliest_put = if schedule.is_rare(tick) {
            IdParts::split(marker.as_u128()).map(IdParts::time)
        } else {
            tick.checked_sub(TICK_KEY_AGE / 2)
        };
        self == Self::Yes && earliest_put.is_none_or(|put| now.since(put) >= TICK_KEY_AGE)
    }
}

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
