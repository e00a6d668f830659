//! What a run is made of.

mod job;
mod policy;
mod random;
mod worker;
mod workflow;

use std::time::Duration;

use storage_core::{ErrorKind, PolicyChange};

pub(crate) use self::job::{Act, JobPlan, Reach, Run};
pub(crate) use self::policy::{Limits, PolicyPlan};
pub(crate) use self::worker::{
    DELIVERY, Housekeeping, RoutePlan, Style, TICK, UNHANDLED, WorkerPlan,
};
pub(crate) use self::workflow::{
    StepNo, StepPlan, WorkflowNo, WorkflowPlan, step_name, workflow_id,
};

/// Jobs are numbered from 0 in the order of their puts, whether or not those commit.
pub(crate) type JobNo = usize;

/// A position in [`Plan::workers`].
pub(crate) type WorkerNo = usize;

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Longer than any run.
pub(crate) const FOR_EVER: Duration = Duration::from_secs(3600);

/// A run goes on until every action is taken, and every job has ended or waits behind a dead member
/// of its workflow. Then its workers are drained.
#[derive(Clone, Debug, Default)]
pub(crate) struct Plan {
    /// For latencies, jitter and the faults that strike by chance.
    pub(crate) seed: u64,
    pub(crate) workers: Vec<WorkerPlan>,
    /// Those that the store has from the start.
    pub(crate) policies: Vec<PolicyPlan>,
    pub(crate) actions: Vec<(Duration, Action)>,
    /// The most that a call to the store, or a switch of threads, takes.
    pub(crate) latency: Duration,
    pub(crate) locking: Locking,
    pub(crate) wakes: Wakes,
    /// Whether every name has a history.
    pub(crate) has_history: bool,
    /// Those that its actions put.
    pub(crate) workflows: Vec<WorkflowPlan>,
    /// Within this time an operator runs or cancels each stopped job, and may replay or purge a dead
    /// one that has marks.
    pub(crate) operator: Option<Duration>,
}

impl Plan {
    pub(crate) fn of(workers: impl IntoIterator<Item = WorkerPlan>) -> Self {
        Self {
            workers: workers.into_iter().collect(),
            ..Self::default()
        }
    }

    pub(crate) fn under(mut self, policy: PolicyPlan) -> Self {
        self.policies.push(policy);
        self
    }

    pub(crate) fn with_history(mut self) -> Self {
        self.has_history = true;
        self
    }

    pub(crate) fn history_policy(&self) -> Option<PolicyChange> {
        (self.has_history).then(|| PolicyChange::new("*").history(FOR_EVER))
    }

    pub(crate) fn at(mut self, millis: u64, action: Action) -> Self {
        self.actions.push((ms(millis), action));
        self
    }

    pub(crate) fn put(self, millis: u64, jobs: impl IntoIterator<Item = JobPlan>) -> Self {
        self.at(millis, Action::Put(jobs.into_iter().collect()))
    }

    pub(crate) fn workflow(
        mut self,
        millis: u64,
        steps: impl IntoIterator<Item = StepPlan>,
    ) -> Self {
        let put = Action::PutWorkflow(self.workflows.len());
        self.workflows.push(WorkflowPlan::of(steps));
        self.at(millis, put)
    }
}

/// What a transactional handler keeps others from doing while it runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Locking {
    /// Any write, as on SQLite.
    #[default]
    Database,
    /// Until its first statement, only other transactional handlers. Leases are extended and taken
    /// over beside it, as on PostgreSQL.
    Rows,
}

/// Which commits of rounds and handlers wake the workers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Wakes {
    #[default]
    Always,
    /// Only those that put or free a job, or ask for it, as on PostgreSQL.
    WhenItMust,
}

#[derive(Clone, Debug)]
pub(crate) enum Action {
    Put(Vec<JobPlan>),
    /// Publishes an event, which is due after `delay`.
    Publish {
        targets: usize,
        delay: Duration,
    },
    /// Cancels a job, running or not.
    Cancel(JobNo),
    /// It is tried until the store has room for it.
    Steer(Steering, JobNo),
    /// Steers some job in the queue that has marks.
    SteerAny(Steering),
    PutWorkflow(WorkflowNo),
    CancelWorkflow(WorkflowNo),
    ReplayWorkflow(WorkflowNo),
    Pause(&'static str),
    Resume(&'static str),
    /// Pauses a kind, or one of its groups, for this long.
    PauseFor(&'static str, Option<&'static str>, Duration),
    /// Replaces the policy of its names.
    SetPolicy(PolicyPlan),
    /// Moves the store's clock by this many milliseconds.
    StepClock(i64),
    /// The application keeps a write transaction open.
    HoldLock(Duration),
    Store(StoreFault, Duration),
    Freeze(WorkerNo, Duration),
    StallRuntime(WorkerNo, Duration),
    Crash(WorkerNo),
    /// No time at all means a forced stop.
    Drain(WorkerNo, Duration),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Steering {
    Cancel,
    RunNow,
    Reschedule(Duration),
    Release,
    Replay,
    Purge,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum StoreFault {
    /// A commit, and its answer, each take up to this long.
    Slow(Duration),
    /// This share of the workers' writes fail: in the given way, or else in any.
    Writes(f64, Option<WriteFailure>),
    /// This share of their reads fail.
    Reads(f64),
    /// It has this many bytes left, and gains those of each job that is done.
    Full(i64),
    /// Commits wake nobody.
    Silent,
    /// Claims take nothing, as when they skip rows that another transaction has locked.
    SkipsRows,
    /// Rounds wait in vain for the locks of records, as when a stalled worker has them.
    RecordsLocked,
    /// Edits skip half of the rows that they do not wait for, as beside open puts and cancels.
    RowsLocked,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WriteFailure {
    AtBegin(ErrorKind),
    /// At the statement with this position, if there is one.
    AtStatement(usize, ErrorKind),
    AtCommit(ErrorKind),
    /// It commits, and the answer is lost.
    AfterCommit,
}
