//! Where a store gets the time.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::Timestamp;
use crate::sync::lock;
use crate::time::millis;

/// A source of wall-clock time. It may stand still or step back; no guarantee rests on it.
pub trait Clock: std::fmt::Debug + Send + Sync + 'static {
    /// The present time.
    fn now(&self) -> Timestamp;
}

/// The operating system's clock.
#[derive(Clone, Copy, Debug, Default)]
pub struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        Timestamp::clamped(
            SystemTime::now()
                .duration_since(UNIX_EPOCH)
                .map_or(0, millis),
        )
    }
}

/// A clock that moves only when told to, for tests. Clones show the same time.
#[derive(Clone, Debug)]
pub struct ManualClock(Arc<Mutex<Timestamp>>);

impl ManualClock {
    /// A clock that reads `start`.
    pub fn new(start: Timestamp) -> Self {
        Self(Arc::new(Mutex::new(start)))
    }

    /// Moves to `time`, forwards or back.
    pub fn set(&self, time: Timestamp) {
        *lock(&self.0) = time;
    }

    /// Moves forwards by `step`.
    pub fn advance(&self, step: Duration) {
        let mut now = lock(&self.0);
        *now = now.saturating_add(step);
    }
}

impl Default for ManualClock {
    /// A clock that reads 2030-01-01T00:00:00Z.
    fn default() -> Self {
        Self::new(Timestamp::clamped(1_893_456_000_000))
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Timestamp {
        *lock(&self.0)
    }
}
