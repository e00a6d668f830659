//! What a handle has done so far.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// Totals for one [`Database`](super::Database) and its clones, in this process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Transactions that began and have ended, either way.
    pub transactions: u64,
    /// Attempts to get a lock or a connection that failed and were repeated.
    pub retries: u64,
    /// The longest that one transaction stayed open.
    pub longest_run: Duration,
    /// The longest that one transaction waited in all, whether or not it got its lock.
    pub longest_wait: Duration,
}

#[derive(Debug, Default)]
pub(super) struct AtomicCounters {
    transactions: AtomicU64,
    retries: AtomicU64,
    longest_run: Longest,
    longest_wait: Longest,
}

impl AtomicCounters {
    pub(super) fn ran(&self, time: Duration) {
        self.transactions.fetch_add(1, Relaxed);
        self.longest_run.record(time);
    }

    pub(super) fn waited(&self, time: Duration) {
        self.longest_wait.record(time);
    }

    pub(super) fn retried(&self) {
        self.retries.fetch_add(1, Relaxed);
    }

    pub(super) fn read(&self) -> Counters {
        Counters {
            transactions: self.transactions.load(Relaxed),
            retries: self.retries.load(Relaxed),
            longest_run: self.longest_run.read(),
            longest_wait: self.longest_wait.read(),
        }
    }
}

#[derive(Debug, Default)]
struct Longest(AtomicU64);

impl Longest {
    fn record(&self, time: Duration) {
        let nanos = time.as_nanos().try_into().unwrap_or(u64::MAX);
        self.0.fetch_max(nanos, Relaxed);
    }

    fn read(&self) -> Duration {
        Duration::from_nanos(self.0.load(Relaxed))
    }
}
