//! Leaving the kinds that have no jobs out of claims and polls.
//!
//! Each kind in one costs the store a search. So a worker with many kinds first asks which are in
//! the queue. It asks in every transaction, since an older answer could pass over a new job.

use std::time::{Duration, Instant};

use crate::Kind;
use crate::time::after;

/// With fewer kinds, the question costs as much as it saves.
const MANY_KINDS: usize = 16;

/// An answer is of no use if it takes longer than this, and this much more for each kind.
const USEFUL_TIME: Duration = Duration::from_millis(1);
const USEFUL_TIME_PER_KIND: Duration = Duration::from_micros(10);

/// After an answer of no use, the worker does without for this many times as long as it took.
const PAUSE_FACTOR: u32 = 20;
/// A failure counts as having taken at least this long.
const SHORTEST_FAILURE: Duration = Duration::from_millis(250);

/// The store's answer.
#[derive(Debug)]
pub(crate) struct KindList {
    /// Sorted; `None` if they are too many, or the backend does not say.
    pub(crate) kinds: Option<Vec<Kind>>,
    pub(crate) took: Duration,
}

impl KindList {
    pub(crate) fn may_have(&self, kind: &Kind) -> bool {
        let kinds = self.kinds.as_ref();
        kinds.is_none_or(|kinds| kinds.binary_search(kind).is_ok())
    }
}

#[derive(Debug, Default)]
pub(super) struct Narrowing {
    paused_until: Option<Instant>,
    /// Whether the latest poll has asked.
    pub(super) is_in_poll: bool,
}

impl Narrowing {
    /// If a worker with so many `kinds` should ask: the most that are worth listing.
    pub(super) fn question(&self, kinds: usize, now: Instant) -> Option<usize> {
        let is_paused = self.paused_until.is_some_and(|until| now < until);
        (kinds >= MANY_KINDS && !is_paused).then_some(kinds / 2)
    }

    pub(super) fn answered(&mut self, list: &KindList, kinds: usize, now: Instant) {
        // A store is slow to answer if it must step over many finished jobs.
        let is_slow = list.took > USEFUL_TIME + USEFUL_TIME_PER_KIND * kinds as u32;
        if is_slow || list.kinds.is_none() {
            self.pause(list.took, now);
        }
    }

    /// A transaction that `began` then has failed, perhaps of the question.
    pub(super) fn failed(&mut self, began: Instant, now: Instant) {
        let took = now.saturating_duration_since(began);
        self.pause(took.max(SHORTEST_FAILURE), now);
    }

    fn pause(&mut self, took: Duration, now: Instant) {
        let until = after(now, took.saturating_mul(PAUSE_FACTOR));
        self.paused_until = self.paused_until.max(Some(until));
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
    fn after_a_slow_answer_or_none_the_worker_does_without_for_a_while() {
        let (now, ms) = (Instant::now(), Duration::from_millis);
        for (kinds, took, pause) in [(Some(vec![]), 2, 0), (Some(vec![]), 3, 60), (None, 1, 20)] {
            let (mut narrowing, took) = (Narrowing::default(), ms(took));
            narrowing.answered(&KindList { kinds, took }, 100, now);
            let asks = |millis: &u64| narrowing.question(100, now + ms(*millis)).is_some();
            assert_eq!((0..100).find(asks), Some(pause));
        }
    }
}
