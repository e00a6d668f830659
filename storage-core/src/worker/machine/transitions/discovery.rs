//! Adding the kinds that a poll has found, and forgetting those that are gone.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use crate::worker::kinds::{KindIndex, set_or_push};
use crate::worker::machine::notice::Notice;
use crate::worker::machine::state::{KindState, Machine};
use crate::{Kind, limits};

/// While no more kinds than this have been found, none is forgotten, and so its next job wakes the
/// worker at once. Each costs a little in every claim and poll.
const KEPT_WHEN_EMPTY: usize = 100;

impl Machine {
    /// Brings the worker's kinds in line with what the last poll found, and returns whether that
    /// added any. A round plans its claims by position, so this waits until none is under way.
    pub(super) fn update_kinds(&mut self, now: Instant) -> bool {
        let Some(mut queued) = self.discovery.found.take_if(|_| self.round.is_none()) else {
            return false;
        };
        let gone = self.kinds_to_forget(&queued);
        queued.retain(|kind| self.kinds.index_of(kind).is_none());

        let room = limits::FOUND_KINDS - (self.kinds.found().count() - gone.len());
        let is_over_limit = queued.len() > room;
        if is_over_limit && !self.discovery.is_over_limit {
            self.notices.push(Notice::TooManyKinds);
        }
        self.discovery.is_over_limit = is_over_limit;
        queued.truncate(room);
        if gone.is_empty() && queued.is_empty() {
            return false;
        }

        let kinds = Arc::make_mut(&mut self.kinds);
        let forgotten = Vec::from_iter(gone.iter().map(|&index| kinds.kind(index).clone()));
        for &index in &gone {
            kinds.forget(index);
        }
        let added = Vec::from_iter(queued.into_iter().filter_map(|kind| kinds.add(kind)));
        for &index in &added {
            set_or_push(
                &mut self.kind_states,
                index,
                KindState::new(self.settings.lease),
            );
            set_or_push(&mut self.held.queues, index, Default::default());
            self.fairness.add(index);
        }
        self.policies
            .kinds_changed(&[&gone[..], &added].concat(), now);
        if !forgotten.is_empty() {
            self.notices.push(Notice::Forgotten(forgotten));
        }
        !added.is_empty()
    }

    /// The found kinds that are not among those `queued`, which are sorted, if there are too many.
    fn kinds_to_forget(&self, queued: &[Kind]) -> Vec<KindIndex> {
        let mut found = Vec::from_iter(self.kinds.found());
        if found.len() <= KEPT_WHEN_EMPTY {
            return Vec::new();
        }
        let awaited = self.isolation.awaited().map(|(_, kind)| kind);
        let in_use = BTreeSet::from_iter(self.held.kinds().chain(awaited));
        found.retain(|&index| {
            !in_use.contains(&index)
                && self.kind_states[index].availability.is_open()
                && queued.binary_search(self.kinds.kind(index)).is_err()
        });
        found
    }
}
