//! Deleting what has passed its age, one batch at a time.

use std::time::Duration;

use crate::backend::KeySpace;
use crate::store::records::records_of;
use crate::worker::machine::{Found, TaskResult};
use crate::worker::schedule::TICK_KEY_AGE;
use crate::{AnyStore, Batches, DeadFilter, Outbox, Result, Transactor};

const INTERVAL: Duration = Duration::from_secs(60);
const EXPIRED_BATCH: usize = 1000;

/// What a sweep deletes, and from what age.
#[derive(Clone, Copy, Debug)]
pub(super) enum Target {
    DeadLetters(Duration),
    UniqueKeys(Duration),
    TickKeys,
}

#[derive(Debug)]
pub(crate) struct Sweep {
    target: Target,
    under_way: Option<Batches>,
}

impl Sweep {
    pub(super) fn new(target: Target) -> Self {
        Self {
            target,
            under_way: None,
        }
    }

    pub(super) fn step(&mut self, store: &AnyStore) -> Result<TaskResult> {
        let now = store.read(|tx| tx.now())?;
        let mut batches = match self.under_way.take() {
            Some(batches) => batches,
            None => self.begin(store)?,
        };
        batches.step()?;
        let mut next_at = now.saturating_add(INTERVAL);
        if !batches.is_finished() {
            (self.under_way, next_at) = (Some(batches), now);
        }
        Ok(TaskResult {
            found: Found::Work,
            ran_at: now,
            next_at: Some(next_at),
        })
    }

    fn begin(&self, store: &AnyStore) -> Result<Batches> {
        match self.target {
            Target::DeadLetters(age) => store.purge_all(DeadFilter::all().older_than(age)),
            Target::UniqueKeys(age) => store.prune_keys(age),
            Target::TickKeys => Batches::keys(store.clone(), &[KeySpace::Tick], TICK_KEY_AGE),
        }
    }
}

/// One step of the removal of expired records.
pub(super) fn purge_expired(store: &AnyStore) -> Result<TaskResult> {
    store.write(|tx| {
        let now = tx.now()?;
        let has_more = records_of(tx)?.purge_expired(EXPIRED_BATCH)? == EXPIRED_BATCH;
        Ok(TaskResult {
            found: Found::Work,
            ran_at: now,
            next_at: Some(if has_more {
                now
            } else {
                now.saturating_add(INTERVAL)
            }),
        })
    })
}
