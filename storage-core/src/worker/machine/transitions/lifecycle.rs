//! The start of a run, its drain and its end.

use std::time::{Duration, Instant};

use crate::time::after;
use crate::worker::call::{Call, Ending};
use crate::worker::context::Cancellation;
use crate::worker::machine::availability::Availability;
use crate::worker::machine::held::Unsaved;
use crate::worker::machine::notice::Notice;
use crate::worker::machine::phase::{Cutoff, Mode, Phase};
use crate::worker::machine::state::{Machine, QueryUnderWay};
use crate::worker::report::Report;
use crate::worker::settings::Execution;
use crate::{Error, ErrorKind, JobId, Result, Verdict};

impl Machine {
    /// A run begins. It does not sit out the pauses of an earlier inline run.
    pub(crate) fn on_run(&mut self, mode: Mode, now: Instant) {
        self.mode = mode;
        self.polls.poll_by(now);
        self.policies.make_stale(now);
        self.discovery.due = self.settings.names().next().map(|_| now);
        self.housekeeping.skip_pauses();
        for backoff in [
            &mut self.round_backoff,
            &mut self.claim_backoff,
            &mut self.renewal.backoff,
            &mut self.held.outcomes.stuck_backoff,
            &mut self.polls.backoff,
        ] {
            backoff.skip_pause();
        }
        for kind in &mut self.kind_states {
            kind.availability = Availability::Open;
        }
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.mode == Mode::Background && self.phase == Phase::Running
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.phase == Phase::Ended
    }

    /// Whether an inline run must return its error.
    pub(crate) fn has_error(&self) -> bool {
        self.error.is_some()
    }

    /// Whether no driver is in a handler or in the store.
    pub(crate) fn is_at_rest(&self) -> bool {
        let slots = &self.held.slots;
        let is_in_store = self.round.is_some() || self.query.is_some() || self.departure.is_some();
        !is_in_store && slots.is_empty() && !slots.has_given_up()
    }

    /// What the run returns. After an error, the counts are kept for the next inline run.
    pub(crate) fn take_result(&mut self) -> Result<Report> {
        match self.error.take() {
            Some(error) => Err(error),
            None => Ok(std::mem::take(&mut self.report)),
        }
    }

    pub(crate) fn on_drain(&mut self, timeout: Duration, now: Instant) {
        self.phase.drain(after(now, timeout), Cutoff::Release);
        self.held.release_all_waiting(now);
    }

    pub(crate) fn on_stop(&mut self, now: Instant) {
        self.phase.drain(now, Cutoff::Leave);
        self.held.release_all_waiting(now);
    }

    /// No thread could be started for `call`. The run drains before it returns `error`, because
    /// jobs that were left to their leases would be blamed for a crash.
    pub(crate) fn on_no_thread(&mut self, call: &Call, error: Error, now: Instant) {
        self.notices.push(Notice::NoThread(error.clone()));
        self.error.get_or_insert(error);
        self.on_drain(self.settings.drain_timeout, now);
        self.on_call_ended(call, call.all(Ending::Interrupted), now);
    }

    /// The async runtime has shut down, and is dropping the worker's tasks.
    #[cfg(feature = "tokio")]
    pub(crate) fn on_runtime_gone(&mut self, now: Instant) {
        if !self.has_ended() {
            let message = "a handler's task was dropped; drain the worker before its runtime ends";
            self.error
                .get_or_insert_with(|| Error::new(ErrorKind::Misuse, message));
            self.on_stop(now);
        }
    }

    pub(super) fn advance_drain(&mut self, now: Instant) {
        if let Phase::Draining { deadline, cutoff } = self.phase
            && deadline <= now
        {
            self.phase = Phase::Stopping { since: now, cutoff };
            for (call, state) in self.held.slots.all() {
                if state.started_at().is_none() {
                    self.held.slots.give_up(call.id);
                    self.give_up(&call, state, now);
                }
            }
            self.stop_handlers();
        }
        if self.is_done_draining(now) {
            self.end_cleanly(now);
        }
    }

    pub(super) fn end_cleanly(&mut self, now: Instant) {
        if !self.has_ended() {
            self.plan_departure(now);
        }
        self.end(None);
    }

    pub(super) fn is_done_draining(&self, now: Instant) -> bool {
        match self.phase {
            Phase::Running | Phase::Ended => false,
            Phase::Draining { .. } => {
                let awaits_query = !matches!(self.query, None | Some(QueryUnderWay::Status));
                self.round.is_none() && !awaits_query && self.held.is_empty()
            }
            Phase::Stopping { .. } => {
                let awaits_route = |(index, execution)| {
                    self.held.slots.taken_by(index) > 0
                        && (execution == Execution::Task || self.phase.awaits_threads(now))
                };
                let routes = self.settings.routes.iter().map(|route| route.execution);
                let is_waiting = routes.enumerate().any(awaits_route)
                    || self.unsaved().any(|job| job.verdict == Verdict::Release)
                    || self.arriving().next().is_some();
                !is_waiting || self.phase.is_out_of_time(now)
            }
        }
    }

    fn unsaved(&self) -> impl Iterator<Item = &Unsaved> {
        let saving = self.round.iter().flat_map(|round| &round.saving);
        saving.chain(self.held.outcomes.iter())
    }

    /// The jobs that a claim under way may leave the worker with.
    fn arriving(&self) -> impl Iterator<Item = JobId> {
        let claiming = self.round.iter().flat_map(|round| &round.claiming);
        let kept = claiming.flat_map(|claiming| &claiming.kept);
        kept.map(|arrival| arrival.attempt.id())
    }

    fn stop_handlers(&mut self) {
        for (call, _) in self.held.slots.all() {
            for attempt in call.attempts.iter() {
                self.report.still_running.push(attempt.id());
                let cancel = Notice::Cancel(attempt.clone(), Cancellation::Stopped);
                self.notices.push(cancel);
            }
        }
    }

    /// Ends the run at once, with an error if it cannot go on. Held jobs are left to their leases.
    pub(crate) fn end(&mut self, error: Option<Error>) {
        match self.phase {
            Phase::Running | Phase::Draining { .. } => self.stop_handlers(),
            Phase::Stopping { .. } => {}
            Phase::Ended => return,
        }
        self.phase = Phase::Ended;
        self.error = self.error.take().or(error);
        let unsaved = self.unsaved().map(|unsaved| unsaved.lease.job);
        self.report.unsaved = unsaved.chain(self.arriving()).collect();
    }

    /// A round or a query failed.
    pub(super) fn note_store_error(&mut self, error: Error) {
        self.notices.push(Notice::StoreError {
            job: None,
            error: error.clone(),
        });
        let may_pass =
            error.is_retryable() || matches!(error.kind(), ErrorKind::Other | ErrorKind::Conflict);
        if self.mode == Mode::Inline {
            self.error.get_or_insert(error);
        } else if !may_pass {
            self.end(Some(error));
        }
    }
}
