//! Virtual time. Each thread has its own, so that tests can run side by side.

use std::cell::Cell;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use storage_core::{Clock, Timestamp};

/// Far ahead, since a `Context` compares its deadline with the real clock.
static START: LazyLock<Instant> = LazyLock::new(|| Instant::now() + Duration::from_secs(1 << 28));

/// The store's time when a run begins: a midnight, in milliseconds.
const STORE_START: i64 = 20_000 * 86_400_000;

thread_local! {
    static ELAPSED: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    static CLOCK_STEPS: Cell<i64> = const { Cell::new(0) };
}

pub(super) fn reset() {
    ELAPSED.set(Duration::ZERO);
    CLOCK_STEPS.set(0);
}

/// The time since the run began.
pub(super) fn now() -> Duration {
    ELAPSED.get()
}

pub(super) fn advance_to(time: Duration) {
    ELAPSED.set(time);
}

/// The workers' monotonic clock.
pub(super) fn instant() -> Instant {
    *START + now()
}

/// When the monotonic clock reads `instant`, if that is not past.
pub(super) fn reached_at(instant: Instant) -> Duration {
    now().max(since_start(instant))
}

pub(super) fn since_start(instant: Instant) -> Duration {
    instant.saturating_duration_since(*START)
}

#[derive(Debug)]
pub(super) struct StoreClock;

impl StoreClock {
    pub(super) fn step(millis: i64) {
        CLOCK_STEPS.set(CLOCK_STEPS.get() + millis);
    }
}

impl Clock for StoreClock {
    fn now(&self) -> Timestamp {
        Timestamp::clamped(STORE_START + now().as_millis() as i64 + CLOCK_STEPS.get())
    }
}
