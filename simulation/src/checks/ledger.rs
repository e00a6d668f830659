//! What a trace says of each job and each process, up to some entry.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use storage_core::{ErrorKind, Key, Name, Priority, Timestamp, Verdict};

use crate::plan::{Action, DELIVERY, JobNo, Plan, StoreFault, TICK, WorkerPlan, ms};
use crate::trace::{
    CallNo, Change, Entry, Event, Observation, ProcessNo, Role, Said, Start, WriteEnd,
};

/// From this many lapses a job is under suspicion.
const SUSPECT_LAPSES: u32 = 2;

pub(super) struct Ledger<'a> {
    plan: &'a Plan,
    /// The time of the last entry.
    pub(super) at: Duration,
    /// The jobs that are committed and have not ended.
    pub(super) jobs: BTreeMap<JobNo, Job>,
    pub(super) processes: Vec<Process<'a>>,
    paused: BTreeSet<Name>,
    pub(super) clock_stepped_forward_at: Option<Duration>,
    /// When a job was last put, started or ended.
    pub(super) progress_at: Duration,
    /// The targets of published events, less the deliveries that were put.
    pub(super) deliveries_owed: i64,
    pub(super) ticks: BTreeSet<Timestamp>,
    /// When each job that was cancelled was.
    pub(super) cancelled_at: BTreeMap<JobNo, Duration>,
}

pub(super) struct Job {
    pub(super) kind: Name,
    pub(super) priority: Priority,
    pub(super) key: Option<Key>,
    pub(super) due: Timestamp,
    pub(super) lease: Option<Lease>,
    pub(super) lapses: u32,
    /// Whether its last failure was a lost transaction.
    pub(super) has_lost_transaction: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Lease {
    pub(super) holder: ProcessNo,
    pub(super) claimed_at: Duration,
    pub(super) renewed_at: Duration,
    pub(super) end: Timestamp,
}

pub(super) struct Process<'a> {
    pub(super) number: ProcessNo,
    pub(super) plan: &'a WorkerPlan,
    pub(super) is_alive: bool,
    pub(super) drain: Option<Drain>,
    pub(super) frozen_until: Duration,
    /// When something last kept it from working as it would: a freeze, a step of the clock, or a
    /// store that failed or was slow. That excuses delays, and nothing else.
    disturbed_until: Option<Duration>,
    /// Who waits for the store, and since when.
    pub(super) waiting: Vec<(Role, Duration)>,
    /// Those that have started, until the worker hears of their end.
    pub(super) calls: BTreeMap<CallNo, Call>,
    /// How its runs ended, until that is saved.
    pub(super) outcomes: Vec<Outcome>,
    /// When it last took or extended each lease, unless it has since given it up or heard of its
    /// loss. Another process may have taken the job meanwhile.
    pub(super) renewed_at: BTreeMap<JobNo, Duration>,
    /// Claims that its observer heard of, less their ends.
    pub(super) observed_open: i64,
    /// Wake-ups and calls to the store since [`Ledger::progress_at`].
    pub(super) idle_turns: u32,
}

#[derive(Clone, Copy)]
pub(super) struct Drain {
    pub(super) began: Duration,
    pub(super) deadline: Duration,
}

pub(super) struct Call {
    pub(super) start: Start,
    pub(super) started_at: Duration,
    /// When it returned, and what it said.
    pub(super) returned: Option<(Duration, Vec<Said>)>,
    /// How its transaction ended, if it has one.
    pub(super) write_end: Option<WriteEnd>,
}

/// How one job's run ended.
#[derive(Clone, Copy, Debug)]
pub(super) struct Outcome {
    pub(super) job: JobNo,
    pub(super) attempt: u32,
    pub(super) ran_alone: bool,
    pub(super) result: RunResult,
    /// Whether it was reached under a lease that the process has held ever since.
    pub(super) is_binding: bool,
    /// The rounds that have passed it over, until one fails for a reason other than room.
    pub(super) rounds_waited: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RunResult {
    Said(Said),
    TimedOut,
    /// The store failed its transaction in this way.
    StoreFailed(ErrorKind),
    /// It was told to stop, or its lease was gone.
    CutOff,
}

impl Job {
    pub(super) fn is_suspect(&self) -> bool {
        self.lapses >= SUSPECT_LAPSES
    }

