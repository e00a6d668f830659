//! How many jobs to reserve, and for how long.

use std::time::Instant;

use crate::time::after;
use crate::worker::kinds::KindIndex;
use crate::worker::machine::reserve::{LONGEST_WAIT, RunTimes};
use crate::worker::machine::state::Machine;
use crate::worker::settings::BatchSize;

/// So many jobs of a kind are never given back. Otherwise one that is always claimed behind a slow
/// job would never run.
const KEPT: usize = 1;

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

    /// Sets the timer for [`give_back_late_jobs`](Self::give_back_late_jobs).
    pub(super) fn time_reserve(&mut self) {
        if self.settings.batch == BatchSize::Auto {
            let kinds = self.held.waiting_kinds();
            self.reserved_until = kinds.filter_map(|kind| self.late_at(kind)).min();
        }
    }

    /// Leaves to other workers the jobs that have waited too long for a slot.
    pub(super) fn give_back_late_jobs(&mut self, now: Instant) {
        if self.reserved_until.take_if(|at| *at <= now).is_none() {
            return;
        }
        for kind in Vec::from_iter(self.held.waiting_kinds()) {
            if self.late_at(kind).is_some_and(|at| at <= now) {
                self.held.release_waiting_after(kind, KEPT, now);
                self.kind_states[kind].run_times = RunTimes::default();
            }
        }
        self.time_reserve();
    }

    fn late_at(&self, kind: KindIndex) -> Option<Instant> {
        if self.kinds.route(kind).batch.is_some() {
            return None;
        }
        let oldest = self.held.queues[kind].iter().nth(KEPT)?;
        Some(after(oldest.arrived_at, LONGEST_WAIT))
    }
}
