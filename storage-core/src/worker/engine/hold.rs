//! Backing off from a store that fails.

use std::time::{Duration, Instant};

use crate::LeaseTtl;
use crate::worker::Backoff;

/// A pause that grows while one kind of call to the store keeps failing.
pub(super) struct Hold {
    failures: u32,
    pub(super) until: Instant,
}

impl Hold {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            failures: 0,
            until: now,
        }
    }

    pub(super) fn fail(&mut self, lease: LeaseTtl, now: Instant) {
        // Short enough that leases are extended in time once the store is back.
        let cap = Duration::from_secs(1).min(lease.get() / 6);
        self.failures = self.failures.saturating_add(1);
        self.until = now + Backoff::new(Duration::from_millis(10), cap).delay(self.failures);
    }

    pub(super) fn succeed(&mut self) {
        self.failures = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grows_to_its_cap_and_starts_over_after_a_success() {
        for (lease, cap) in [(600, 100), (300_000, 1000)] {
            let lease = LeaseTtl::new(Duration::from_millis(lease)).unwrap();
            let now = Instant::now();
            let mut hold = Hold::new(now);
            for _ in 0..2 {
                for failures in 0..10 {
                    hold.fail(lease, now);
                    let most = Duration::from_millis(cap.min(10 << failures));
                    assert!((now + most / 2..=now + most).contains(&hold.until));
                }
                hold.succeed();
            }
        }
    }
}
