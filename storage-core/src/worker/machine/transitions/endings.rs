//! From the end of a call to an outcome for each of its jobs.

use std::time::{Duration, Instant};

use crate::time::after;
use crate::worker::call::{Call, Ending, PerJob};
use crate::worker::context::{Cancellation, Context};
use crate::worker::failure::Failure;
use crate::worker::kinds::KindIndex;
use crate::worker::machine::held::{CallState, Returned, Stage, Unsaved};
use crate::worker::machine::notice::Notice;
use crate::worker::machine::phase::{Cutoff, Mode, Phase};
use crate::worker::machine::state::Machine;
use crate::worker::machine::verdict::{Blame, Judge, is_lost_transaction};
use crate::worker::note::Note;
use crate::worker::settings::Execution;
use crate::{Error, ErrorKind, Timestamp, Verdict};

/// While reserved jobs wait, a success that no other job waits for may stay unsaved this long.
/// Quick handlers would otherwise pay for a commit every few jobs, whatever the batch.
pub(super) const SAVE_DELAY: Duration = Duration::from_millis(2);

/// A job that the store keeps failing spends no attempt. With a shorter backoff than this it would
/// spin, so its kind backs off instead.
const SPINNING_DELAY: Duration = Duration::from_millis(10);

/// From this many failures in a row that count against a kind, it backs off as a whole.
const FAILURES_TO_PAUSE_KIND: u32 = 3;

impl Machine {
    /// The driver is done with `call`, and has an ending for each of its jobs.
    pub(crate) fn on_call_ended(&mut self, call: &Call, endings: PerJob<Ending>, now: Instant) {
        match self.held.slots.end(call.id) {
            Some(Returned::InSlot(state)) => {
                for (attempt, ending) in call.attempts.iter().zip(endings) {
                    self.end_job(call, state, attempt, ending, now);
                }
            }
            Some(Returned::GivenUp(CallState::Dispatched { .. })) => {
                self.kind_states[call.kind]
                    .availability
                    .stalled_call_returned();
            }
            Some(Returned::GivenUp(_)) | None => return,
        }
        self.supply.room_gained();
    }

    /// Deals with the jobs of a call that lost its slot in `state`, and has not returned.
    pub(super) fn give_up(&mut self, call: &Call, state: CallState, now: Instant) {
        self.supply.room_gained();
        if state.started_at().is_none() {
            self.kind_states[call.kind].availability.call_stalled();
            self.held.release_waiting(call.kind, now);
            if self.isolation.awaited().map(|(_, kind)| kind) == Some(call.kind) {
                self.isolation.stop_waiting();
            }
        }
        for attempt in call.attempts.iter() {
            if state.started_at().is_some() {
                self.notices.push(Notice::Abandoned(attempt.id()));
                let cancel = Notice::Cancel(attempt.clone(), Cancellation::TimedOut);
                self.notices.push(cancel);
            }
            self.end_job(call, state, attempt, Ending::Interrupted, now);
        }
    }

    /// Every job that was in a slot leaves it through here.
    fn end_job(
        &mut self,
        call: &Call,
        state: CallState,
        attempt: &Context,
        ending: Ending,
        now: Instant,
    ) {
        let Some(entry) = self.held.leases.remove(attempt.id()) else {
            return;
        };
        let ran_for = state
            .started_at()
            .map(|at| now.saturating_duration_since(at));
        if let Some(ran_for) = ran_for {
            self.note_run_time(call.kind, ran_for);
        }
        let mut maybe_saved = None;
        let ending = match ending {
            Ending::Done => attempt.check_result().into(),
            other => other,
        };
        let pause = match &ending {
            Ending::Failed(failure) | Ending::CallFailed(failure) => {
                if let Some(length) = failure.local_pause() {
                    self.pause_here(call.kind, length, now);
                }
                failure.pause_for(attempt.job())
            }
            _ => None,
        };
        let verdict = match ending {
            Ending::Committed => {
                self.store_failures.forget(attempt.id());
                self.kind_states[call.kind].backoff.succeed();
                let freed = self.job_ended(call.kind, attempt.job(), &Verdict::Done);
                self.note_freed(Vec::from_iter(freed.map(|freed| *freed)), now);
                self.poll_if_run_may_end(now);
                return self.note_saved(&entry.lease, call.kind, Verdict::Done, ran_for);
            }
            _ if entry.lease.is_lost() || self.leaves_to_lease(call.kind, state) => return,
            _ if entry.stage == Stage::Cancelled => Verdict::Release,
            Ending::StoreFailed(error) if !state.has_timed_out(now) => {
                if error.kind() == ErrorKind::CommitUnknown {
                    maybe_saved = Some(Verdict::Done);
                }
                if entry.is_recording && error.kind() == ErrorKind::Full {
                    // It keeps its place, and so runs again at once, with no record.
                    self.store_failures.blame_record(attempt.id());
                    let job = Some(attempt.id());
                    self.notices.push(Notice::StoreError { job, error });
                    Verdict::Release
                } else {
                    self.judge_store_failure(call.kind, state, attempt, error, now)
                }
            }
            ending => self.judge_ending(call, state, attempt, ending, now),
        };

        let key = attempt.job().ordering_key.as_ref();
        if let (Some(key), Some(_)) = (key, self.kinds.route(call.kind).batch) {
            self.held.key_freed(call.kind, key.clone());
        }
        let can_wait = verdict == Verdict::Done && key.is_none() && self.held.waiting() > 0;
        let freed = self.job_ended(call.kind, attempt.job(), &verdict);
        if let Some(pause) = &pause {
            self.release_paused(pause, now);
        }
        // A job that was cancelled and claimed again has not run under its new lease.
        let run = entry
            .run(state, now)
            .filter(|_| entry.stage != Stage::Cancelled);
        let mut unsaved = Unsaved::new(entry.lease, call.kind, verdict)
            .of(attempt, &self.kinds.route(call.kind).policy);
        if run.is_some() || unsaved.verdict != Verdict::Release {
            unsaved.note = self.note(call.kind, attempt, run).map(Box::new);
        }
        (unsaved.pause, unsaved.freed) = (pause, freed);
        (unsaved.ran_for, unsaved.maybe_saved) = (ran_for, maybe_saved);
        let due = if can_wait { now + SAVE_DELAY } else { now };
        self.held.outcomes.push(unsaved, due);
    }

