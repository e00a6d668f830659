//! What the passing of time does, and when a driver must next be awake.

use std::time::Instant;

use super::endings::SAVE_DELAY;
use crate::time::earliest;
use crate::worker::kinds::KindIndex;
use crate::worker::machine::availability::Availability;
use crate::worker::machine::notice::Notice;
use crate::worker::machine::round::Round;
use crate::worker::machine::state::Machine;
use crate::worker::settings::BatchSize;

impl Machine {
    /// Fires the timers that are due, and ends a drain that has nothing left to wait for.
    pub(crate) fn on_time(&mut self, now: Instant) {
        if self.has_ended() {
            return;
        }
        for (call, state) in self.held.slots.give_up_overdue(&self.settings, now) {
            let is_news = !self.kind_states[call.kind].availability.is_stalled();
            if state.started_at().is_none() && is_news {
                self.notices
                    .push(Notice::NeverStarted(self.kinds.kind(call.kind).clone()));
            }
            self.give_up(&call, state, now);
        }
        self.open_kinds(now);
        if self.held.release_expired(now) {
            self.supply.room_gained();
        }
        self.give_back_late_jobs(now);
        self.advance_drain(now);
    }

    /// Claims and starts no job of `kind` before `until`.
    pub(super) fn close_kind(&mut self, kind: KindIndex, until: Instant) {
        let availability = &mut self.kind_states[kind].availability;
        availability.close_until(until);
        self.next_opening = earliest([self.next_opening, availability.opens_at()]);
    }

    fn open_kinds(&mut self, now: Instant) {
        if self.next_opening.take_if(|at| *at <= now).is_none() {
            return;
        }
        for kind in &mut self.kind_states {
            match kind.availability.opens_at() {
                Some(at) if at <= now => {
                    kind.availability = Availability::Open;
                    self.supply.room_gained();
                }
                later => self.next_opening = earliest([self.next_opening, later]),
            }
        }
    }

    /// When to call [`on_time`](Self::on_time) for a drain's deadline to hold. A driver keeps this
    /// on a thread that no store call can block.
    pub(crate) fn drain_timer(&self, now: Instant) -> Option<Instant> {
        if self.is_done_draining(now) {
            return Some(now);
        }
        self.phase.timer(now)
    }

    /// When there is next something to do, if no event comes first.
    pub(crate) fn next_wake(&self, now: Instant) -> Option<Instant> {
        if self.has_ended() {
            return Some(now);
        }
        let mut wake = earliest([
            self.drain_timer(now),
            self.round_due(now),
            self.query_due(now),
            self.status_due(),
            self.held.slots.overdue_at(),
            self.held.next_expiry(),
            self.give_back_due(),
            self.next_opening,
        ]);
        // The first job of this round's claim will set a timer to save its outcome. To be awake
        // by then is cheaper than to be woken for it, round after round.
        let is_quick = |round: &Round| now < round.began + SAVE_DELAY;
        if self.round.as_deref().is_some_and(is_quick) && self.settings.batch != BatchSize::Fixed(1)
        {
            wake = earliest([wake, Some(now + SAVE_DELAY)]);
        }
        for kind in self.held.waiting_kinds() {
            let (queue, batch) = (&self.held.queues[kind], self.kinds.route(kind).batch);
            let batch_due = batch.and_then(|limits| queue.batch_due(limits));
            // A batch that was due and did not go waits for something that has its own event.
            let batch_due = batch_due.filter(|&due| Some(due) > self.looked_for_calls_at);
            wake = earliest([wake, batch_due]);
        }
        wake
    }
}
