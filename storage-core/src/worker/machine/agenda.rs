//! Which polls read the agenda. Most outboxes have none, and their polls are spared that read.

use std::time::{Duration, Instant};

/// However long the poll interval is, an expiry must be noticed well within a minute.
const LONGEST_INTERVAL: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum AgendaReads {
    #[default]
    NeverRead,
    /// It has been empty so far.
    NextAt(Instant),
    /// It has had an item, or the worker has had a job with marks.
    EveryPoll,
}

impl AgendaReads {
    /// When the next read is due, if a poll at `now` is to go without.
    pub(super) fn postponed_until(self, now: Instant) -> Option<Instant> {
        self.next_at().filter(|&due| now < due)
    }

    pub(super) fn next_at(self) -> Option<Instant> {
        match self {
            Self::NextAt(due) => Some(due),
            Self::NeverRead | Self::EveryPoll => None,
        }
    }

    pub(super) fn found_empty(&mut self, now: Instant, poll_interval: Duration) {
        if *self != Self::EveryPoll {
            *self = Self::NextAt(now + poll_interval.min(LONGEST_INTERVAL));
        }
    }
}
