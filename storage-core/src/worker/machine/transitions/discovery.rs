//! Adding the kinds that a poll has found, and forgetting those that are gone.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::worker::kinds::KindIndex;
use crate::worker::machine::notice::Notice;
use crate::worker::machine::state::{KindState, Machine};
use crate::{Kind, limits};

/// How long a found kind is kept after its last job, given how many have been `found`; `None` for
/// ever. The next job of a kind that is kept wakes the worker at once, but each such kind costs a
/// little in every claim and poll.
fn kept_for(found: usize) -> Option<Duration> {
    match found {
        0..=100 => None,
        101..=1000 => Some(Duration::from_secs(60)),
        _ => Some(Duration::ZERO),
    }
}

impl Machine {
    /// Brings the worker's kinds in line with what the last poll found, and returns whether that
    /// added any. A round plans its claims by position, so this waits until none is under way.
    pub(super) fn update_kinds(&mut self, now: Instant) -> bool {
        let Some(queued) = self.discovery.found.take_if(|_| self.round.is_none()) else {
            return false;
        };
        let gone = self.kinds_to_forget(&queued, now);
        let mut new = Vec::new();
        for kind in queued {
            match self.kinds.index_of(&kind) {
                Some(index) => self.kind_states[index].seen_at = Some(now),
                None => new.push(kind),
            }
        }

        let room = limits::FOUND_KINDS - (self.kinds.found().count() - gone.len());
        let is_over_limit = new.len() > room;
        if is_over_limit && !self.discovery.is_over_limit {
            self.notices.push(Notice::TooManyKinds);
        }
        self.discovery.is_over_limit = is_over_limit;
        new.truncate(room);
        if gone.is_empty() && new.is_empty() {
            return false;
        }
        self.replace_kinds(&gone, new, now) > 0
    }

    /// The found kinds that are not among those `queued`, which are sorted, and need not be kept.
    fn kinds_to_forget(&self, queued: &[Kind], now: Instant) -> Vec<KindIndex> {
        let mut found = Vec::from_iter(self.kinds.found());
        let Some(kept_for) = kept_for(found.len()) else {
            return Vec::new();
        };
        let awaited = self.isolation.awaited().map(|(_, kind)| kind);
        let in_use = BTreeSet::from_iter(self.held.kinds().chain(awaited));
        found.retain(|&index| {
            let state = &self.kind_states[index];
            state.seen_at.is_none_or(|time| time + kept_for <= now)
                && state.availability.is_open()
                && !in_use.contains(&index)
                && queued.binary_search(self.kinds.kind(index)).is_err()
        });
        found
    }

    /// Returns how many were added.
    fn replace_kinds(&mut self, gone: &[KindIndex], new: Vec<Kind>, now: Instant) -> usize {
        let kinds = Arc::make_mut(&mut self.kinds);
        if !gone.is_empty() {
            let forgotten = gone.iter().map(|&index| kinds.kind(index).clone());
            self.notices.push(Notice::Forgotten(forgotten.collect()));
        }
        for &index in gone {
            kinds.forget(index);
        }
        let added = Vec::from_iter(new.into_iter().filter_map(|kind| kinds.add(kind)));

        let (count, lease) = (kinds.len(), self.settings.lease);
        self.kind_states
            .resize_with(count, || KindState::new(lease));
        self.held.queues.resize_with(count, Default::default);
        for &index in &added {
            self.kind_states[index] = KindState::new(lease);
            self.kind_states[index].seen_at = Some(now);
            self.held.queues[index] = Default::default();
        }
        self.fairness.kinds_changed(gone, &added);
        self.policies
            .kinds_changed(count, &[gone, &added].concat(), now);
        self.discovery.has_changed_kinds = true;
        added.len()
    }
}
