//! Leaving the kinds that have no jobs out of a claim.
//!
//! Each kind in a claim costs the store a search. So a worker with many kinds first asks which are
//! in the queue. It asks in every round, since an older answer could pass over a new job.

use std::time::{Duration, Instant};

use crate::time::after;

/// With fewer kinds, the question costs as much as it saves.
const MANY_KINDS: usize = 16;

/// An answer is of no use if it takes longer than this, and this much more for each kind.
const USEFUL_TIME: Duration = Duration::from_millis(1);
const USEFUL_TIME_PER_KIND: Duration = Duration::from_micros(10);

/// After an answer of no use, the worker does without for this many times as long as it took.
const PAUSE_FACTOR: u32 = 20;

#[derive(Debug, Default)]
pub(super) struct Narrowing {
    paused_until: Option<Instant>,
}

impl Narrowing {
    /// If a worker with so many `kinds` should ask: the most that are worth listing.
    pub(super) fn question(&self, kinds: usize, now: Instant) -> Option<usize> {
        let is_paused = self.paused_until.is_some_and(|until| now < until);
        (kinds >= MANY_KINDS && !is_paused).then_some(kinds / 2)
    }

    /// The store has listed the kinds. That is slow if it must step over many finished jobs.
    pub(super) fn listed(&mut self, kinds: usize, took: Duration, now: Instant) {
        if took > USEFUL_TIME + USEFUL_TIME_PER_KIND * kinds as u32 {
            self.was_of_no_use(took, now);
        }
    }

    pub(super) fn was_of_no_use(&mut self, took: Duration, now: Instant) {
        self.paused_until = Some(after(now, took.saturating_mul(PAUSE_FACTOR)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_worker_with_many_kinds_asks() {
        let (narrowing, now) = (Narrowing::default(), Instant::now());
        assert_eq!(narrowing.question(15, now), None);
        assert_eq!(narrowing.question(16, now), Some(8));
    }

    #[test]
    fn a_slow_answer_is_not_asked_for_again_at_once() {
        let (mut narrowing, now) = (Narrowing::default(), Instant::now());
        let ms = Duration::from_millis;
        narrowing.listed(100, ms(2), now);
        assert!(narrowing.question(100, now).is_some());
        narrowing.listed(100, ms(3), now);
        assert!(narrowing.question(100, now + ms(59)).is_none());
        assert!(narrowing.question(100, now + ms(60)).is_some());
    }
}
