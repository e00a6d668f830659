//! A workflow as its documentation describes it. It keeps no count, and works each out anew.

use std::collections::BTreeMap;

use storage_core::{StepCounts, StepState, WorkflowState};

use crate::plan::{JobNo, StepNo, WorkflowPlan};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Queued,
    Done,
    Dead,
    Cancelled,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    Waiting,
    Begun,
    Cancelled,
}

#[derive(Clone, Default)]
pub(super) struct Step {
    pub(super) phase: Phase,
    pub(super) members: BTreeMap<JobNo, Standing>,
    /// The jobs that were added to it too late to be stored.
    pub(super) unstored: u64,
    /// What its jobs are to be told of the steps before it.
    pub(super) told: Option<StepCounts>,
}

pub(super) struct Model {
    plan: WorkflowPlan,
    pub(super) steps: Vec<Step>,
    pub(super) is_cancelled: bool,
}

impl Step {
    pub(super) fn with(&self, wanted: Standing) -> impl Iterator<Item = JobNo> {
        let members = self.members.iter();
        members.filter_map(move |(&job, &standing)| (standing == wanted).then_some(job))
    }

    fn has(&self, standing: Standing) -> bool {
        self.with(standing).next().is_some()
    }

    fn has_lost_a_job(&self) -> bool {
        self.has(Standing::Cancelled) || self.unstored > 0
    }

    pub(super) fn state(&self) -> StepState {
        match self.phase {
            Phase::Waiting => StepState::Waiting,
            Phase::Cancelled => StepState::Cancelled,
            Phase::Begun if self.has(Standing::Queued) => StepState::Running,
            Phase::Begun if self.has(Standing::Dead) => StepState::Failed,
            Phase::Begun if self.has_lost_a_job() => StepState::Cancelled,
            Phase::Begun => StepState::Done,
        }
    }
}

pub(super) fn count<'a>(steps: impl IntoIterator<Item = &'a Step>) -> StepCounts {
    let mut counts = StepCounts::default();
    for step in steps {
        counts.total += step.members.len() as u64 + step.unstored;
        counts.done += step.with(Standing::Done).count() as u64;
        counts.dead += step.with(Standing::Dead).count() as u64;
        counts.cancelled += step.with(Standing::Cancelled).count() as u64 + step.unstored;
    }
    counts
}

impl Model {
    pub(super) fn new(plan: &WorkflowPlan) -> Self {
        Self {
            plan: plan.clone(),
            steps: vec![Step::default(); plan.steps.len()],
            is_cancelled: false,
        }
    }

    /// Begins or cancels each waiting step that can be. One pass will do, as they are in order.
    pub(super) fn advance(&mut self) {
        for (own, plan) in self.plan.steps.iter().enumerate() {
            if self.steps[own].phase != Phase::Waiting {
                continue;
            }
            let before = || plan.after.iter().map(|&step| &self.steps[step]);
            let is_lost = |it: &Step| it.phase == Phase::Cancelled || it.has_lost_a_job();
            let has_ended = |it: &Step| it.phase != Phase::Waiting && !it.has(Standing::Queued);
            let mut all_before = (0..own).filter(|&step| self.plan.follows(own, step));
            let (phase, told) = if plan.even_after_failure {
                match all_before.all(|step| has_ended(&self.steps[step])) {
                    true => (Phase::Begun, Some(count(before()))),
                    false => continue,
                }
            } else if before().any(is_lost) {
                (Phase::Cancelled, None)
            } else if before().all(|step| step.state() == StepState::Done) {
                (Phase::Begun, None)
            } else {
                continue;
            };
            (self.steps[own].phase, self.steps[own].told) = (phase, told);
        }
    }

    pub(super) fn cancel(&mut self) {
        if self.has_ended() {
            return;
        }
        self.is_cancelled = true;
        for step in &mut self.steps {
            if step.phase == Phase::Waiting || step.has(Standing::Queued) {
                step.phase = Phase::Cancelled;
            }
        }
    }

    /// Whether the jobs of `own` must be done: it is a last step, or one that `counts` needs it.
    fn is_needed(&self, own: StepNo, counts: impl Fn(&Step) -> bool) -> bool {
        let all = self.plan.steps.iter().zip(&self.steps);
        let next = Vec::from_iter(all.filter(|(plan, _)| plan.after.contains(&own)));
        next.is_empty()
            || (next.iter()).any(|(plan, step)| !plan.even_after_failure && counts(step))
    }

    fn is_stuck(&self) -> bool {
        let is_needed = |own| self.is_needed(own, |next| next.phase != Phase::Cancelled);
        let holds_up = |own: StepNo| self.steps[own].has(Standing::Dead) && is_needed(own);
        !self.is_cancelled && (0..self.steps.len()).any(holds_up)
    }

    pub(super) fn has_ended(&self) -> bool {
        !self.steps.iter().any(|step| step.has(Standing::Queued)) && !self.is_stuck()
    }

    pub(super) fn state(&self) -> WorkflowState {
        let falls_short = |own: StepNo| {
            self.steps[own].state() != StepState::Done && self.is_needed(own, |_| true)
        };
        if self.is_cancelled {
            WorkflowState::Cancelled
        } else if self.is_stuck() {
            WorkflowState::Stuck
        } else if !self.has_ended() {
            WorkflowState::Running
        } else if (0..self.steps.len()).any(falls_short) {
            WorkflowState::Cancelled
        } else {
            WorkflowState::Done
        }
    }
}
