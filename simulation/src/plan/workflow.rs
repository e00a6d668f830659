//! A workflow.

use std::time::Duration;

use super::{FOR_EVER, JobPlan};

/// A position in [`Plan::workflows`](super::Plan::workflows).
pub(crate) type WorkflowNo = usize;

/// A position in [`WorkflowPlan::steps`].
pub(crate) type StepNo = usize;

#[derive(Clone, Debug)]
pub(crate) struct WorkflowPlan {
    /// Each comes only after earlier ones.
    pub(crate) steps: Vec<StepPlan>,
    pub(crate) keep_for: Duration,
}

#[derive(Clone, Debug)]
pub(crate) struct StepPlan {
    pub(crate) jobs: Vec<JobPlan>,
    pub(crate) after: Vec<StepNo>,
    pub(crate) even_after_failure: bool,
}

pub(crate) fn workflow_id(workflow: WorkflowNo) -> String {
    format!("w{workflow}")
}

pub(crate) fn step_name(step: StepNo) -> String {
    format!("s{step}")
}

impl WorkflowPlan {
    pub(crate) fn of(steps: impl IntoIterator<Item = StepPlan>) -> Self {
        Self {
            steps: steps.into_iter().collect(),
            keep_for: FOR_EVER,
        }
    }

    /// Whether `later` is a step that comes after `earlier`, directly or not.
    pub(crate) fn follows(&self, later: StepNo, earlier: StepNo) -> bool {
        let mut after = self.steps.get(later).into_iter().flat_map(|it| &it.after);
        after.any(|&step| step == earlier || self.follows(step, earlier))
    }

    /// Whether the store must take all that `job`, a member of the step `own`, adds.
    pub(crate) fn takes_additions(&self, own: StepNo, job: &JobPlan) -> bool {
        let mut additions = job.adds.iter();
        additions.all(|(step, job)| {
            *step == own || (self.follows(*step, own) && job.expires_after.is_none())
        })
    }
}

impl StepPlan {
    pub(crate) fn of(jobs: impl IntoIterator<Item = JobPlan>) -> Self {
        Self {
            jobs: jobs.into_iter().collect(),
            after: Vec::new(),
            even_after_failure: false,
        }
    }

    pub(crate) fn after(mut self, step: StepNo) -> Self {
        self.after.push(step);
        self
    }

    pub(crate) fn even_after_failure(mut self) -> Self {
        self.even_after_failure = true;
        self
    }
}
