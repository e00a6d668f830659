//! What follows from a round that committed, failed, or may have done either.

use std::time::{Duration, Instant};

use super::marks::workflow_of;
use crate::policy::claimer::Freed;
use crate::time::after;
use crate::worker::context::Cancellation;
use crate::worker::kinds::KindIndex;
use crate::worker::machine::agenda::AgendaReads;
use crate::worker::machine::arrival::Arrival;
use crate::worker::machine::held::{Batching, Cause, HeldLease, Stage, Unsaved};
use crate::worker::machine::isolation::{Standing, poison_reason};
use crate::worker::machine::notice::Notice;
use crate::worker::machine::phase::{Mode, Phase};
use crate::worker::machine::round::{Claiming, Extension, Progress, Purpose, Round, WorkflowLocks};
use crate::worker::machine::state::Machine;
use crate::worker::machine::supply::Supply;
use crate::worker::machine::verdict::must_run_alone;
use crate::{Error, ErrorKind, Fenced, JobId, Result, Verdict};

/// After this many failed rounds in a row, even an error that reads as the whole store's may come
/// from one part, such as a statement that breaks its connection.
const FAILURES_TO_SUSPECT_A_PART: u32 = 3;

/// The store's time is rounded down to this, so a claim may read one that is almost over.
const CLOCK_TICK: Duration = Duration::from_millis(1);

impl Machine {
    pub(crate) fn on_round_ended(&mut self, result: Result<()>, now: Instant) {
        let Some(mut round) = self.round.take() else {
            return;
        };
        match result {
            Ok(()) => self.round_committed(&mut round, now),
            Err(error) => {
                self.note_store_error(error.clone());
                self.round_failed(&mut round, &error, now);
            }
        }
        if !round.pauses.is_empty() {
            // A poll that began during the round has not seen them.
            self.policies.make_stale(now);
        }
        round.progress = Progress::Announcing;
        self.round = Some(round);
    }

    /// Observers have heard of the round's jobs, so those can now start.
    pub(crate) fn close_round(&mut self, now: Instant) {
        if let Some(claiming) = self.round.take().and_then(|round| round.claiming) {
            self.admit_claimed(claiming, now);
        }
        self.update_kinds(now);
        // A poll that began during the round could not end the run.
        self.poll_if_run_may_end(now);
    }

    fn admit_claimed(&mut self, mut claiming: Claiming, now: Instant) {
        self.isolation = claiming.isolation;
        if let Some((suspect, _)) = self.isolation.awaited() {
            self.notices.push(Notice::Isolating(suspect));
            self.supply.room_gained();
            self.polls.poll_by(now);
        }
        self.held.leases.reserve(claiming.kept.len());
        // An inline run may have a clock that stands still, and must not find a job late for ever.
        let tick_began = if self.mode == Mode::Inline {
            now
        } else {
            (claiming.began.checked_sub(CLOCK_TICK)).unwrap_or(claiming.began)
        };
        for arrival in claiming.kept.drain(..) {
            if claiming.needless.contains(&arrival.job().id) {
                // The follow-up on its release drops it.
                let release = self.unstarted(&arrival, Verdict::Release);
                self.held.outcomes.push(release, now);
            } else {
                self.admit(arrival, tick_began, claiming.valid_until, now);
            }
        }
        if claiming.taken > 0 {
            self.note_reserved();
        }
        self.hurry_batches_for_rates();
        if !self.held.outcomes.has_pending() {
            self.held.forget_freed_keys();
            for kind in self.policies.sharing_slots_with(&claiming.saturated) {
                self.held.queues[kind].hurry_all();
            }
        }
    }

    /// `began` is no later than the moment at which the store's clock turned to the claim's time.
    fn admit(&mut self, arrival: Arrival, began: Instant, valid_until: Instant, now: Instant) {
        let (kind, job) = (arrival.kind, arrival.job());
        self.kind_states[kind].seen_at = Some(now);
        let standing = Standing::of(job, self.settings.max_lapses);
        let is_stalled = self.kind_states[kind].availability.is_stalled();
        let life = job
            .expires_at()
            .map(|time| time.since(arrival.attempt.claimed_at()));
        let start_by = life.map(|life| after(began, life));
        let has_expired = start_by.is_some_and(|by| by <= now);
        let policy = self.kinds.route(kind).policy;
        if job.headers.has_marks() {
            self.agenda = AgendaReads::EveryPoll;
        }
        let verdict = if standing == Standing::Poison {
            let (id, lapses) = (job.id, job.lapses);
            self.notices.push(Notice::Poisoned { job: id, lapses });
            policy.fatal(job, poison_reason(job))
        } else if self.phase != Phase::Running || is_stalled || has_expired {
            Verdict::Release
        } else {
            let batching = if self.needs_own_call(&arrival) {
                Batching::Alone
            } else if self.policies.of(kind).has_rate {
                Batching::Prompt
            } else {
                Batching::Patient
            };
            return self
                .held
                .admit(arrival, batching, valid_until, start_by, now);
        };
        let mut unsaved = self.unstarted(&arrival, verdict);
        if standing == Standing::Poison {
            unsaved.note = self.note(kind, &arrival.attempt, None).map(Box::new);
        } else if !has_expired {
            unsaved.freed = Some(Box::new(Freed::given_back(arrival.job())));
        }
        self.held.outcomes.push(unsaved, now);
    }

