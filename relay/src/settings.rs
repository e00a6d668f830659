//! The worker's settings that suit a sink.

use std::time::Duration;

/// How messages share a worker's slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sending {
    /// Each has a slot and a timeout of its own, so a slow one holds up no other. The worker
    /// [chooses its batch size](storage_core::worker::WorkerBuilder::auto_batch).
    Singly,
    /// Up to this many of one kind, or 2 MiB, are sent side by side in one slot, with one timeout.
    /// That costs less, and suits a broker that answers them all at about the same time. The most
    /// is 1,000.
    Pipelined(usize),
}

/// What a relay's worker starts with. Most can still be changed on its
/// [`WorkerBuilder`](storage_core::worker::WorkerBuilder); `sending` cannot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// How messages share the slots.
    pub sending: Sending,
    /// How many slots there are.
    pub concurrency: usize,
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

impl Settings {
    /// 64 messages at once, a lease and a timeout of 30 s, and a worker's usual retries.
    pub const STANDARD: Self = Self {
        sending: Sending::Singly,
        concurrency: 64,
        lease: Duration::from_secs(30),
        timeout: Duration::from_secs(30),
        max_attempts: 30,
        backoff: Duration::from_secs(1),
        max_backoff: Duration::from_secs(3600),
    };
}
