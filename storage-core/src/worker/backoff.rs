//! How long to wait before trying again.

use std::time::Duration;

const JITTER_STEPS: u32 = 1024;

/// A delay that doubles with each failed attempt, up to a cap. The default is 1 s, up to 1 h.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backoff {
    first: Duration,
    cap: Duration,
}

impl Backoff {
    /// Up to `first` after the first attempt, and never more than `cap`.
    pub const fn new(first: Duration, cap: Duration) -> Self {
        Self { first, cap }
    }

    /// The delay after attempt number `attempt`. It is drawn from the upper half of its range, so
    /// that jobs which failed together do not return together.
    pub fn delay(self, attempt: u32) -> Duration {
        self.jittered(attempt, fastrand::u32(..=JITTER_STEPS))
    }

    /// [`delay`](Self::delay), drawn from `random`.
    pub(crate) fn delay_from(self, attempt: u32, random: &mut fastrand::Rng) -> Duration {
        self.jittered(attempt, random.u32(..=JITTER_STEPS))
    }

    fn jittered(self, attempt: u32, steps: u32) -> Duration {
        // After 96 doublings even a nanosecond is past every `Duration`.
        let doubled = (1..attempt.min(97)).fold(self.first, |delay, _| delay.saturating_mul(2));
        let most = doubled.min(self.cap);
        most - (most / 2 / JITTER_STEPS) * steps
    }
}

impl Default for Backoff {
    fn default() -> Self {
        Self::new(Duration::from_secs(1), Duration::from_secs(3600))
    }
}
