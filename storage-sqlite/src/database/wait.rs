//! One transaction's waiting: attempts, pauses and the limits on them.

use std::fmt;
use std::time::{Duration, Instant};

use storage_core::{Error, ErrorKind, Result};

use super::counters::AtomicCounters;
use super::settings::Settings;

/// A failed attempt that is about to be repeated; see [`on_retry`](super::Builder::on_retry).
#[derive(Debug)]
#[non_exhaustive]
pub struct Retry<'a> {
    /// The attempt's number, from 1.
    pub attempt: u32,
    /// How long the transaction has waited so far.
    pub elapsed: Duration,
    /// Why the attempt failed.
    pub error: &'a Error,
}

/// Which limit ended a wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WaitLimit {
    /// [`Builder::deadline`](super::Builder::deadline), with its value.
    Deadline(Duration),
    /// [`Builder::retry_limit`](super::Builder::retry_limit), with its value.
    Retries(u32),
}

impl fmt::Display for WaitLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Deadline(deadline) => write!(f, "the deadline of {deadline:?}"),
            Self::Retries(retries) => write!(f, "the retry limit of {retries}"),
        }
    }
}

/// The figures behind an [`ErrorKind::TimedOut`]; get them with [`Error::find_source`].
#[derive(Clone, Debug, thiserror::Error)]
#[error("{limit} was reached after {elapsed:.1?}, in attempt {attempts}")]
#[non_exhaustive]
pub struct WaitExceeded {
    /// The limit that was reached.
    pub limit: WaitLimit,
    /// How long the transaction waited.
    pub elapsed: Duration,
    /// How many attempts failed.
    pub attempts: u32,
    #[source]
    last_failure: Error,
}

/// What a transaction has used of its limits.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Spent {
    time: Duration,
    attempts: u32,
}

#[derive(Debug)]
pub(super) struct Wait<'a> {
    settings: &'a Settings,
    /// `None` for a single try that never waits and is not reported.
    counters: Option<&'a AtomicCounters>,
    since: Instant,
    spent: Spent,
}

impl<'a> Wait<'a> {
    /// Counts from `since`, on top of what the transaction has `spent` before.
    pub(super) fn new(
        settings: &'a Settings,
        counters: &'a AtomicCounters,
        since: Instant,
        spent: Spent,
    ) -> Self {
        Self {
            settings,
            counters: Some(counters),
            since,
            spent,
        }
    }

    /// Gives up at the first lock that is in the way, with [`ErrorKind::Busy`].
    pub(super) fn never(settings: &'a Settings) -> Self {
        Self {
            settings,
            counters: None,
            since: Instant::now(),
            spent: Spent::default(),
        }
    }

    /// Stops counting at `now`.
    pub(super) fn finish(mut self, now: Instant) -> Spent {
        self.spent.time += now.saturating_duration_since(self.since);
        if let Some(counters) = self.counters {
            counters.waited(self.spent.time);
        }
        self.spent
    }

    fn elapsed(&self) -> Duration {
        self.spent.time + self.since.elapsed()
    }

    /// Cuts `time` to what is left before the deadline.
    pub(super) fn cut(&self, time: Duration) -> Duration {
        match (self.counters, self.settings.deadline) {
            (None, _) => Duration::ZERO,
            (_, None) => time,
            (_, Some(deadline)) => time.min(deadline.saturating_sub(self.elapsed())),
        }
    }

    /// Repeats `attempt` while it is [`ErrorKind::Busy`], telling it how long it may block.
    pub(super) fn retry<T>(&mut self, mut attempt: impl FnMut(Duration) -> Result<T>) -> Result<T> {
        loop {
            match attempt(self.cut(self.settings.busy_timeout)) {
                Err(error) if error.kind() == ErrorKind::Busy => {
                    std::thread::sleep(self.failed(error)?);
                }
                outcome => return outcome,
            }
        }
    }

    /// Waits in a queue through `wait_for`, under the same limits as [`retry`](Self::retry). The
    /// pauses are spent in the queue too, so they cost neither the place nor time.
    pub(super) fn queue<T>(
        &mut self,
        obstacle: &'static str,
        mut wait_for: impl FnMut(Duration) -> Option<T>,
    ) -> Result<T> {
        let mut pause = Duration::ZERO;
        loop {
            let time = self.cut(self.settings.busy_timeout.saturating_add(pause));
            match wait_for(time) {
                Some(prize) => return Ok(prize),
                None => pause = self.failed(Error::classified(ErrorKind::Busy, obstacle))?,
            }
        }
    }

    /// Records a failed attempt, and gives the pause before the next if the limits allow one.
    fn failed(&mut self, error: Error) -> Result<Duration> {
        let Some(counters) = self.counters else {
            return Err(error);
        };
        self.spent.attempts = self.spent.attempts.saturating_add(1);
        let (settings, attempt, elapsed) = (self.settings, self.spent.attempts, self.elapsed());
        let deadline = settings.deadline.filter(|deadline| elapsed >= *deadline);
        let retries = settings.retry_limit.filter(|retries| attempt > *retries);
        if let Some(limit) = (deadline.map(WaitLimit::Deadline)).or(retries.map(WaitLimit::Retries))
        {
            let exceeded = WaitExceeded {
                limit,
                elapsed,
                attempts: attempt,
                last_failure: error,
            };
            let message = format!(
                "other transactions kept the database busy: {exceeded}; \
                 keep them short, or raise the limit"
            );
            return Err(Error::with_source(ErrorKind::TimedOut, message, exceeded));
        }
        counters.retried();
        tracing::debug!(attempt, ?elapsed, %error, "waiting for the database");
        if let Some(hook) = &settings.on_retry {
            let error = &error;
            (hook.0)(&Retry {
                attempt,
                elapsed,
                error,
            });
        }
        Ok(self.cut(pause(settings, attempt)))
    }
}

fn pause(settings: &Settings, attempt: u32) -> Duration {
    let factor = 2_u32.saturating_pow(attempt - 1);
    let bound = settings.first_pause.saturating_mul(factor);
    let nanos = bound.min(settings.longest_pause).as_nanos();
    Duration::from_nanos(fastrand::u64(..=nanos.try_into().unwrap_or(u64::MAX)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_are_spread_below_a_bound_that_doubles_up_to_the_cap() {
        fastrand::seed(4);
        for (attempt, bound) in [(1, 20), (2, 40), (6, 640), (7, 1000), (u32::MAX, 1000)] {
            let bound = Duration::from_millis(bound);
            let pauses: Vec<_> = (0..200)
                .map(|_| pause(&Settings::default(), attempt))
                .collect();
            assert!(pauses.iter().all(|pause| *pause <= bound));
            assert!(pauses.iter().any(|pause| *pause > bound * 3 / 4));
            assert!(pauses.iter().any(|pause| *pause < bound / 4));
        }
    }
}
