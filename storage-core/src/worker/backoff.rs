//! How long to wait before trying again.

use std::time::Duration;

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
        // After 96 doublings even a nanosecond is past every `Duration`.
        let doubled = (1..attempt.min(97)).fold(self.first, |delay, _| delay.saturating_mul(2));
        let most = doubled.min(self.cap);
        most - (most / 2 / 1024) * fastrand::u32(..=1024)
    }
}

impl Default for Backoff {
    fn default() -> Self {
        Self::new(Duration::from_secs(1), Duration::from_secs(3600))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_within_its_upper_half() {
        for (attempt, most) in [(0, 1), (1, 1), (2, 2), (5, 16), (13, 3600)] {
            let most = Duration::from_secs(most);
            let delays: Vec<_> = (0..200)
                .map(|_| Backoff::default().delay(attempt))
                .collect();
            assert!(
                delays.iter().all(|delay| (most / 2..=most).contains(delay)),
                "{delays:?}"
            );
            assert!(delays.iter().any(|&delay| delay != delays[0]), "no jitter");
        }
    }

    #[test]
    fn cannot_overflow() {
        for attempt in [64, 1000, u32::MAX] {
            for cap in [Duration::ZERO, Duration::from_secs(60), Duration::MAX] {
                let delay = Backoff::new(Duration::from_secs(3), cap).delay(attempt);
                assert!(
                    (cap / 2..=cap).contains(&delay),
                    "{delay:?} at attempt {attempt}"
                );
            }
        }
    }
}
