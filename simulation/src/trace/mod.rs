//! All that could be seen of a run from outside its workers.

mod content;
mod queries;
mod story;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use storage_core::worker::Cancellation;
use storage_core::{
    ErrorKind, ErrorText, JobRecord, Name, Paused, StepCounts, Timestamp, Verdict, When,
    WorkflowStatus,
};

pub(crate) use self::content::{Addition, Content, Stored};
use crate::plan::{Action, JobNo, PolicyPlan, StepNo, WorkerNo, WorkflowNo};

/// Processes are numbered from 0 in the order of their starts. A worker that restarts gets a new
/// number.
pub(crate) type ProcessNo = usize;

/// Calls of handlers are numbered across the run.
pub(crate) type CallNo = usize;

#[derive(Debug, Default)]
pub(crate) struct Trace(
    pub(crate) Vec<Entry>,
    pub(crate) History,
    pub(crate) StepResults,
);

/// The results that each step has when the run is over: a job, and the call that left it.
pub(crate) type StepResults = BTreeMap<(WorkflowNo, StepNo), Vec<(JobNo, CallNo)>>;

/// What the store's history holds when the run is over.
#[derive(Debug, Default)]
pub(crate) struct History {
    pub(crate) records: Vec<(JobNo, JobRecord)>,
    /// How many ends its tallies count.
    pub(crate) tallied: u64,
}

#[derive(Debug)]
pub(crate) struct Entry {
    pub(crate) at: Duration,
    /// The time by the store's clock.
    pub(crate) store_time: Timestamp,
    /// `None` for the application, and for the store itself.
    pub(crate) process: Option<ProcessNo>,
    pub(crate) event: Event,
}

#[derive(Debug)]
pub(crate) enum Event {
    /// An action of the plan other than a write.
    Fault(Action),
    Launched(WorkerNo),
    /// With the call that was the cause, if one was.
    Crashed(Option<CallNo>),
    Exited(Exit),
    /// The supervisor woke.
    Woke,

    /// A thread began to wait for the store.
    Asked(Role),
    /// Its wait ended, after this long.
    Answered(Role, Duration),
    ReadFailed,
    /// A round gave up waiting for the lock of a record.
    LockRefused,
    /// An edit passed over a row that was locked.
    RowSkipped,
    /// A change has been committed. A transaction's changes come just before its `Wrote`.
    Changed {
        role: Role,
        /// When its statement ran.
        made_at: Duration,
        change: Change,
    },
    /// What the store says of each workflow of the plan, after the changes of a commit.
    Workflows(Vec<Option<WorkflowStatus>>),
    Wrote(Role, WriteEnd),

    Started(Start),
    /// A short pause can be over by its commit, and then shows in no [`Change::Pauses`].
    AskedForPause(CallNo),
    /// A handler returned or was dropped. With its jobs in order: what it said of each.
    Returned(CallNo, Vec<Said>),
    /// The worker heard of that. With the same jobs: what each had been told by then.
    CallEnded(CallNo, Vec<Option<Cancellation>>),
    Observed(Observation),

    /// The world stopped the run.
    Halted(&'static str),
}

/// Who calls the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Application,
    Round,
    Poll,
    Housekeeping,
    /// The worker lists itself, or saves progress.
    Status,
    Handler(CallNo),
}

