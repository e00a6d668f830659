//! Backing off from a store that fails.

use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::LeaseTtl;
use crate::worker::backoff::Backoff;

/// A pause that grows while one kind of call to the store keeps failing.
#[derive(Debug)]
pub(super) struct StoreBackoff {
    delays: Backoff,
    failures: u32,
    until: Option<Instant>,
}

impl StoreBackoff {
    pub(super) fn new(lease: LeaseTtl) -> Self {
        // Short enough that leases are extended in time once the store is back.
        let cap = Duration::from_secs(1).min(lease.get() / 6);
        Self {
            delays: Backoff::new(Duration::from_millis(10), cap),
            failures: 0,
            until: None,
        }
    }

    /// Counts a failure, and returns when its pause ends.
    pub(super) fn fail(&mut self, now: Instant, random: &mut Rng) -> Instant {
        self.failures = self.failures.saturating_add(1);
        let pause = self.delays.delay_from(self.failures, random);
        *self.until.insert(now + pause)
    }

    pub(super) fn succeed(&mut self) {
        (self.failures, self.until) = (0, None);
    }

    /// Ends the present pause. The next failure's is as long as it would have been.
    pub(super) fn skip_pause(&mut self) {
        self.until = None;
    }

    /// Failures since the last success.
    pub(super) fn failures(&self) -> u32 {
        self.failures
    }

    pub(super) fn is_failing(&self) -> bool {
        self.failures > 0
    }

    /// `time`, or the end of the pause if that is later.
    pub(super) fn postpone(&self, time: Instant) -> Instant {
        self.until.map_or(time, |until| until.max(time))
    }
}

/// How long to wait after the `times`th claim in a row that missed what a poll had seen. On a
/// backend whose claims skip locked rows, the two would otherwise chase each other.
pub(super) fn pause_after_misses(times: u32) -> Duration {
    let doublings = times.saturating_sub(1).min(8);
    Duration::from_millis(2 << doublings)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grows_to_its_cap_and_starts_over_after_a_success() {
        for (lease, cap) in [(600, 100), (300_000, 1000)] {
            let lease = LeaseTtl::new(Duration::from_millis(lease)).unwrap();
            let (now, mut random) = (Instant::now(), Rng::with_seed(cap));
            let mut backoff = StoreBackoff::new(lease);
            for _ in 0..2 {
                for failures in 0..10 {
                    backoff.fail(now, &mut random);
                    let most = Duration::from_millis(cap.min(10 << failures));
                    assert!((now + most / 2..=now + most).contains(&backoff.postpone(now)));
                }
                backoff.succeed();
                assert_eq!(backoff.postpone(now), now);
            }
        }
    }
}
