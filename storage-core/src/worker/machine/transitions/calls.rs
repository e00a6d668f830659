//! From a waiting job to a running handler.
//!
//! A call is dispatched first, and started later: a runtime or the store's lock can keep it waiting
//! for any time. The driver asks again at the last moment, and the attempt's time counts from then.

use std::time::Instant;

use crate::Lease;
use crate::time::after;
use crate::worker::call::{Call, LeaseProof, Start};
use crate::worker::kinds::KindIndex;
use crate::worker::machine::held::{CallState, Stage};
use crate::worker::machine::isolation::Isolation;
use crate::worker::machine::notice::Notice;
use crate::worker::machine::phase::{Mode, Phase};
use crate::worker::machine::state::Machine;
use crate::worker::note::Note;
use crate::worker::settings::Execution;

impl Machine {
    /// Dispatches the call whose jobs came first, if one can go. Whether or not it starts, the
    /// driver must come back with [`on_call_ended`](Self::on_call_ended).
    pub(crate) fn next_call(&mut self, now: Instant) -> Option<Call> {
        self.looked_for_calls_at = Some(now);
        if self.held.waiting() == 0 || self.phase != Phase::Running {
            return None;
        }
        // If the suspect crashes the worker, every unsaved job takes a lapse.
        let is_saving = self.round.is_some() || self.held.outcomes.has_pending();
        if self.isolation == Isolation::Alone && is_saving {
            return None;
        }
        // A job with a rate has its permit for this moment, so it goes first.
        let can_wait = |kind| !self.policies.of(kind).has_rate;
        let in_line = |kind| Some((self.next_in_line(kind, now)?, kind));
        let in_line = |kind| in_line(kind).map(|place| (can_wait(kind), place));
        let (_, (_, kind)) = self.held.waiting_kinds().filter_map(in_line).min()?;

        let (queue, batch) = (&self.held.queues[kind], self.kinds.route(kind).batch);
        let size = batch.map_or(1, |limits| queue.batch_size(limits));
        let mut jobs = queue.iter().take(size).map(|job| job.attempt.id());
        if !jobs.all(|job| self.held.leases.is_valid(job, now)) {
            // Another worker may have the job by now. An extend is overdue, and will tell.
            return None;
        }
        drop(jobs);
        if batch.is_some() {
            self.supply.room_gained();
        }
        self.status.watch_progress(now);
        self.held.dispatch(&self.kinds, kind, size, now)
    }

    /// The arrival of the first job of `kind`, if it can be dispatched now.
    fn next_in_line(&self, kind: KindIndex, now: Instant) -> Option<u64> {
        let queue = &self.held.queues[kind];
        let first = queue.first()?;
        let is_ready = match self.kinds.route(kind).batch {
            None => true,
            Some(_) if self.mode == Mode::Inline && !self.wants_claim() => true,
            // No claim will fill the batch before the suspect has run.
            Some(_) if self.isolation.awaited().is_some() => true,
            Some(limits) => queue.batch_due(limits)? <= now,
        };
        (is_ready && self.free_slots(kind) > 0).then_some(first.arrival)
    }

    /// The driver is about to run the handler of `call`.
    pub(crate) fn on_call_starting(
        &mut self,
        call: &Call,
        proof: LeaseProof,
        now: Instant,
    ) -> Start {
        let (Phase::Running, Some(CallState::Dispatched { at })) =
            (self.phase, self.held.slots.state(call.id))
        else {
            return Start::Refused;
        };
        let mut marked = call.attempts.iter().filter(|it| it.headers().has_marks());
        if marked.any(|attempt| self.held.leases.has_expired(attempt.id(), now)) {
            return Start::Refused;
        }
        let route = &self.settings.routes[call.route];
        let deadline = after(now, route.policy.timeout);
        let mut jobs = call.attempts.iter().map(|attempt| attempt.id());
        let is_valid = jobs.all(|job| self.held.leases.is_valid(job, now));
        match route.execution {
            Execution::Transaction if after(at, route.policy.timeout) <= now => {
                return Start::TooLate;
            }
            _ if is_valid => {}
            // Were it refused, a store whose lock takes longer than a lease would never run it.
            Execution::Transaction => match (self.leases_of(call), proof) {
                (leases, _) if leases.is_empty() => return Start::Refused,
                (leases, LeaseProof::None) => {
                    self.hand_to_transaction(call);
                    return Start::ExtendFirst(leases);
                }
                (_, LeaseProof::Extended) => {}
            },
            Execution::Thread | Execution::Task => return Start::Refused,
        }
        let started = CallState::Started { at: now, deadline };
        self.held.slots.set_state(&self.settings, call.id, started);
        Start::Now { deadline }
    }

    /// A transactional handler has returned with no fault of its own. Returns the leases under
    /// which its transaction may finish the job: none if it is too late.
    pub(crate) fn on_call_committing(&mut self, call: &Call, now: Instant) -> Vec<Lease> {
        let Some(CallState::Started { at, deadline }) = self.held.slots.state(call.id) else {
            return Vec::new();
        };
        let may_finish = matches!(self.phase, Phase::Running | Phase::Draining { .. });
        let leases = self.leases_of(call);
        if !may_finish || deadline <= now || leases.is_empty() {
            return Vec::new();
        }
        let state = CallState::Committing { started_at: at };
        self.held.slots.set_state(&self.settings, call.id, state);
        self.hand_to_transaction(call);
        leases
    }

    /// What the transaction of `call` is to tell the history. After it has found the store full,
    /// the job's next transaction goes without.
    pub(crate) fn note_for_commit(&mut self, call: &Call, now: Instant) -> Option<Note> {
        let attempt = &call.attempts[0];
        let entry = self.held.leases.get(attempt.id())?;
        let run = entry.run(self.held.slots.state(call.id)?, now);
        let note = self.note(call.kind, attempt, run)?;
        if self.store_failures.was_too_full_to_record(attempt.id()) {
            self.notices.push(Notice::NotRecorded(attempt.id()));
            return None;
        }
        self.held.leases.get_mut(attempt.id())?.is_recording = true;
        Some(note)
    }

    /// Whether the end of `call` frees a slot that other workers may be waiting for.
    pub(crate) fn frees_shared_slot(&self, call: &Call) -> bool {
        self.policies.of(call.kind).has_concurrency
    }

    fn hand_to_transaction(&mut self, call: &Call) {
        if let Some(entry) = self.held.leases.get_mut(call.attempts[0].id()) {
            entry.stage = Stage::InTransaction;
        }
    }

    /// The leases on the one job of `call`, unless it was cancelled.
    fn leases_of(&self, call: &Call) -> Vec<Lease> {
        match self.held.leases.get(call.attempts[0].id()) {
            Some(entry) if entry.stage != Stage::Cancelled => entry.lease.leases().collect(),
            _ => Vec::new(),
        }
    }
}
