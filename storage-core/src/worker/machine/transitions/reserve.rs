//! How many jobs to reserve, and for how long.

use std::time::{Duration, Instant};

use crate::Priority;
use crate::time::after;
use crate::worker::kinds::KindIndex;
use crate::worker::machine::fairness::PerKind;
use crate::worker::machine::reserve::{LONGEST_WAIT, RunTimes};
use crate::worker::machine::state::Machine;
use crate::worker::settings::{BatchSize, Execution};

/// Transactional handlers may have to take turns, and that wait is not in their run time. So they
/// count as having at most this many slots.
const TRANSACTION_SLOTS: usize = 4;

impl Machine {
    /// For a kind that has no batch handler.
    pub(super) fn batch_size(&self, kind: KindIndex) -> usize {
        match self.settings.batch {
            BatchSize::Fixed(jobs) => jobs,
            BatchSize::Auto => {
                let slots = self.slots_for(kind).min(self.kinds.route(kind).concurrency);
                let own = self.kind_states[kind].run_times.batch(slots);
                own.min(self.shared_batch)
            }
        }
    }

    fn slots_for(&self, kind: KindIndex) -> usize {
        match self.kinds.route(kind).execution {
            Execution::Transaction => self.settings.concurrency.min(TRANSACTION_SLOTS),
            Execution::Thread | Execution::Task => self.settings.concurrency,
        }
    }

    pub(super) fn note_run_time(&mut self, kind: KindIndex, ran_for: Duration) {
        if self.settings.batch == BatchSize::Auto {
            self.kind_states[kind].run_times.add(ran_for);
            self.lower_shared_batch_for(kind);
        }
    }

    /// A claim has brought jobs.
    pub(super) fn note_reserved(&mut self) {
        if self.settings.batch == BatchSize::Auto {
            self.shared_batch = usize::MAX;
            for kind in PerKind::from_iter(self.held.waiting_kinds()) {
                self.lower_shared_batch_for(kind);
            }
            self.set_reserve_timer();
        }
    }

    /// A route's own cap does not count here: the slots that it may not use are free for the others.
    fn lower_shared_batch_for(&mut self, kind: KindIndex) {
        if self.kinds.route(kind).batch.is_none() {
            let own = self.kind_states[kind]
                .run_times
                .jobs_for(self.slots_for(kind));
            self.shared_batch = self.shared_batch.min(own);
        }
    }

    fn set_reserve_timer(&mut self) {
        let kinds = self.kept_of_each_kind().into_iter();
        self.reserved_until = kinds
            .filter_map(|(kind, kept)| self.late_at(kind, kept))
            .min();
    }

    /// No job is given back during a round, whose claims would not know of the turns that are owed.
    pub(super) fn give_back_due(&self) -> Option<Instant> {
        self.reserved_until
            .filter(|_| self.round.is_none() && self.held.waiting() > 0)
    }

    /// Leaves to other workers the jobs that have waited too long for a slot.
    pub(super) fn give_back_late_jobs(&mut self, now: Instant) {
        if self.give_back_due().is_none_or(|at| now < at) {
            return;
        }
        let mut lost_turns = Vec::new();
        for (kind, kept) in self.kept_of_each_kind() {
            if self.late_at(kind, kept).is_some_and(|at| at <= now) {
                for priority in Priority::ALL {
                    let mut jobs = self.held.queues[kind].iter().enumerate();
                    let first = jobs.find(|(_, job)| job.attempt.job().priority == priority);
                    if let Some((_, job)) = first.filter(|&(place, _)| place >= kept) {
                        lost_turns.push((job.arrival, kind, priority));
                    }
                }
                self.held.release_waiting_after(kind, kept, now);
                // Or the next claim would reserve as many again.
                self.shared_batch = 1;
                self.kind_states[kind].run_times = RunTimes::default();
            }
        }
        lost_turns.sort_unstable();
        let turn = |(_, kind, priority)| (kind, priority);
        self.fairness
            .owe(lost_turns.into_iter().map(turn).collect());
        self.set_reserve_timer();
    }

    /// The kinds whose waiting jobs can be given back, in the order in which they would start, and
    /// how many jobs of each must stay: one for each slot in all.
    fn kept_of_each_kind(&self) -> PerKind<(KindIndex, usize)> {
        let kinds = self.held.waiting_kinds();
        let mut kinds: PerKind<_> = kinds
            .filter(|&kind| self.kinds.route(kind).batch.is_none())
            .collect();
        kinds.sort_by_key(|&kind| {
            let first = self.held.queues[kind].first()?;
            Some((first.attempt.job().priority, first.arrival))
        });
        let kept = |place| usize::from(place < self.settings.concurrency);
        let kinds = kinds.into_iter().enumerate();
        kinds.map(|(place, kind)| (kind, kept(place))).collect()
    }

    fn late_at(&self, kind: KindIndex, kept: usize) -> Option<Instant> {
        let oldest = self.held.queues[kind].iter().nth(kept)?;
        Some(after(oldest.arrived_at, LONGEST_WAIT))
    }
}
