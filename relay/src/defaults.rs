//! The worker's settings that suit a sink.

use std::time::Duration;

/// What a relay's worker starts with. Each is the setting of that name on
/// [`WorkerBuilder`](storage_core::worker::WorkerBuilder), where it can still be changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Defaults {
    /// How many messages are on their way at once.
    pub concurrency: usize,
    /// How many jobs are reserved at a time.
    pub batch: usize,
    /// How long a crashed relay's jobs stay hidden.
    pub lease: Duration,
    /// How long one message may take.
    pub timeout: Duration,
    /// How many failed attempts make a dead letter.
    pub max_attempts: u32,
    /// The longest wait after the first failure. It doubles with each.
    pub backoff: Duration,
    /// Where the doubling stops.
    pub max_backoff: Duration,
}

impl Defaults {
    /// 64 messages at once and 256 reserved, a lease and a timeout of 30 s, and a worker's usual
    /// retries.
    pub const STANDARD: Self = Self {
        concurrency: 64,
        batch: 256,
        lease: Duration::from_secs(30),
        timeout: Duration::from_secs(30),
        max_attempts: 30,
        backoff: Duration::from_secs(1),
        max_backoff: Duration::from_secs(3600),
    };
}
