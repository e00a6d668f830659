//! How many jobs the worker would take now.

use crate::worker::kinds::KindIndex;
use crate::worker::machine::isolation::{Isolation, Occupancy};
use crate::worker::machine::phase::{Mode, Phase};
use crate::worker::machine::state::Machine;
use crate::worker::machine::supply::Supply;

/// With this many outcomes that cannot be saved, running more jobs would only use up memory.
const MOST_STUCK: usize = 1000;

impl Machine {
    pub(super) fn occupancy(&self) -> Occupancy {
        // Until its outcome is saved, a suspect would take the lapse for the next job's crash.
        let holds_suspect = self.isolation == Isolation::Alone && self.held.outcomes.has_pending();
        if self.held.leases.is_empty() && !holds_suspect {
            Occupancy::Empty
        } else {
            Occupancy::Busy
        }
    }

    /// The slots that a call of `kind` could take now.
    pub(super) fn free_slots(&self, kind: KindIndex) -> usize {
        if !self.kinds.is_used(kind) || !self.kind_states[kind].availability.is_open() {
            return 0;
        }
        let route = self.kinds.route_index(kind);
        self.held.slots.free_for(&self.settings, route)
    }

    /// How many jobs to claim of `kind`: none until it has a free slot, and too few jobs for it.
    pub(super) fn room(&self, kind: KindIndex) -> usize {
        let (queue, free) = (&self.held.queues[kind], self.free_slots(kind));
        let room = match self.kinds.route(kind).batch {
            _ if free == 0 => 0,
            Some(limits) => queue.batch_room(limits),
            None if queue.len() >= free => 0,
            // A job with a rate is never reserved, and would get one turn for each batch of others.
            None if self.mode != Mode::Inline && self.policies.has_open_rated() => {
                free - queue.len()
            }
            None => self.batch_size(kind).max(free) - queue.len(),
        };
        room.min(self.claim_limit(kind))
    }

    fn claim_limit(&self, kind: KindIndex) -> usize {
        let worker = self.occupancy();
        // To stay empty for a suspect whose kind cannot be claimed would stop every other kind.
        let is_closed = |(_, kind): (_, KindIndex)| !self.kind_states[kind].availability.is_open();
        if worker == Occupancy::Empty && self.isolation.awaited().is_some_and(is_closed) {
            return Isolation::Off.claim_limit(kind, worker);
        }
        self.isolation.claim_limit(kind, worker)
    }

    /// The same, but none while a limit holds the kind back.
    pub(super) fn room_to_claim(&self, kind: KindIndex) -> usize {
        if self.policies.is_held(kind) {
            return 0;
        }
        self.room(kind)
    }

    pub(super) fn has_room(&self) -> bool {
        if self.phase != Phase::Running || self.held.outcomes.stuck() >= MOST_STUCK {
            return false;
        }
        let free = self.held.slots.free(&self.settings);
        if free == 0 {
            return false;
        }
        let can_start = |kind| self.kinds.route(kind).batch.is_none() && self.free_slots(kind) > 0;
        let are_slots_promised =
            self.held.waiting() >= free && self.held.waiting_kinds().any(can_start);
        !are_slots_promised && (0..self.kinds.len()).any(|kind| self.room(kind) > 0)
    }

    pub(super) fn wants_claim(&self) -> bool {
        self.may_find_jobs() && !self.status.holds_back_claims() && self.has_room()
    }

    fn may_find_jobs(&self) -> bool {
        self.supply != Supply::Exhausted && self.policies.are_fresh() && !self.is_all_held()
    }

    /// Whether limits hold back every kind that it has room for.
    pub(super) fn is_all_held(&self) -> bool {
        self.policies.has_held() && (0..self.kinds.len()).all(|kind| self.room_to_claim(kind) == 0)
    }

    /// Whether it has room, and knows of no job to fill it.
    pub(super) fn waits_for_jobs(&self) -> bool {
        !self.may_find_jobs() && self.has_room()
    }
}