    pub(super) fn is_held_by(&self, process: ProcessNo) -> bool {
        self.lease.is_some_and(|lease| lease.holder == process)
    }
}

impl Call {
    pub(super) fn deadline(&self) -> Duration {
        self.start.deadline
    }

    pub(super) fn has(&self, job: JobNo) -> bool {
        self.start.jobs.iter().any(|&(own, _)| own == job)
    }

    pub(super) fn outcome(&self, position: usize, result: RunResult) -> Outcome {
        let (job, attempt) = self.start.jobs[position];
        Outcome {
            job,
            attempt,
            ran_alone: self.start.jobs.len() == 1,
            result,
            is_binding: false,
            rounds_waited: Some(0),
        }
    }
}

impl Process<'_> {
    /// A wait for the store that is this long counts as a disturbance.
    fn long_wait(&self) -> Duration {
        (self.plan.lease / 6).min(ms(40))
    }

    pub(super) fn was_disturbed(&self, since: Duration, now: Duration) -> bool {
        let is_long = |&(_, asked_at): &(Role, Duration)| now - asked_at > self.long_wait();
        self.disturbed_until.is_some_and(|until| until >= since) || self.waiting.iter().any(is_long)
    }

    /// Whether it takes jobs, and nothing has ever got in its way.
    pub(super) fn is_at_ease(&self, now: Duration) -> bool {
        self.is_alive && self.drain.is_none() && !self.was_disturbed(Duration::ZERO, now)
    }

    /// Whether `call` is so late that it may have lost its slot.
    pub(super) fn may_abandon(&self, call: &Call, now: Duration) -> bool {
        now >= call.deadline() + self.plan.grace
    }

    pub(super) fn runs(&self, job: JobNo) -> bool {
        self.calls.values().any(|call| call.has(job))
    }

    fn disturb_until(&mut self, time: Duration) {
        self.disturbed_until = self.disturbed_until.max(Some(time));
    }
}

impl<'a> Ledger<'a> {
    pub(super) fn new(plan: &'a Plan) -> Self {
        Self {
            plan,
            at: Duration::ZERO,
            jobs: BTreeMap::new(),
            processes: Vec::new(),
            paused: BTreeSet::new(),
            clock_stepped_forward_at: None,
            progress_at: Duration::ZERO,
            deliveries_owed: 0,
            ticks: BTreeSet::new(),
            cancelled_at: BTreeMap::new(),
        }
    }