    /// The outcome of a claimed job that gets no run.
    fn unstarted(&self, arrival: &Arrival, verdict: Verdict) -> Unsaved {
        let lease = HeldLease::new(arrival.job(), arrival.token);
        let policy = &self.kinds.route(arrival.kind).policy;
        let mut unsaved = Unsaved::new(lease, arrival.kind, verdict).of(&arrival.attempt, policy);
        // Even a release can end it: its follow-up drops a job that is needless or has expired.
        if self.policies.of(arrival.kind).goes_by_group {
            unsaved.freed = Freed::left(arrival.job()).map(Box::new);
        }
        unsaved
    }

    pub(super) fn needs_own_call(&self, arrival: &Arrival) -> bool {
        Standing::of(arrival.job(), self.settings.max_lapses) == Standing::Suspect
            || must_run_alone(&arrival.attempt, &self.kinds.route(arrival.kind).policy)
    }

    fn round_committed(&mut self, round: &mut Round, now: Instant) {
        self.round_backoff.succeed();
        if round.purpose == Purpose::Regular && round.postponed == 0 {
            self.workflow_locks = WorkflowLocks::Awaited;
        }
        if round.purpose == Purpose::RetryOutcomes {
            self.held.outcomes.stuck_backoff.succeed();
            self.supply.room_gained();
        }
        for pause in &round.pauses {
            self.release_paused(pause, now);
        }
        let mut freed = Vec::new();
        for (unsaved, result) in round.take_settled() {
            let (job, kind) = (unsaved.lease.job, unsaved.kind);
            freed.extend(unsaved.freed.map(|freed| *freed));
            let saved = match result {
                Fenced::Applied => Some(unsaved.verdict),
                Fenced::LeaseLost => unsaved.maybe_saved,
            };
            match saved {
                Some(verdict) => self.note_saved(&unsaved.lease, kind, verdict, unsaved.ran_for),
                None => self.note_lost(job, kind),
            }
        }
        self.note_freed(freed, now);
        if let Some(extension) = round.extension.take() {
            self.leases_extended(extension);
        }
        if self.held.is_empty() {
            self.renewal.reset();
        }
        if let Some(claiming) = &mut round.claiming {
            self.claim_committed(claiming, now);
        }
    }

    fn leases_extended(&mut self, extension: Extension) {
        if extension.leases.is_empty() {
            // A handler that has lost its lease may run on for long, with nothing to extend.
            return self.renewal.reset();
        }
        self.renewal.leases_extended(extension.began);
        let valid_until = self.renewal.lease_end(extension.began);
        let lost_before = self.report.lost;
        for (lease, result) in extension.leases.into_iter().zip(extension.results) {
            // A job that has ended since learns of a lost lease when its outcome is settled.
            let Some(entry) = self.held.leases.get_mut(lease.job) else {
                continue;
            };
            if !entry.lease.leases().any(|own| own == lease) || entry.stage == Stage::InTransaction
            {
                continue;
            }
            if result == Fenced::Applied {
                entry.valid_until = valid_until;
                continue;
            }
            entry.lease.drop_token(lease.token);
            if !entry.lease.is_lost() {
                continue;
            }
            let kind = entry.kind;
            if entry.stage == Stage::Waiting {
                self.held.leases.remove(lease.job);
            } else {
                entry.stage = Stage::Cancelled;
                let cancel = Notice::Cancel(entry.attempt.clone(), Cancellation::LeaseLost);
                self.notices.push(cancel);
            }
            self.note_lost(lease.job, kind);
        }
        if self.report.lost > lost_before {
            self.held.prune_queues();
            self.supply.room_gained();
        }
    }

    fn claim_committed(&mut self, claiming: &mut Claiming, now: Instant) {
        self.claim_backoff.succeed();
        self.fairness.clone_from(&claiming.plan.fairness);
        if claiming.taken > 0 {
            self.renewal.leases_taken(claiming.began);
            claiming.valid_until = self.renewal.lease_end(claiming.began);
        }

        if claiming.taken == 0 && self.supply == Supply::Seen {
            self.polls.claim_missed(now);
            if self.polls.should_report_misses() {
                self.notices.push(Notice::JobsLocked);
            }
            self.supply.claim_came_short();
        } else if claiming.plan.is_full() || !claiming.given_back.is_empty() {
            self.polls.claim_ended();
            self.supply.claim_was_full();
        } else {
            self.polls.claim_ended();
            self.polls.poll_by(now);
            self.supply.claim_came_short();
        }

        self.hold_spent_kinds(claiming, now);
        let given_back = claiming.given_back.iter();
        self.note_freed(
            given_back.map(|it| Freed::given_back(it.job())).collect(),
            now,
        );
        for arrival in std::mem::take(&mut claiming.given_back) {
            self.note_claimed(&arrival);
            let lease = HeldLease::new(arrival.job(), arrival.token);
            self.note_saved(&lease, arrival.kind, Verdict::Release, None);
        }
        for arrival in &claiming.kept {
            self.note_claimed(arrival);
        }
    }

