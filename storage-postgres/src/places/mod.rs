//! Where a store's claims start in the queue's index. `migrations/2/places.sql` explains why that
//! misses no job.

mod history;
mod memory;
mod report;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use storage_core::Kind;

use self::memory::Memory;
pub(crate) use self::memory::{Check, RECALL, is_cheap};
pub(crate) use self::report::{PlacesSql, Report};
use crate::calls::Query;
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
            sure: Arc::clone(&lock(&self.0).memory),
            if_committed: None,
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
    sure: Arc<Memory>,
    /// Learned after the transaction's own writes, which hide jobs that a rollback would bring back.
    if_committed: Option<Arc<Memory>>,
}

impl Places {
    fn latest(&self) -> &Memory {
        self.if_committed.as_ref().unwrap_or(&self.sure)
    }

    /// Binds the parameters of [`RECALL`], which must come first.
    pub(crate) fn bind(&self, query: Query, kinds: &[&Kind]) -> Query {
        self.latest().bind(query, kinds)
    }

    /// Binds the first seven parameters of `outbox_claim_from`.
    pub(crate) fn bind_starts(&self, query: Query, kinds: &[&Kind], check: Check) -> Query {
        self.latest().bind_starts(query, kinds, check)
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
        self.sure = Arc::new(self.sure.without(kinds));
        self.if_committed = None;
    }

    pub(crate) fn learn(&mut self, kinds: &[&Kind], report: &Report) {
        let memory = Arc::new(self.latest().after(kinds, report));
        if report.own_xid.is_some() {
            self.if_committed = Some(memory);
        } else {
            self.shared.publish(Arc::clone(&memory));
            (self.sure, self.if_committed) = (memory, None);
        }
    }

    /// Some of the transaction's writes may be undone.
    pub(crate) fn may_roll_back(&mut self) {
        self.if_committed = None;
    }

    pub(crate) fn committed(&mut self) {
        if let Some(memory) = self.if_committed.take() {
            self.shared.publish(memory);
        }
    }
}
