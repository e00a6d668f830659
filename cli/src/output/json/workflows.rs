//! Workflows, their steps and their results.

use serde::Serialize;
use storage_core::{
    self as core, Cursor, JobId, StepCounts, StepStatus, Timestamp, WorkflowStatus, WorkflowSummary,
};

use super::{Bytes, Text};

#[derive(Serialize)]
pub(crate) struct WorkflowReceipt<'a> {
    pub(crate) id: &'a str,
    pub(crate) created: bool,
}

#[derive(Serialize)]
pub(crate) struct WorkflowRow<'a> {
    #[serde(flatten)]
    summary: Summary<'a>,
    cursor: Text<Cursor>,
}

#[derive(Serialize)]
pub(crate) struct Workflow<'a> {
    #[serde(flatten)]
    summary: Summary<'a>,
    steps: Vec<Step<'a>>,
}

#[derive(Serialize)]
struct Summary<'a> {
    id: &'a str,
    state: &'static str,
    created_at: Text<Timestamp>,
    ended_at: Option<Text<Timestamp>>,
    #[serde(flatten)]
    counts: Counts,
}

#[derive(Serialize)]
struct Step<'a> {
    step: &'a str,
    state: &'static str,
    after: Vec<&'a str>,
    even_after_failure: bool,
    #[serde(flatten)]
    counts: Counts,
}

#[derive(Serialize)]
pub(super) struct Counts {
    total: u64,
    queued: u64,
    done: u64,
    dead: u64,
    cancelled: u64,
}

#[derive(Serialize)]
pub(crate) struct StepResult<'a> {
    job_id: Text<JobId>,
    #[serde(flatten)]
    result: Bytes<'a>,
}

impl<'a> WorkflowRow<'a> {
    pub(crate) fn new(summary: &'a WorkflowSummary, cursor: Cursor) -> Self {
        Self {
            summary: summary.into(),
            cursor: Text(cursor),
        }
    }
}

impl<'a> From<&'a WorkflowStatus> for Workflow<'a> {
    fn from(status: &'a WorkflowStatus) -> Self {
        Self {
            summary: (&status.summary).into(),
            steps: status.steps.iter().map(Step::from).collect(),
        }
    }
}

impl<'a> From<&'a WorkflowSummary> for Summary<'a> {
    fn from(summary: &'a WorkflowSummary) -> Self {
        Self {
            id: summary.id.as_str(),
            state: summary.state.as_str(),
            created_at: Text(summary.created_at),
            ended_at: summary.ended_at.map(Text),
            counts: summary.counts.into(),
        }
    }
}

impl<'a> From<&'a StepStatus> for Step<'a> {
    fn from(step: &'a StepStatus) -> Self {
        Self {
            step: step.name.as_str(),
            state: step.state.as_str(),
            after: step.after.iter().map(AsRef::as_ref).collect(),
            even_after_failure: step.even_after_failure,
            counts: step.counts.into(),
        }
    }
}

impl From<StepCounts> for Counts {
    fn from(counts: StepCounts) -> Self {
        Self {
            total: counts.total,
            queued: counts.queued(),
            done: counts.done,
            dead: counts.dead,
            cancelled: counts.cancelled,
        }
    }
}

impl<'a> From<&'a core::StepResult> for StepResult<'a> {
    fn from(left: &'a core::StepResult) -> Self {
        Self {
            job_id: Text(left.job),
            result: Bytes("result", Some(&left.result)),
        }
    }
}