    fn round_failed(&mut self, round: &mut Round, error: &Error, now: Instant) {
        use ErrorKind::{CommitUnknown, Conflict, Full, Other, TimedOut};

        let has_begun = round.progress != Progress::WaitingForLock;
        let is_of_a_part = has_begun && matches!(error.kind(), Full | TimedOut | Conflict | Other);
        if !is_of_a_part {
            self.round_backoff.fail(now, &mut self.random);
        }
        // The next round finds out which outcomes are at fault, without waiting.
        let starts_probing = (round.progress, error.kind()) == (Progress::Counting, TimedOut)
            && round.saving.iter().any(|it| workflow_of(it).is_some())
            && self.workflow_locks == WorkflowLocks::Awaited;
        if starts_probing {
            self.workflow_locks = WorkflowLocks::Probed;
            self.notices.push(Notice::WorkflowLocked);
        }
        let blames_parts = (is_of_a_part && !starts_probing)
            || (has_begun && self.round_backoff.failures() >= FAILURES_TO_SUSPECT_A_PART);
        // A failed statement names its part. A failed wake-up or commit may be the fault of any.
        let is_blamed =
            |part| blames_parts && (round.progress == part || round.progress >= Progress::Waking);

        if round.progress == Progress::Listing {
            self.narrowing.failed(round.began, now);
        }
        let (extends, claims) = (round.extension.is_some(), round.claiming.is_some());
        if extends && (is_blamed(Progress::Extending) || is_blamed(Progress::Tracking)) {
            self.renewal.backoff.fail(now, &mut self.random);
        }
        let claim_parts = [
            Progress::Claiming,
            Progress::FindingNeedless,
            Progress::GivingBack,
            Progress::Refunding,
            Progress::Counting,
        ];
        if claims && claim_parts.into_iter().any(is_blamed) {
            self.claim_backoff.fail(now, &mut self.random);
            self.was_too_full_to_claim = round.saving.is_empty() && error.kind() == Full;
        }
        let outcome_parts = [
            Progress::Probing,
            Progress::Checking,
            Progress::Settling,
            Progress::Recording,
            Progress::FollowingUp,
            Progress::Pausing,
            Progress::Counting,
        ];
        let cause = match outcome_parts.into_iter().any(is_blamed) {
            true if extends || claims => Cause::Shared,
            true => Cause::Itself(error.kind()),
            false => Cause::Elsewhere,
        };

        let may_have_committed =
            error.kind() == CommitUnknown && round.progress == Progress::Committing;
        let mut group = Vec::new();
        for (mut unsaved, result) in round.take_settled() {
            if may_have_committed && result == Fenced::Applied {
                unsaved.maybe_saved = Some(unsaved.verdict.clone());
            }
            group.push(unsaved);
        }
        let outcomes = &mut self.held.outcomes;
        let is_alone_and_full = group.len() == 1 && cause == Cause::Itself(Full);
        if let Some(unsaved) = group.pop_if(|it| is_alone_and_full && it.note.is_some()) {
            self.notices.push(Notice::NotRecorded(unsaved.lease.job));
            outcomes.retry_without_note(unsaved);
        }
        if let Some(job) = outcomes.take_back(group, cause, now, &mut self.random) {
            self.notices.push(Notice::Stuck(job));
        }

        match &round.claiming {
            // The leases may exist. The jobs start only after an extend has found that they do.
            Some(claiming) if may_have_committed => {
                self.renewal.leases_in_doubt(now);
                for arrival in &claiming.kept {
                    self.note_claimed(arrival);
                }
            }
            _ => round.claiming = None,
        }
    }

    fn note_claimed(&mut self, arrival: &Arrival) {
        if self.settings.has_observers {
            self.notices.push(Notice::Claimed {
                attempt: arrival.attempt.clone(),
                waited: arrival.attempt.claimed_at().since(arrival.job().due),
            });
        }
    }

    pub(super) fn note_saved(
        &mut self,
        lease: &HeldLease,
        kind: KindIndex,
        verdict: Verdict,
        ran_for: Option<Duration>,
    ) {
        self.report.count(&verdict);
        if self.settings.has_observers {
            self.notices.push(Notice::Settled {
                job: lease.job,
                kind: self.kinds.kind(kind).clone(),
                group: lease.group.clone(),
                attempt: lease.attempts.max(1),
                verdict,
                ran_for,
            });
        }
    }

    fn note_lost(&mut self, job: JobId, kind: KindIndex) {
        self.report.lost += 1;
        let kind = self.kinds.kind(kind).clone();
        self.notices.push(Notice::LeaseLost { job, kind });
    }
}
