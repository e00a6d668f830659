//! When leases are extended. All that a worker holds are extended together.

use std::time::{Duration, Instant};

use super::store_backoff::StoreBackoff;
use crate::LeaseTtl;
use crate::time::after;

#[derive(Debug)]
pub(super) struct Renewal {
    ttl: LeaseTtl,
    /// No lease needs extending before this.
    due: Option<Instant>,
    pub(super) backoff: StoreBackoff,
}

impl Renewal {
    pub(super) fn new(ttl: LeaseTtl) -> Self {
        Self {
            ttl,
            due: None,
            backoff: StoreBackoff::new(ttl),
        }
    }

    pub(super) fn due(&self) -> Option<Instant> {
        self.due.map(|due| self.backoff.postpone(due))
    }

    /// When a lease may run out that a statement took or extended. `began` is from before that
    /// statement, so the store counts from a later time, which it rounds down to a millisecond.
    pub(super) fn lease_end(&self, began: Instant) -> Instant {
        after(
            began,
            self.ttl.get().saturating_sub(Duration::from_millis(1)),
        )
    }

    /// A claim that `began` then has committed.
    pub(super) fn leases_taken(&mut self, began: Instant) {
        self.renew_by(after(began, self.ttl.get() / 3));
    }

    /// A claim may or may not have committed, or a new limit has yet to count the leases. Either
    /// takes an extend.
    pub(super) fn leases_in_doubt(&mut self, now: Instant) {
        self.renew_by(now);
    }

    /// An extend of every lease, which `began` then, has committed.
    pub(super) fn leases_extended(&mut self, began: Instant) {
        self.reset();
        self.leases_taken(began);
    }

    /// The worker holds no lease.
    pub(super) fn reset(&mut self) {
        self.due = None;
        self.backoff.succeed();
    }

    fn renew_by(&mut self, time: Instant) {
        self.due = Some(self.due.map_or(time, |due| due.min(time)));
    }
}
