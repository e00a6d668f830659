//! When a worker looks in the queue for the kinds that its routes by name or prefix take.

use std::time::{Duration, Instant};

use crate::Kind;
use crate::time::after;

/// A search is followed by a pause this many times as long, so that on a store where it is slow the
/// worker still has time for its jobs.
const PAUSE_PER_SEARCH_TIME: u32 = 4;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// What a search has found.
#[derive(Debug)]
pub(crate) struct QueuedKinds {
    /// Those that a route by name or prefix matches, sorted.
    pub(crate) kinds: Vec<Kind>,
    pub(crate) took: Duration,
}

#[derive(Debug, Default)]
pub(super) struct Discovery {
    /// When a poll must next search. `None` if every route is exact.
    pub(super) due: Option<Instant>,
    /// What the last search found, while a round keeps the worker from changing its kinds.
    pub(super) found: Option<Vec<Kind>>,
    /// The kinds have changed since the last poll began. Claims wait for the next poll to read their
    /// rules, so if that searched too, a stream of new names could stop claims for good.
    pub(super) has_changed_kinds: bool,
    /// Some kinds were left out the last time, and that was reported.
    pub(super) is_over_limit: bool,
}

impl Discovery {
    /// Whether the poll that begins now is to search.
    pub(super) fn poll_began(&mut self, now: Instant) -> bool {
        let has_changed_kinds = std::mem::take(&mut self.has_changed_kinds);
        !has_changed_kinds && self.due.is_some_and(|due| due <= now)
    }

    /// A poll has searched, and the next should by `due`.
    pub(super) fn searched(&mut self, queued: QueuedKinds, due: Instant, now: Instant) {
        let pause = queued.took.saturating_mul(PAUSE_PER_SEARCH_TIME);
        self.due = Some(due.max(after(now, pause.min(LONGEST_PAUSE))));
        self.found = Some(queued.kinds);
    }
}
