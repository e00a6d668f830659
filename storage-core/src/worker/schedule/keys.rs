//! The unique keys that make each tick happen once. Their texts are frozen, since workers of
//! different releases must agree on them.

use std::time::Duration;

use super::definition::Schedule;
use crate::api::put::only;
use crate::backend::{CheckedJob, KeySpace};
use crate::{ErrorKind, JobId, Result, Timestamp, Transaction};

/// Keys in [`KeySpace::Tick`] are pruned this long after their put, by every release.
pub(crate) const TICK_KEY_AGE: Duration = Duration::from_secs(86_400);

impl Schedule {
    /// A marker is put at the tick before its own. If that is more than half a day earlier, its
    /// key in [`KeySpace::Tick`] could be pruned while it still matters.
    pub(super) fn is_rare(&self, tick: Timestamp) -> bool {
        self.is_first_tick_within(TICK_KEY_AGE / 2, tick)
    }

    /// Whether the keys of a marker that is put `now` last until `tick` is long past.
    pub(super) fn can_queue(&self, tick: Timestamp, now: Timestamp) -> bool {
        self.is_rare(tick) || tick.since(now) <= TICK_KEY_AGE / 2
    }

    pub(super) fn tick_key(&self, tick: Timestamp) -> String {
        format!("{}@{}", self.name(), tick.as_millis())
    }

    /// The job of `tick`, under the key that release 1 gives it too.
    pub(super) fn job_for(&self, tick: Timestamp, due: Timestamp) -> Result<CheckedJob> {
        let job = self.extra_run().due(due);
        CheckedJob::new(job.keyed(KeySpace::Tick, &self.tick_key(tick)))
    }
}

/// Puts `job`, and returns its id if its key was new. Another version of the schedule may have
/// used the key with other content, which is no error here.
pub(super) fn put_once(tx: &mut dyn Transaction, job: CheckedJob) -> Result<Option<JobId>> {
    match tx.insert(&[job]).and_then(only) {
        Ok(receipt) => Ok(receipt.created.then_some(receipt.id)),
        Err(error) if error.kind() == ErrorKind::Conflict => Ok(None),
        Err(error) => Err(error),
    }
}