#[derive(Clone, Debug)]
pub(crate) enum Change {
    Put(JobNo, Stored),
    /// A put with a coalescing key got a receipt for this job.
    Coalesced(JobNo, Rc<Content>),
    Claimed {
        job: JobNo,
        attempt: u32,
        lapses: u32,
        lease_end: Timestamp,
    },
    Extended(JobNo, Timestamp),
    /// A claim under a policy has ended its lapsed lease, and put it back in line.
    Lapsed(JobNo),
    /// With the store's time, from which a delay counts.
    Settled(JobNo, Verdict, Timestamp),
    Cancelled(JobNo),
    /// An edit has rewritten it, and ended any lease.
    Saved(JobNo, Stored),
    /// It no longer waits for steps.
    LetGo(JobNo, Stored),
    /// It holds its ordering key.
    Stopped(JobNo),
    /// With its due time.
    RanNow(JobNo, Timestamp),
    /// Core has dropped it, and nobody asked for that by its id.
    Removed(JobNo),
    /// Core has moved it to the dead letters, with no verdict.
    Buried(JobNo, ErrorText),
    Replayed(JobNo, Stored),
    Purged(JobNo),
    /// These two come before the changes to the workflow's jobs.
    WorkflowPut(WorkflowNo),
    WorkflowCancelled(WorkflowNo),
    Paused(Name),
    Resumed(Name),
    /// The pauses with an end or a group that are now in force.
    Pauses(Vec<Paused>),
    Policy(PolicyPlan),
    /// An event with this many targets was published.
    Published(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WriteEnd {
    Committed,
    /// It committed, and reported that it may not have.
    CommittedUnheard,
    /// By the writer's own choice.
    RolledBack,
    /// The store had no room for what it wrote.
    TooLarge,
    Failed(ErrorKind),
}

#[derive(Clone, Debug)]
pub(crate) struct Start {
    pub(crate) call: CallNo,
    pub(crate) kind: &'static str,
    /// Each job, and the number of its attempt.
    pub(crate) jobs: Vec<(JobNo, u32)>,
    /// For the same jobs: the content of one with marks, and what it is told of earlier steps.
    pub(crate) given: Vec<(Option<Rc<Content>>, Option<StepCounts>)>,
    pub(crate) bytes: usize,
    pub(crate) deadline: Duration,
    /// Whether its own transaction has just extended its lease.
    pub(crate) has_extended: bool,
}

/// What a handler said of one job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Said {
    Done,
    Failed,
    CallFailed,
    Panicked,
    FailedForGood,
    Deferred,
    /// It passed on an error of its transaction.
    StoreError,
    /// It was dropped.
    Nothing,
}

/// What an observer heard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Observation {
    Claimed,
    Settled,
    LeaseLost,
}

/// A run's report.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Exit {
    /// Its counts that are not zero, such as `2 done, 1 dead`.
    pub(crate) tally: String,
    pub(crate) still_running: Vec<JobNo>,
    pub(crate) unsaved: Vec<JobNo>,
}

impl Change {
    pub(crate) fn job(&self) -> Option<JobNo> {
        match *self {
            Self::Put(job, _)
            | Self::Coalesced(job, _)
            | Self::Claimed { job, .. }
            | Self::Extended(job, _)
            | Self::Lapsed(job)
            | Self::Settled(job, ..)
            | Self::Cancelled(job)
            | Self::Saved(job, _)
            | Self::LetGo(job, _)
            | Self::Stopped(job)
            | Self::RanNow(job, _)
            | Self::Removed(job)
            | Self::Buried(job, _)
            | Self::Replayed(job, _)
            | Self::Purged(job) => Some(job),
            Self::Paused(_)
            | Self::Resumed(_)
            | Self::Pauses(_)
            | Self::Policy(_)
            | Self::Published(_)
            | Self::WorkflowPut(_)
            | Self::WorkflowCancelled(_) => None,
        }
    }

    /// The job that it gives back for another try, if it does.
    pub(crate) fn requeued(&self) -> Option<JobNo> {
        match self {
            Self::Settled(job, verdict, _) => {
                matches!(word(verdict), "retry" | "defer" | "release").then_some(*job)
            }
            _ => None,
        }
    }
}

impl WriteEnd {
    /// Whether the store, and not the writer, is why it did not simply commit.
    pub(crate) fn is_store_error(self) -> bool {
        !matches!(self, Self::Committed | Self::RolledBack)
    }
}

/// A verdict in a word.
pub(crate) fn word(verdict: &Verdict) -> &'static str {
    match verdict {
        Verdict::Done => "done",
        Verdict::Retry(When::At(Timestamp::MAX), _) => "stop",
        Verdict::Retry(..) => "retry",
        Verdict::Defer(_) => "defer",
        Verdict::Release => "release",
        Verdict::Dead(_) => "dead",
        other => panic!("an unknown verdict: {other:?}"),
    }
}
