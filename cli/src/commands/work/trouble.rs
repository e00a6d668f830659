//! Trouble of the worker's own that may pass.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use storage_core::__private::lock;

/// One kind of trouble, and how long it has lasted without a break.
pub(super) struct Trouble {
    /// When it was first and last met.
    span: Mutex<Option<(Instant, Instant)>>,
    limit: Duration,
    /// So long a time without it is a break.
    gap: Duration,
}

impl Trouble {
    pub(super) fn new(limit: Duration, gap: Duration) -> Self {
        let span = Mutex::new(None);
        Self { span, limit, gap }
    }

    /// Notes that it has happened again, and says whether it has now lasted too long.
    pub(super) fn recurs_past_limit(&self, now: Instant) -> bool {
        let mut span = lock(&self.span);
        let unbroken = span.filter(|(_, last)| now.duration_since(*last) < self.gap);
        let first = unbroken.map_or(now, |(first, _)| first);
        *span = Some((first, now));
        now.duration_since(first) >= self.limit
    }

    pub(super) fn has_passed(&self) {
        *lock(&self.span) = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_trouble_without_a_break_passes_the_limit() {
        let (start, seconds) = (Instant::now(), Duration::from_secs);
        let trouble = Trouble::new(seconds(10), seconds(5));
        let is_past =
            [0, 4, 9, 13, 17, 19].map(|at| trouble.recurs_past_limit(start + seconds(at)));
        assert_eq!(is_past, [false, false, false, false, false, true]);
    }
}
