//! What the ledger knows of one job, one process and one call.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use storage_core::backend::Hold;
use storage_core::{ErrorKind, Key, Name, Priority, Timestamp};

use crate::plan::{JobNo, StepNo, WorkerPlan, WorkflowNo, ms};
use crate::trace::{CallNo, Content, ProcessNo, Role, Said, Start, Stored, WriteEnd};

/// From this many lapses a job is under suspicion.
const SUSPECT_LAPSES: u32 = 2;

pub(crate) struct Job {
    pub(crate) kind: Name,
    pub(crate) priority: Priority,
    pub(crate) key: Option<Key>,
    pub(crate) group: Option<Key>,
    pub(crate) due: Timestamp,
    pub(crate) lease: Option<Lease>,
    /// Its latest holder, and when that claimed it. Taking over its own lapsed lease keeps the time.
    pub(crate) first_claim: Option<(ProcessNo, Duration)>,
    pub(crate) lapses: u32,
    /// How many of its attempts were saved as failed.
    pub(crate) failures: u32,
    /// Whether its last failure was a lost transaction.
    pub(crate) has_lost_transaction: bool,
    pub(crate) hold: Hold,
    pub(crate) expires_at: Option<Timestamp>,
    pub(crate) coalescing_key: Option<String>,
    /// Present if it was put with marks.
    pub(crate) content: Option<Rc<Content>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Lease {
    pub(crate) holder: ProcessNo,
    pub(crate) claimed_at: Duration,
    /// When that claim was committed.
    pub(crate) held_since: Duration,
    pub(crate) renewed_at: Duration,
    pub(crate) end: Timestamp,
    /// Whether its claim had to follow the policies of the time.
    pub(super) follows_rules: bool,
}

pub(crate) struct Process<'a> {
    pub(crate) number: ProcessNo,
    pub(crate) plan: &'a WorkerPlan,
    pub(super) launched_at: Duration,
    pub(crate) is_alive: bool,
    pub(crate) drain: Option<Drain>,
    pub(crate) frozen_until: Duration,
    /// When something last kept it from working as it would: a freeze, a step of the clock, or a
    /// store that failed or was slow. That excuses delays, and nothing else.
    pub(super) disturbed_until: Option<Duration>,
    /// Who waits for the store, and since when.
    pub(crate) waiting: Vec<(Role, Duration)>,
    /// Those that have started, until the worker hears of their end.
    pub(crate) calls: BTreeMap<CallNo, Call>,
    /// When it last heard of the end of a call, for each kind.
    pub(crate) call_ended_at: BTreeMap<&'static str, Duration>,
    /// How its runs ended, until that is saved.
    pub(crate) outcomes: Vec<Outcome>,
    /// When it last took or extended each lease, unless it has since given it up or heard of its
    /// loss. Another process may have taken the job meanwhile.
    pub(crate) renewed_at: BTreeMap<JobNo, Duration>,
    /// Claims that its observer heard of, less their ends.
    pub(crate) observed_open: i64,
    /// The least that `observed_open` has been since [`Ledger::progress_at`].
    pub(super) least_open: i64,
    /// Wake-ups and calls to the store since then, or since `least_open` last fell.
    pub(crate) idle_turns: u32,
    /// Its rounds since anything was last committed, or a call or a lease of its own ended.
    pub(crate) empty_rounds: u32,
}

#[derive(Clone, Copy)]
pub(crate) struct Drain {
    pub(crate) began: Duration,
    pub(crate) deadline: Duration,
}

pub(crate) struct Call {
    pub(crate) start: Start,
    pub(crate) started_at: Duration,
    /// When it returned, and what it said.
    pub(crate) returned: Option<(Duration, Vec<Said>)>,
    /// How its transaction ended, if it has one.
    pub(crate) write_end: Option<WriteEnd>,
}

/// How one job's run ended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Outcome {
    pub(crate) job: JobNo,
    pub(crate) attempt: u32,
    pub(crate) ran_alone: bool,
    pub(crate) result: RunResult,
    /// Whether it was reached under a lease that the process has held ever since.
    pub(crate) is_binding: bool,
    /// Until when it may wait for others to share its commit.
    pub(super) may_wait_until: Duration,
    /// The rounds that have since passed it over, until one fails for a reason other than room.
    pub(crate) rounds_waited: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RunResult {
    Said(Said),
    TimedOut,
    /// The store failed its transaction in this way.
    StoreFailed(ErrorKind),
    /// It was told to stop, or its lease was gone.
    CutOff,
}

impl Job {
    /// It keeps its `old` content, unless it has been given another.
    pub(super) fn new(stored: &Stored, old: Option<Rc<Content>>) -> Self {
        Self {
            kind: stored.kind.clone(),
            priority: stored.priority,
            key: stored.key.clone(),
            group: stored.group.clone(),
            due: stored.due,
            lease: None,
            first_claim: None,
            lapses: stored.lapses,
            failures: stored.attempts,
            has_lost_transaction: false,
            hold: if stored.is_waiting {
                Hold::Waiting
            } else {
                Hold::None
            },
            expires_at: stored.expires_at,
            coalescing_key: stored.coalescing_key.clone(),
            content: stored.content.clone().or(old),
        }
    }

    pub(crate) fn step(&self) -> Option<(WorkflowNo, StepNo)> {
        self.content.as_ref()?.step
    }

    pub(crate) fn adds_jobs(&self) -> bool {
        self.content
            .as_ref()
            .is_some_and(|it| !it.plan.adds.is_empty())
    }

    pub(crate) fn is_suspect(&self) -> bool {
        self.lapses >= SUSPECT_LAPSES
    }

    pub(crate) fn is_held_by(&self, process: ProcessNo) -> bool {
        self.lease.is_some_and(|lease| lease.holder == process)
    }
}

impl Call {
    pub(crate) fn deadline(&self) -> Duration {
        self.start.deadline
    }

    pub(crate) fn has(&self, job: JobNo) -> bool {
        self.start.jobs.iter().any(|&(own, _)| own == job)
    }

    pub(crate) fn outcome(&self, position: usize, result: RunResult) -> Outcome {
        let (job, attempt) = self.start.jobs[position];
        Outcome {
            job,
            attempt,
            ran_alone: self.start.jobs.len() == 1,
            result,
            is_binding: false,
            may_wait_until: Duration::ZERO,
            rounds_waited: Some(0),
        }
    }
}

impl Process<'_> {
    /// A wait for the store that is this long counts as a disturbance.
    pub(super) fn long_wait(&self) -> Duration {
        (self.plan.lease / 6).min(ms(40))
    }

    pub(crate) fn was_disturbed(&self, since: Duration, now: Duration) -> bool {
        let is_long = |&(_, asked_at): &(Role, Duration)| now > asked_at + self.long_wait();
        self.disturbed_until.is_some_and(|until| until >= since) || self.waiting.iter().any(is_long)
    }

    /// Whether it takes jobs, and nothing has ever got in its way.
    pub(crate) fn is_at_ease(&self, now: Duration) -> bool {
        self.is_alive && self.drain.is_none() && !self.was_disturbed(Duration::ZERO, now)
    }

    /// Whether `call` is so late that it may have lost its slot.
    pub(crate) fn may_abandon(&self, call: &Call, now: Duration) -> bool {
        now >= call.deadline() + self.plan.grace
    }

    pub(crate) fn runs(&self, job: JobNo) -> bool {
        self.calls.values().any(|call| call.has(job))
    }

    pub(super) fn disturb_until(&mut self, time: Duration) {
        self.disturbed_until = self.disturbed_until.max(Some(time));
    }
}
