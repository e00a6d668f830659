//! What the machine knows of the outbox's policies and pauses. The claimer holds the rules
//! themselves; polls read them, and report what they mean for each kind.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::housekeeping::Need;
use crate::policy::rules::Summary;
use crate::time::after;
use crate::worker::kinds::KindIndex;
use crate::{Name, PauseScope, Timestamp, When};

/// A pause that a handler's failure has asked for.
#[derive(Clone, Debug)]
pub(crate) struct PauseRequest {
    pub(crate) name: Name,
    pub(crate) scope: PauseScope,
    pub(crate) until: When,
}

/// What a poll found out about the rules.
#[derive(Debug, Default)]
pub(crate) struct RulesSeen {
    /// One for each kind; none if the outbox has no rules.
    pub(crate) summaries: Vec<Summary>,
    /// The ruled kinds for which a claim is worth taking.
    pub(crate) open: Vec<KindIndex>,
    /// When that may change for another. If that is not ahead, the poll was cut short.
    pub(crate) next_at: Option<Timestamp>,
    /// The outbox can have records, and so rules, a list of workers and progress.
    pub(crate) has_records: bool,
    pub(crate) needs: Vec<Need>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Freshness {
    /// They were never read, or this worker has changed them since.
    Stale,
    Reading,
    Fresh,
}

#[derive(Clone, Copy, Debug, Default)]
struct KindRules {
    summary: Summary,
    /// The last claim found that none of its jobs may start. Claims leave it out until a poll, or
    /// the end of one of its jobs, says otherwise.
    is_held: bool,
    /// A claim has found a limit of its concurrency reached, and none of its jobs has ended since.
    is_saturated: bool,
}

#[derive(Debug)]
pub(super) struct Policies {
    freshness: Freshness,
    /// When the rules must be read again, however busy the worker is.
    read_by: Option<Instant>,
    /// The store's time when they were read.
    pub(super) read_at: Timestamp,
    kinds: Vec<KindRules>,
    /// The ruled kinds for which the last poll found a claim worth taking.
    found_open: Vec<KindIndex>,
    /// The last poll saw rules, and so a kind may have a summary that is not empty.
    has_summaries: bool,
    /// How many kinds are ruled, held, and open under a rate.
    ruled: usize,
    held: usize,
    open_rated: usize,
}

impl Policies {
    pub(super) fn new(kinds: usize) -> Self {
        Self {
            freshness: Freshness::Stale,
            read_by: None,
            read_at: Timestamp::MIN,
            kinds: vec![KindRules::default(); kinds],
            found_open: Vec::new(),
            has_summaries: false,
            ruled: 0,
            held: 0,
            open_rated: 0,
        }
    }

    /// There are now `kinds` positions. Those that have `changed` are unused, or have a kind whose
    /// rules no poll has read.
    pub(super) fn kinds_changed(&mut self, kinds: usize, changed: &[KindIndex], now: Instant) {
        self.kinds.resize(kinds, KindRules::default());
        for &kind in changed.iter().filter(|&&kind| kind < kinds) {
            self.kinds[kind] = KindRules::default();
        }
        self.recount();
        self.make_stale(now);
    }

    /// Nothing may be claimed until they are.
    pub(super) fn are_fresh(&self) -> bool {
        self.freshness == Freshness::Fresh
    }

    pub(super) fn read_by(&self) -> Option<Instant> {
        self.read_by
    }

    pub(super) fn make_stale(&mut self, now: Instant) {
        (self.freshness, self.read_by) = (Freshness::Stale, Some(now));
    }

    pub(super) fn poll_began(&mut self) {
        if self.freshness == Freshness::Stale {
            self.freshness = Freshness::Reading;
        }
    }

    /// A poll that `began` then has read them. Returns whether a kind has come under a limit on
    /// concurrency.
    pub(super) fn polled(
        &mut self,
        seen: &RulesSeen,
        read_at: Timestamp,
        began: Instant,
        interval: Duration,
    ) -> bool {
        if self.freshness != Freshness::Stale {
            (self.freshness, self.read_by) = (Freshness::Fresh, Some(after(began, interval)));
        }
        self.read_at = read_at;
        self.found_open.clone_from(&seen.open);
        if !self.has_summaries && seen.summaries.is_empty() {
            return false;
        }
        self.has_summaries = !seen.summaries.is_empty();
        let mut has_new_limit = false;
        for (index, kind) in self.kinds.iter_mut().enumerate() {
            let summary = seen.summaries.get(index).copied().unwrap_or_default();
            has_new_limit |= summary.has_concurrency && !kind.summary.has_concurrency;
            kind.summary = summary;
            kind.is_held &= summary.is_ruled;
        }
        // A kind may have been forgotten during the poll.
        for &kind in &seen.open {
            if let Some(kind) = self.kinds.get_mut(kind) {
                kind.is_held = false;
            }
        }
        self.recount();
        has_new_limit
    }

    fn recount(&mut self) {
        let count = |test: fn(&KindRules) -> bool| self.kinds.iter().filter(|it| test(it)).count();
        self.ruled = count(|kind| kind.summary.is_ruled);
        self.held = count(|kind| kind.is_held);
        self.open_rated = count(|kind| kind.summary.has_rate && !kind.is_held);
    }

    pub(super) fn of(&self, kind: KindIndex) -> Summary {
        self.kinds[kind].summary
    }

    pub(super) fn found_open(&self) -> impl Iterator<Item = KindIndex> {
        let open = self.found_open.iter().copied();
        open.filter(|&kind| kind < self.kinds.len())
    }

    pub(super) fn is_held(&self, kind: KindIndex) -> bool {
        self.kinds[kind].is_held
    }

    pub(super) fn set_held(&mut self, kind: KindIndex, is_held: bool) {
        let own = &mut self.kinds[kind];
        if own.summary.is_ruled && own.is_held != is_held {
            own.is_held = is_held;
            let rated = usize::from(own.summary.has_rate);
            (self.held, self.open_rated) = match is_held {
                true => (self.held + 1, self.open_rated - rated),
                false => (self.held - 1, self.open_rated + rated),
            };
        }
    }

    pub(super) fn note_saturated(&mut self, kind: KindIndex) {
        self.kinds[kind].is_saturated = true;
    }

    /// A job of `kind` has ended. If its slot was scarce, the next claim offers it to every kind that
    /// shares the limit: it would be taken again before a poll could see it free.
    pub(super) fn slot_freed(&mut self, kind: KindIndex) {
        if !std::mem::take(&mut self.kinds[kind].is_saturated) {
            return;
        }
        let family = self.kinds[kind].summary.family;
        for other in &mut self.kinds {
            other.is_held &= other.summary.family != family;
        }
        self.recount();
    }

    /// `kinds`, and the others that may share a limit on concurrency with one of them.
    pub(super) fn sharing_slots_with(&self, kinds: &[KindIndex]) -> Vec<KindIndex> {
        if kinds.is_empty() {
            return Vec::new();
        }
        let families = BTreeSet::from_iter(kinds.iter().map(|&kind| self.of(kind).family));
        let is_sharing = |kind: &KindIndex| families.contains(&self.of(*kind).family);
        (0..self.kinds.len()).filter(is_sharing).collect()
    }

    pub(super) fn has_ruled(&self) -> bool {
        self.ruled > 0
    }

    pub(super) fn has_held(&self) -> bool {
        self.held > 0
    }

    /// Whether a kind with a rate may have a job that can start.
    pub(super) fn has_open_rated(&self) -> bool {
        self.open_rated > 0
    }
}
