//! Which faults have struck. One that is injected and meets no work proves nothing.

mod marks;

use std::collections::BTreeMap;
use std::fmt;

use storage_core::worker::Cancellation;
use storage_core::{AttemptVerdict, ErrorKind, JobOutcome, PauseScope, Verdict};

use super::ledger::{Ledger, Process, Sharers};
use crate::plan::{Action, DELIVERY, JobNo, Style, TICK, ms};
use crate::trace::{Change, Entry, Event, History, Role, Said, WriteEnd};

/// From this many due jobs a claim does not read them all.
const LARGE_GROUP: usize = 64;

/// Declares [`Reached`], and the list of its variants.
macro_rules! reached {
    ($($variant:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum Reached { $($variant,)* }

        const ALL: &[Reached] = &[$(Reached::$variant,)*];
    };
}

reached! {
    SlowCommit,
    FailedCommit,
    UnknownCommitThatHeld,
    UnknownCommitThatDidNot,
    FailedRead,
    FullStore,
    LockWaitPastLease,
    FreezePastLease,
    RuntimeStalledPastTimeout,
    CrashWithJobs,
    CrashInHandler,
    DrainWithJobs,
    DrainThatCutsOff,
    ClockForwardWithJobs,
    ClockBackWithJobs,
    HandlerPastGrace,
    HandlerPanic,
    HandlerPut,
    HandlerMeetsStoreError,
    HandlerLosesTransaction,
    HandlerToldOfLostLease,
    BlockingCall,
    AsyncCall,
    TransactionalCall,
    BlockingBatch,
    AsyncBatch,
    BatchFailsAsAWhole,
    OwnLapsedLeaseClaimed,
    SuspectRuns,
    PoisonJobDies,
    Delivery,
    Tick,
    LastSlotTaken,
    LastSlotOfGroupTaken,
    SlotsSharedByKinds,
    SlotsSharedByWorkers,
    ClaimUnderRate,
    ClaimUnderGroupRate,
    BatchUnderRate,
    FairClaim,
    ClaimBesideLargeGroup,
    LapsedLeaseEnded,
    LapsedLeaseOfFrozenWorkerEnded,
    LapsedLeaseExtendedUnderCap,
    SuspectUnderLimit,
    HandlerPausesName,
    HandlerPausesGroup,
    PolicyChangesWithJobs,
    NewPolicyFollowed,
    PolicyStaysLocked,
    LapseRecorded,
    LapsePutDownToItsWorker,
    CancelRecorded,
    EndNotRecordedOnFullStore,
    WorkerCannotListItself,
    AdditionInUnknownCommit,
    CrashWithUnsavedAdditions,
    WorkflowDone,
    WorkflowStuck,
    WorkflowCancelled,
    WorkflowPruned,
    MemberInBatch,
    MemberInTransaction,
    StepRunsAfterFailure,
    AdditionWaits,
    AdditionInRound,
    AdditionInTransaction,
    SuccessorPut,
    HousekeepingLetsGo,
    OperatorLetsGo,
    MemberJoinsItsKey,
    MemberUnderCap,
    AdditionRefused,
    WaitingMemberDropped,
    RetryOfMemberDropped,
    MemberCancelled,
    MemberReplayed,
    MemberPurged,
    MemberExpires,
    UnhandledJobExpires,
    RetryExpires,
    ClaimedJobExpires,
    ExpiredJobDropped,
    RequeuedJobSuperseded,
    SupersededByPut,
    PutKeepsJob,
    PutRewritesJob,
    LeaseEndedByOperator,
    Rescheduled,
    StoppedJobHoldsItsKey,
    StoppedJobRun,
    WaitingMemberRun,
}

#[derive(Default)]
pub(crate) struct Coverage {
    /// How often each was reached.
    times: BTreeMap<Reached, u64>,
    /// Whether the transaction that is being committed has added a job to a workflow.
    commit_has_added: bool,
}

impl Coverage {
    pub(crate) fn merge(&mut self, other: Self) {
        for (reached, times) in other.times {
            *self.times.entry(reached).or_default() += times;
        }
    }

    pub(crate) fn missed(&self) -> Vec<Reached> {
        let missed = ALL
            .iter()
            .filter(|reached| !self.times.contains_key(reached));
        missed.copied().collect()
    }

    fn count_if(&mut self, holds: bool, reached: Reached) {
        if holds {
            *self.times.entry(reached).or_default() += 1;
        }
    }

    pub(super) fn note(&mut self, ledger: &Ledger<'_>, entry: &Entry) {
        if let Event::Fault(Action::StepClock(millis)) = entry.event {
            let has_jobs = ledger.jobs.values().any(|job| job.lease.is_some());
            self.count_if(has_jobs && millis > 0, Reached::ClockForwardWithJobs);
            self.count_if(has_jobs && millis < 0, Reached::ClockBackWithJobs);
        }
        if let Event::Changed {
            change: Change::Policy(_),
            ..
        } = entry.event
        {
            let has_jobs = ledger.jobs.values().any(|job| job.lease.is_some());
            self.count_if(has_jobs, Reached::PolicyChangesWithJobs);
        }
        self.note_marks(ledger, entry);
        if let Some(process) = ledger.process(entry) {
            self.note_limits(ledger, entry, process);
            self.note_process(ledger, entry, process);
            self.note_store(ledger, entry, process);
            self.note_handler(ledger, entry, process);
        }
    }

    pub(super) fn note_history(&mut self, history: &History, has_lost_an_end: bool) {
        self.count_if(has_lost_an_end, Reached::EndNotRecordedOnFullStore);
        for (_, record) in &history.records {
            let is_cancelled = record.outcome() == Some(JobOutcome::Cancelled);
            self.count_if(is_cancelled, Reached::CancelRecorded);
            for attempt in &record.attempt_log.attempts {
                if attempt.verdict == AttemptVerdict::Lapse {
                    self.count_if(true, Reached::LapseRecorded);
                    self.count_if(attempt.worker.is_some(), Reached::LapsePutDownToItsWorker);
                }
            }
        }
    }

    fn note_process(&mut self, ledger: &Ledger<'_>, entry: &Entry, process: &Process<'_>) {
        let has_jobs = || ledger.held_by(process.number).next().is_some();
        match &entry.event {
            Event::Fault(Action::Freeze(_, lasts)) => {
                self.count_if(
                    *lasts > process.plan.lease && has_jobs(),
                    Reached::FreezePastLease,
                );
            }
            Event::Fault(Action::StallRuntime(_, lasts)) => {
                let held = ledger.held_by(process.number);
                let mut routes = held.filter_map(|(_, job)| process.plan.route(job.kind.as_str()));
                let is_hit = routes.any(|own| own.style == Style::Async && own.timeout < *lasts);
                self.count_if(is_hit, Reached::RuntimeStalledPastTimeout);
            }
            Event::Fault(Action::Drain(..)) => self.count_if(has_jobs(), Reached::DrainWithJobs),
            Event::Crashed(None) => self.count_if(has_jobs(), Reached::CrashWithJobs),
            Event::Crashed(Some(_)) => self.count_if(true, Reached::CrashInHandler),
            Event::Exited(exit) => {
                self.count_if(!exit.still_running.is_empty(), Reached::DrainThatCutsOff);
            }
            _ => {}
        }
    }

    fn note_store(&mut self, ledger: &Ledger<'_>, entry: &Entry, process: &Process<'_>) {
        match &entry.event {
            Event::ReadFailed => self.count_if(true, Reached::FailedRead),
            Event::Wrote(Role::Status, end) => {
                self.count_if(end.is_store_error(), Reached::WorkerCannotListItself);
            }
            Event::Wrote(Role::Round, end) => match end {
                WriteEnd::CommittedUnheard => self.count_if(true, Reached::UnknownCommitThatHeld),
                WriteEnd::Failed(ErrorKind::CommitUnknown) => {
                    self.count_if(true, Reached::UnknownCommitThatDidNot);
                }
                WriteEnd::Failed(_) => self.count_if(true, Reached::FailedCommit),
                WriteEnd::TooLarge => self.count_if(true, Reached::FullStore),
                WriteEnd::Committed | WriteEnd::RolledBack => {}
            },
            Event::Changed {
                role,
                made_at,
                change,
            } => {
                let is_slow = entry.at - *made_at > ms(50) && process.frozen_until < *made_at;
                self.count_if(is_slow && *role == Role::Round, Reached::SlowCommit);
                let mut asked = process.waiting.iter().filter(|(own, _)| own == role);
                let is_late = asked.any(|&(_, at)| *made_at - at > process.plan.lease);
                self.count_if(
                    is_late && process.frozen_until.is_zero(),
                    Reached::LockWaitPastLease,
                );
                self.note_change(ledger, process, *role, change);
            }
            _ => {}
        }
    }

    fn note_change(
        &mut self,
        ledger: &Ledger<'_>,
        process: &Process<'_>,
        role: Role,
        change: &Change,
    ) {
        match change {
            Change::Put(..) => self.count_if(matches!(role, Role::Handler(_)), Reached::HandlerPut),
            Change::Claimed { job, .. } => {
                let is_own = ledger.jobs[job].is_held_by(process.number) && process.runs(*job);
                self.count_if(is_own, Reached::OwnLapsedLeaseClaimed);
            }
            Change::Settled(_, Verdict::Dead(reason), _) => {
                self.count_if(reason.as_str().contains("poison"), Reached::PoisonJobDies);
            }
            Change::Settled(_, Verdict::Retry(_, error), _) => {
                let is_lost = error.as_str().contains("transaction was lost");
                self.count_if(is_lost, Reached::HandlerLosesTransaction);
            }
            _ => {}
        }
    }

    fn note_limits(&mut self, ledger: &Ledger<'_>, entry: &Entry, process: &Process<'_>) {
        let change = match &entry.event {
            Event::Changed { change, .. } => change,
            Event::LockRefused => return self.count_if(true, Reached::PolicyStaysLocked),
            Event::Started(start) if start.jobs.len() > 1 => {
                let job = ledger.jobs.get(&start.jobs[0].0);
                let has_rate = job.is_some_and(|job| ledger.rules.rates(job).count() > 0);
                return self.count_if(has_rate, Reached::BatchUnderRate);
            }
            _ => return,
        };
        match change {
            Change::Claimed { job, .. } => self.note_limited_claim(ledger, entry, process, *job),
            Change::Lapsed(job) => {
                let holder = &ledger.processes[ledger.jobs[job].lease.unwrap().holder];
                let is_frozen = holder.is_alive && holder.frozen_until > entry.at;
                self.count_if(true, Reached::LapsedLeaseEnded);
                self.count_if(is_frozen, Reached::LapsedLeaseOfFrozenWorkerEnded);
            }
            Change::Extended(job, end) => {
                let job = &ledger.jobs[job];
                let had_lapsed = end.since(job.lease.unwrap().end) >= process.plan.lease;
                self.count_if(
                    had_lapsed && ledger.rules.caps(job).count() > 0,
                    Reached::LapsedLeaseExtendedUnderCap,
                );
            }
            Change::Pauses(pauses) if pauses.len() == 1 => {
                let is_of_name = pauses[0].scope == PauseScope::Name;
                self.count_if(is_of_name, Reached::HandlerPausesName);
                self.count_if(!is_of_name, Reached::HandlerPausesGroup);
            }
            _ => {}
        }
    }

    fn note_limited_claim(
        &mut self,
        ledger: &Ledger<'_>,
        entry: &Entry,
        process: &Process<'_>,
        number: JobNo,
    ) {
        let (job, rules) = (&ledger.jobs[&number], &ledger.rules);
        let is_limited = rules.caps(job).count() + rules.rates(job).count() > 0;
        if !process.must_follow(rules.changed_at, entry.at) {
            return;
        }
        self.count_if(is_limited && job.is_suspect(), Reached::SuspectUnderLimit);
        self.count_if(
            is_limited && rules.changed_at.is_some(),
            Reached::NewPolicyFollowed,
        );
        for (sharers, cap) in rules.caps(job) {
            let others = Vec::from_iter(ledger.in_slots(&sharers, entry.store_time));
            if others.len() + 1 == cap as usize {
                let is_of_group = matches!(sharers, Sharers::Group(..));
                self.count_if(!is_of_group, Reached::LastSlotTaken);
                self.count_if(is_of_group, Reached::LastSlotOfGroupTaken);
                let has_other_kind = others.iter().any(|(_, it)| it.kind != job.kind);
                self.count_if(has_other_kind, Reached::SlotsSharedByKinds);
                let has_other_holder = others.iter().any(|(_, it)| !it.is_held_by(process.number));
                self.count_if(has_other_holder, Reached::SlotsSharedByWorkers);
            }
        }
        for (sharers, _) in rules.rates(job) {
            let is_of_group = matches!(sharers, Sharers::Group(..));
            self.count_if(!is_of_group, Reached::ClaimUnderRate);
            self.count_if(is_of_group, Reached::ClaimUnderGroupRate);
        }
        if rules.is_fair(&job.kind) {
            let others = ledger.jobs.values();
            let others = others.filter(|it| it.kind == job.kind && it.group != job.group);
            self.count_if(true, Reached::FairClaim);
            self.count_if(others.count() > LARGE_GROUP, Reached::ClaimBesideLargeGroup);
        }
    }

    fn note_handler(&mut self, ledger: &Ledger<'_>, entry: &Entry, process: &Process<'_>) {
        match &entry.event {
            Event::Started(start) => {
                let style = process.plan.route(start.kind).unwrap().style;
                let call = match (style, start.jobs.len()) {
                    (Style::Blocking, 1) => Reached::BlockingCall,
                    (Style::Async, 1) => Reached::AsyncCall,
                    (Style::Blocking, _) => Reached::BlockingBatch,
                    (Style::Async, _) => Reached::AsyncBatch,
                    (Style::Transactional, _) => Reached::TransactionalCall,
                };
                self.count_if(true, call);
                self.count_if(start.kind == DELIVERY, Reached::Delivery);
                self.count_if(start.kind == TICK, Reached::Tick);
                let job = ledger.jobs.get(&start.jobs[0].0);
                self.count_if(
                    job.is_some_and(|job| job.is_suspect()),
                    Reached::SuspectRuns,
                );
            }
            Event::Returned(call, said) => {
                let is_late = process.may_abandon(&process.calls[call], entry.at);
                self.count_if(
                    is_late && said[0] != Said::Nothing,
                    Reached::HandlerPastGrace,
                );
                self.count_if(said[0] == Said::Panicked, Reached::HandlerPanic);
                self.count_if(said[0] == Said::StoreError, Reached::HandlerMeetsStoreError);
                let is_of_batch = said[0] == Said::CallFailed && said.len() > 1;
                self.count_if(is_of_batch, Reached::BatchFailsAsAWhole);
            }
            Event::CallEnded(_, told) => {
                let is_lost = told.contains(&Some(Cancellation::LeaseLost));
                self.count_if(is_lost, Reached::HandlerToldOfLostLease);
            }
            _ => {}
        }
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut counts = self.times.iter();
        counts.try_for_each(|(reached, times)| writeln!(f, "{times:>10}  {reached:?}"))
    }
}
