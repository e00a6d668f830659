//! Where a store's claims start in the queue's index. `migrations/2/places.sql` explains why that
//! misses no job.

mod history;
mod memory;
mod report;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use storage_core::Kind;

pub(crate) use self::memory::{Check, Memory, RECALL, is_cheap};
pub(crate) use self::report::{PlacesSql, Report};
use crate::connection::lock;

/// Notes that were worked off early stay in their index until it is vacuumed, and no place can pass
/// them. So an empty claim looks for more of those no more often than this.
const PLACE_AHEAD_PAUSE: Duration = Duration::from_secs(1);

/// What all the transactions of a store may start from. Each version is true on its own, so of two
/// that race either may win.
#[derive(Clone, Debug, Default)]
pub(crate) struct SharedPlaces(Arc<Mutex<Shared>>);

#[derive(Debug, Default)]
struct Shared {
    memory: Arc<Memory>,
    placed_ahead_at: Option<Instant>,
}

impl SharedPlaces {
    /// Call it before the transaction begins: places must not be newer than its snapshot.
    pub(crate) fn for_transaction(&self) -> Places {
        Places {
            shared: self.clone(),
            memory: Arc::clone(&lock(&self.0).memory),
            to_advance: Vec::new(),
        }
    }

    fn publish(&self, memory: Arc<Memory>) {
        lock(&self.0).memory = memory;
    }
}

/// The places of one transaction.
#[derive(Debug)]
pub(crate) struct Places {
    shared: SharedPlaces,
    memory: Arc<Memory>,
    to_advance: Vec<Vec<Kind>>,
}

impl Places {
    pub(crate) fn memory(&self) -> Arc<Memory> {
        Arc::clone(&self.memory)
    }

    /// Whether a claim that takes nothing should give heads to keys whose jobs are due later.
    pub(crate) fn may_place_ahead(&self) -> bool {
        let last = lock(&self.shared.0).placed_ahead_at;
        last.is_none_or(|last| last.elapsed() >= PLACE_AHEAD_PAUSE)
    }

    pub(crate) fn placed_ahead(&self) {
        lock(&self.shared.0).placed_ahead_at = Some(Instant::now());
    }

    /// Makes the next call start from the front.
    pub(crate) fn forget(&mut self, kinds: &[&Kind]) {
        self.memory = Arc::new(self.memory.without(kinds));
    }

    /// Returns what is known at this moment. That is not kept if the transaction has written: its
    /// own writes hide jobs that a rollback would bring back.
    pub(crate) fn learn(&mut self, kinds: &[&Kind], report: &Report) -> Arc<Memory> {
        let memory = Arc::new(self.memory.after(kinds, report));
        if !report.has_written {
            self.shared.publish(Arc::clone(&memory));
            self.memory = Arc::clone(&memory);
        }
        memory
    }

    /// Asks for the places of `kinds` to be brought up to date once the transaction has committed.
    pub(crate) fn advance_later(&mut self, kinds: &[&Kind]) {
        let kinds = Vec::from_iter(kinds.iter().copied().cloned());
        if !self.to_advance.contains(&kinds) {
            self.to_advance.push(kinds);
        }
    }

    pub(crate) fn take_to_advance(&mut self) -> Vec<Vec<Kind>> {
        std::mem::take(&mut self.to_advance)
    }
}