    /// The process that `entry` is about, unless that is only now being launched.
    pub(super) fn process(&self, entry: &Entry) -> Option<&Process<'a>> {
        self.processes.get(entry.process?)
    }

    pub(super) fn held_by(&self, process: ProcessNo) -> impl Iterator<Item = (JobNo, &Job)> {
        let jobs = self.jobs.iter().map(|(&number, job)| (number, job));
        jobs.filter(move |(_, job)| job.is_held_by(process))
    }

    /// The jobs of the ordering key of `job`, in order.
    pub(super) fn with_key_of(&self, job: &Job) -> impl Iterator<Item = JobNo> {
        let shares_key = move |other: &Job| job.key.is_some() && other.key == job.key;
        let jobs = self.jobs.iter().filter(move |(_, other)| shares_key(other));
        jobs.map(|(&number, _)| number)
    }

    /// The jobs that a claim could take when the store's clock reads `time`.
    pub(super) fn available(&self, time: Timestamp) -> impl Iterator<Item = (JobNo, &Job)> {
        let mut keys = BTreeSet::new();
        let jobs = self.jobs.iter().map(|(&number, job)| (number, job));
        jobs.filter(move |&(_, job)| {
            let is_first_of_key = job.key.as_ref().is_none_or(|key| keys.insert(key));
            let is_due = job.lease.map_or(job.due, |lease| lease.end) <= time;
            is_first_of_key && is_due && !self.paused.contains(&job.kind)
        })
    }

    pub(super) fn add(&mut self, entry: &Entry) {
        self.at = entry.at;
        match (&entry.event, entry.process) {
            (Event::Launched(worker), _) => self.launch(&self.plan.workers[*worker]),
            (
                Event::Changed {
                    made_at, change, ..
                },
                _,
            ) => self.change(entry, *made_at, change),
            (Event::Fault(action), None) => self.fault_for_all(action),
            (event, Some(process)) => self.process_event(process, event),
            (_, None) => {}
        }
    }

    fn launch(&mut self, plan: &'a WorkerPlan) {
        let hides_work = |(at, action): &(Duration, Action)| match action {
            Action::Store(StoreFault::Silent | StoreFault::SkipsRows, lasts) if *at <= self.at => {
                Some(*at + *lasts).filter(|&ends| ends >= self.at)
            }
            _ => None,
        };
        self.processes.push(Process {
            number: self.processes.len(),
            plan,
            is_alive: true,
            drain: None,
            frozen_until: Duration::ZERO,
            disturbed_until: self.plan.actions.iter().filter_map(hides_work).max(),
            waiting: Vec::new(),
            calls: BTreeMap::new(),
            outcomes: Vec::new(),
            renewed_at: BTreeMap::new(),
            observed_open: 0,
            idle_turns: 0,
        });
    }

    fn fault_for_all(&mut self, action: &Action) {
        let lasts = match *action {
            Action::Store(StoreFault::Silent | StoreFault::SkipsRows, lasts) => lasts,
            Action::StepClock(_) => Duration::ZERO,
            // The others show in the calls that they strike.
            _ => return,
        };
        if let Action::StepClock(1..) = action {
            self.clock_stepped_forward_at = Some(self.at);
        }
        for process in &mut self.processes {
            process.disturb_until(self.at + lasts);
        }
    }

    fn note_progress(&mut self) {
        self.progress_at = self.at;
        for process in &mut self.processes {
            process.idle_turns = 0;
        }
    }

    fn process_event(&mut self, number: ProcessNo, event: &Event) {
        let (now, process) = (self.at, &mut self.processes[number]);
        match event {
            Event::Fault(Action::Freeze(_, lasts)) => {
                process.frozen_until = process.frozen_until.max(now + *lasts);
                process.disturb_until(now + *lasts);
            }
            Event::Fault(Action::StallRuntime(_, lasts)) => process.disturb_until(now + *lasts),
            Event::Fault(Action::Drain(_, timeout)) => {
                let (began, deadline) = (now, now + *timeout);
                let drain = process.drain.get_or_insert(Drain { began, deadline });
                drain.deadline = drain.deadline.min(deadline);
            }
            Event::Crashed(_) | Event::Exited(_) => process.is_alive = false,
            Event::Woke => process.idle_turns += 1,
            Event::Asked(role) => {
                process.idle_turns += 1;
                process.waiting.push((*role, now));
            }
            Event::Answered(role, took) => {
                process.waiting.retain(|(own, _)| own != role);
                if *took > process.long_wait() {
                    process.disturb_until(now);
                }
            }
            Event::ReadFailed => process.disturb_until(now),
            Event::Wrote(role, end) => self.wrote(number, *role, *end),
            Event::Started(start) => {
                let call = Call {
                    start: start.clone(),
                    started_at: now,
                    returned: None,
                    write_end: None,
                };
                process.calls.insert(start.call, call);
                self.note_progress();
            }
            Event::Returned(call, said) => {
                process.calls.get_mut(call).unwrap().returned = Some((now, said.clone()));
            }
            Event::CallEnded(call, told) => {
                if let Some(call) = process.calls.remove(call) {
                    let was_told = told.iter().map(Option::is_some);
                    self.call_ended(number, &call, was_told);
                }
            }
            Event::Observed(Observation::Claimed) => process.observed_open += 1,
            Event::Observed(..) => process.observed_open -= 1,
            _ => {}
        }
    }

    fn wrote(&mut self, number: ProcessNo, role: Role, end: WriteEnd) {
        let process = &mut self.processes[number];
        if end.is_store_error() {
            process.disturb_until(self.at);
        }
        if let Role::Handler(call) = role
            && let Some(call) = process.calls.get_mut(&call)
        {
            call.write_end = Some(end);
        } else if role == Role::Round {
            for outcome in &mut process.outcomes {
                outcome.rounds_waited = match end {
                    WriteEnd::Failed(_) => None,
                    _ => outcome.rounds_waited.map(|rounds| rounds + 1),
                };
            }
        }
    }

    fn call_ended(&mut self, number: ProcessNo, call: &Call, was_told: impl Iterator<Item = bool>) {
        let (returned_at, said) = call.returned.as_ref().unwrap();
        for (position, was_told) in was_told.enumerate() {
            let job = self.jobs.get(&call.start.jobs[position].0);
            let lease = job.and_then(|job| job.lease);
            let has_lease = lease.is_some_and(|lease| lease.holder == number);
            let store_error = match call.write_end {
                Some(WriteEnd::Committed) => continue,
                Some(WriteEnd::Failed(kind)) => Some(kind),
                Some(WriteEnd::TooLarge) => Some(ErrorKind::Full),
                Some(WriteEnd::CommittedUnheard) => Some(ErrorKind::CommitUnknown),
                Some(WriteEnd::RolledBack) | None => None,
            };
            // A transaction that is committing is past its timeout.
            let was_committing = call.write_end.is_some() && said[position] == Said::Done;
            let ended_at = if was_committing {
                *returned_at
            } else {
                self.at
            };
            let result = match store_error {
                Some(kind) => RunResult::StoreFailed(kind),
                None if ended_at >= call.deadline() => RunResult::TimedOut,
                None if was_told || was_committing => RunResult::CutOff,
                None => RunResult::Said(said[position]),
            };
            let process = &mut self.processes[number];
            let mut outcome = call.outcome(position, result);
            outcome.is_binding = has_lease
                && !was_told
                && lease.is_some_and(|lease| lease.claimed_at <= call.started_at)
                && !process.may_abandon(call, self.at);
            process.outcomes.push(outcome);
        }
    }

    fn change(&mut self, entry: &Entry, made_at: Duration, change: &Change) {
        match change {
            Change::Put {
                job,
                kind,
                priority,
                key,
                due,
            } => {
                self.deliveries_owed -= i64::from(kind.as_str() == DELIVERY);
                self.ticks.extend((kind.as_str() == TICK).then_some(due));
                let record = Job {
                    kind: kind.clone(),
                    priority: *priority,
                    key: key.clone(),
                    due: *due,
                    lease: None,
                    lapses: 0,
                    has_lost_transaction: false,
                };
                self.jobs.insert(*job, record);
                self.note_progress();
            }
            &Change::Claimed {
                job,
                lapses,
                lease_end,
            } => {
                let holder = entry.process.unwrap();
                let record = self.jobs.get_mut(&job).unwrap();
                let own = record.lease.filter(|lease| lease.holder == holder);
                record.lapses = lapses;
                record.lease = Some(Lease {
                    holder,
                    claimed_at: own.map_or(made_at, |lease| lease.claimed_at),
                    renewed_at: made_at,
                    end: lease_end,
                });
                self.processes[holder].renewed_at.insert(job, made_at);
                self.unbind_outcomes(job, Some(holder));
            }
            &Change::Extended(job, end) => {
                let lease = self.jobs.get_mut(&job).unwrap().lease.as_mut().unwrap();
                (lease.renewed_at, lease.end) = (made_at, lease.end.max(end));
                self.processes[lease.holder].renewed_at.insert(job, made_at);
            }
            Change::Settled(job, verdict, now) => {
                let process = &mut self.processes[entry.process.unwrap()];
                process.renewed_at.remove(job);
                process
                    .outcomes
                    .retain(|own| own.job != *job || !own.is_binding);
                self.settle(*job, verdict, *now);
            }
            Change::Cancelled(job) => {
                self.cancelled_at.insert(*job, made_at);
                self.end(*job);
            }
            Change::Paused(kind) => drop(self.paused.insert(kind.clone())),
            Change::Resumed(kind) => drop(self.paused.remove(kind)),
            Change::Published(targets) => self.deliveries_owed += *targets as i64,
        }
    }

    fn settle(&mut self, number: JobNo, verdict: &Verdict, now: Timestamp) {
        let job = self.jobs.get_mut(&number).unwrap();
        job.lease = None;
        match verdict {
            Verdict::Release => return,
            Verdict::Defer(when) => (job.due, job.lapses) = (when.resolve(now), 0),
            Verdict::Retry(when, error) => {
                (job.due, job.lapses) = (when.resolve(now), 0);
                job.has_lost_transaction = error.as_str().contains("transaction was lost");
            }
            _ => self.end(number),
        }
        self.note_progress();
    }

    fn end(&mut self, job: JobNo) {
        self.jobs.remove(&job);
        for process in &mut self.processes {
            process.outcomes.retain(|outcome| outcome.job != job);
        }
    }

    fn unbind_outcomes(&mut self, job: JobNo, except: Option<ProcessNo>) {
        let processes = self.processes.iter_mut();
        for process in processes.filter(|process| Some(process.number) != except) {
            for outcome in process.outcomes.iter_mut().filter(|own| own.job == job) {
                outcome.is_binding = false;
            }
        }
    }
}
