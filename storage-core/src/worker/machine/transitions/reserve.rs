//! How many jobs to reserve, and for how long.

use std::time::Instant;

use crate::time::{after, earliest};
use crate::worker::kinds::KindIndex;
use crate::worker::machine::reserve::{LONGEST_WAIT, RunTimes};
use crate::worker::machine::state::Machine;
use crate::worker::settings::BatchSize;

impl Machine {
    /// For a kind that has no batch handler.
    pub(super) fn batch_size(&self, kind: KindIndex) -> usize {
        match self.settings.batch {
            BatchSize::Fixed(jobs) => jobs,
            BatchSize::Auto => {
                let slots = self.settings.concurrency;
                let slots = slots.min(self.kinds.route(kind).concurrency);
                self.kind_states[kind].run_times.batch(slots)
            }
        }
    }

    /// Jobs have arrived.
    pub(super) fn limit_wait_of_reserve(&mut self, now: Instant) {
        if self.settings.batch != BatchSize::Auto {
            return;
        }
        let arrived_at = |kind: KindIndex| Some(self.held.queues[kind].first()?.arrived_at);
        let oldest = self.reserved_kinds().filter_map(arrived_at).min();
        self.reserved_until = oldest.map(|time| after(time, LONGEST_WAIT).max(now));
    }

    /// Leaves to other workers the kinds whose jobs have waited too long for a slot.
    pub(super) fn give_back_late_reserve(&mut self, now: Instant) {
        if self.reserved_until.take_if(|at| *at <= now).is_none() {
            return;
        }
        for kind in Vec::from_iter(self.reserved_kinds()) {
            let Some(first) = self.held.queues[kind].first() else {
                continue;
            };
            let mut until = after(first.arrived_at, LONGEST_WAIT);
            if until <= now {
                if self.free_slots(kind) == 0 {
                    self.give_back_reserve(kind, now);
                    continue;
                }
                // It waits for the store, and would do so again after the next claim.
                until = after(now, LONGEST_WAIT);
            }
            self.reserved_until = earliest([self.reserved_until, Some(until)]);
        }
    }

    fn give_back_reserve(&mut self, kind: KindIndex, now: Instant) {
        for job in self.held.queues[kind].iter() {
            self.fairness.uncount(kind, job.attempt.job().priority);
        }
        self.held.release_waiting(kind, now);
        self.kind_states[kind].run_times = RunTimes::default();
    }

    fn reserved_kinds(&self) -> impl Iterator<Item = KindIndex> {
        let waiting = self.held.waiting_kinds();
        waiting.filter(|&kind| self.kinds.route(kind).batch.is_none())
    }
}
