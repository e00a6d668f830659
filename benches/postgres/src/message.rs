//! The message that every queue takes, and the handler that decodes and counts it.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

static HANDLED: AtomicUsize = AtomicUsize::new(0);
static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
/// Nanoseconds from [`EPOCH`].
static LAST_START: AtomicU64 = AtomicU64::new(0);

/// How many messages the handlers have seen.
pub fn handled() -> usize {
    HANDLED.load(Ordering::Acquire)
}

/// When a handler last started.
pub fn last_start() -> Instant {
    *EPOCH + Duration::from_nanos(LAST_START.load(Ordering::Relaxed))
}

/// About 100 bytes of JSON.
#[derive(Clone, Deserialize, Serialize)]
pub struct Message {
    /// Its place in the backlog, which decides its kind and labels.
    pub id: usize,
    text: String,
}

impl Message {
    pub fn new(id: usize) -> Self {
        let text = "x".repeat(78);
        Self { id, text }
    }

    pub fn handle(self) {
        LAST_START.store(EPOCH.elapsed().as_nanos() as u64, Ordering::Relaxed);
        HANDLED.fetch_add(1, Ordering::Release);
    }
}

/// A message of the kind `KINDS[N]`, for the peers, where a kind is a type.
#[derive(Clone, Deserialize, Serialize)]
#[serde(transparent)]
pub struct OfKind<const N: usize>(pub Message);