    fn pause_here(&mut self, kind: KindIndex, length: Duration, now: Instant) {
        self.close_kind(kind, after(now, length));
        self.held.release_waiting(kind, now);
    }

    /// What the history is to hear of `attempt`, if its kind has one.
    pub(super) fn note(
        &self,
        kind: KindIndex,
        attempt: &Context,
        run: Option<(Timestamp, Duration)>,
    ) -> Option<Note> {
        Some(Note {
            retention: self.policies.of(kind).retention?,
            attempt: attempt.clone(),
            run,
        })
    }

    /// Whether the run is past saving anything for a call of `kind` that was in `state`.
    fn leaves_to_lease(&self, kind: KindIndex, state: CallState) -> bool {
        match self.phase {
            Phase::Running | Phase::Draining { .. } => false,
            Phase::Stopping { cutoff, .. } => {
                let is_blocking = self.kinds.route(kind).execution != Execution::Task;
                cutoff == Cutoff::Leave && is_blocking && state.started_at().is_some()
            }
            Phase::Ended => true,
        }
    }

    fn judge_ending(
        &mut self,
        call: &Call,
        state: CallState,
        attempt: &Context,
        ending: Ending,
        now: Instant,
    ) -> Verdict {
        let stopped_at = match self.phase {
            Phase::Stopping { since, .. } if since <= now => Some(since),
            _ => None,
        };
        let has_timed_out = state.has_timed_out(stopped_at.unwrap_or(now));
        let of_the_call = match call.attempts.len() {
            1 => Blame::ThisJob,
            _ => Blame::AnyOfTheCall,
        };
        let (failure, blame) = match ending {
            _ if has_timed_out => {
                let timeout = self.kinds.route(call.kind).policy.timeout;
                (Failure::timed_out(timeout), of_the_call)
            }
            _ if stopped_at.is_some() => return Verdict::Release,
            Ending::Done => return Verdict::Done,
            Ending::Failed(failure) => (failure, Blame::ThisJob),
            Ending::CallFailed(failure) => (failure, of_the_call),
            _ => return Verdict::Release,
        };
        self.store_failures.forget(attempt.id());
        self.judge(call.kind, attempt).failure(failure, blame)
    }

    fn judge_store_failure(
        &mut self,
        kind: KindIndex,
        state: CallState,
        attempt: &Context,
        error: Error,
        now: Instant,
    ) -> Verdict {
        self.notices.push(Notice::StoreError {
            job: Some(attempt.id()),
            error: error.clone(),
        });
        let times = self.store_failures.add(attempt.id());
        let backoff = self.kinds.route(kind).policy.backoff;
        let delay = backoff.delay_from(times, &mut self.random);
        let has_started = state.started_at().is_some();
        // A failure after the start may be this job's alone, as with a put that is too large.
        if !has_started || (times > 1 && delay < SPINNING_DELAY) {
            self.back_off_kind(kind, &error, now);
        }

        if has_started && is_lost_transaction(&error, times) {
            self.judge(kind, attempt).lost_transaction(&error)
        } else {
            Verdict::Defer(delay.into())
        }
    }

    pub(super) fn back_off_kind(&mut self, kind: KindIndex, error: &Error, now: Instant) {
        let own = &mut self.kind_states[kind];
        let pause_ends = own.backoff.fail(now, &mut self.random);
        if own.backoff.failures() >= FAILURES_TO_PAUSE_KIND {
            self.close_kind(kind, pause_ends);
            if self.mode == Mode::Inline {
                self.error.get_or_insert_with(|| error.clone());
            }
        }
    }

    pub(super) fn judge<'a>(&'a mut self, kind: KindIndex, attempt: &'a Context) -> Judge<'a> {
        Judge {
            attempt,
            policy: &self.kinds.route(kind).policy,
            random: &mut self.random,
            notices: &mut self.notices,
        }
    }
}
