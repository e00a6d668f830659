//! Where a workflow stands.

use std::fmt;

use crate::{JobId, Key, Name, Timestamp};

/// What has become of some jobs of a workflow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct StepCounts {
    /// All of them, with those that jobs have added.
    pub total: u64,
    /// Those that are done.
    pub done: u64,
    /// Those in the dead letters.
    pub dead: u64,
    /// Those that were cancelled, purged, or dropped at their expiry.
    pub cancelled: u64,
}

impl StepCounts {
    /// Those that are in the queue.
    pub fn queued(&self) -> u64 {
        self.total
            .saturating_sub(self.done + self.dead + self.cancelled)
    }

    pub(super) fn add(&mut self, other: Self) {
        self.total += other.total;
        self.done += other.done;
        self.dead += other.dead;
        self.cancelled += other.cancelled;
    }
}

/// The state of a workflow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WorkflowState {
    /// It has jobs in the queue.
    Running,
    /// A dead job holds it up, until that is replayed or purged.
    Stuck,
    /// It has ended. Any job that was not done is followed only by steps that run even after failure.
    Done,
    /// It was cancelled, or it has ended without a job that it needed.
    Cancelled,
}

/// The state of a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StepState {
    /// It waits for the steps before it.
    Waiting,
    /// It has begun, and has jobs in the queue.
    Running,
    /// All its jobs are done.
    Done,
    /// Its jobs have all ended, and some are dead.
    Failed,
    /// It was cancelled, or its jobs have all ended and some of them were.
    Cancelled,
}

impl WorkflowState {
    /// Its name in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Stuck => "stuck",
            Self::Done => "done",
            Self::Cancelled => "cancelled",
        }
    }
}

impl StepState {
    /// Its name in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Running => "running",
            Self::Done => "done",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }
}

impl fmt::Display for WorkflowState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl fmt::Display for StepState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// A workflow, as a listing shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WorkflowSummary {
    /// Its id.
    pub id: Key,
    /// Its state.
    pub state: WorkflowState,
    /// When it was put.
    pub created_at: Timestamp,
    /// When its last job left the queue, unless it is stuck. A cancelled one may have jobs running.
    pub ended_at: Option<Timestamp>,
    /// The sums over its steps.
    pub counts: StepCounts,
}

/// A workflow with its steps.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WorkflowStatus {
    /// The whole.
    pub summary: WorkflowSummary,
    /// Each is listed later than all that it comes after.
    pub steps: Vec<StepStatus>,
}

impl WorkflowStatus {
    /// The step called `name`.
    pub fn step(&self, name: &str) -> Option<&StepStatus> {
        self.steps.iter().find(|step| step.name.as_str() == name)
    }
}

/// One step of a workflow.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StepStatus {
    /// Its name.
    pub name: Name,
    /// Its state.
    pub state: StepState,
    /// The steps that it comes after.
    pub after: Vec<Name>,
    /// See [`Step::even_after_failure`](crate::Step::even_after_failure).
    pub even_after_failure: bool,
    /// Its jobs.
    pub counts: StepCounts,
}

/// What one job of a step has left. Its `Debug` form shows the result's size, never its bytes.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct StepResult {
    /// The job.
    pub job: JobId,
    /// What it gave to [`set_result`](crate::worker::Context::set_result).
    pub result: Vec<u8>,
}

impl StepResult {
    /// The result, if it was set with [`set_result_json`](crate::worker::Context::set_result_json).
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Invalid`](crate::ErrorKind::Invalid) if it is not the JSON of a `T`.
    #[cfg(feature = "serde")]
    pub fn result_as<T: serde::de::DeserializeOwned>(&self) -> crate::Result<T> {
        crate::history::record::decode_result(self.job, &self.result)
    }
}

impl fmt::Debug for StepResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StepResult")
            .field("job", &self.job)
            .field("result_bytes", &self.result.len())
            .finish()
    }
}
