//! Holds what one commit did to the members of a workflow against its model.

use std::rc::Rc;

use storage_core::WorkflowStatus;

use super::Successes;
use super::model::{Model, Phase, Standing, count};
use crate::checks::{Checked, require};
use crate::plan::{JobNo, StepNo, WorkflowPlan, step_name};
use crate::trace::Content;

/// The order of the changes within a commit means nothing, so they are judged together.
#[derive(Default)]
pub(super) struct Commit {
    pub(super) is_put: bool,
    pub(super) stored: Vec<(JobNo, Rc<Content>)>,
    pub(super) done: Vec<(JobNo, Rc<Content>)>,
    /// Those that were let go, or stored with no wait.
    pub(super) freed: Vec<(JobNo, StepNo)>,
    /// Those that core has dropped, unless they had expired.
    pub(super) dropped: Vec<(JobNo, StepNo)>,
    /// Those that went back in line.
    pub(super) requeued: Vec<(JobNo, StepNo)>,
}

impl Commit {
    /// Checks the jobs that are new, and lists in `unstored` who added one that is not, and where.
    pub(super) fn check_new_jobs(
        &self,
        plan: &WorkflowPlan,
        successes: &Successes,
        unstored: &mut Vec<(JobNo, StepNo)>,
    ) -> Checked {
        let additions = || {
            self.stored
                .iter()
                .filter_map(|(job, it)| Some((*job, it.addition?)))
        };
        let planned = plan.steps.iter().map(|step| step.jobs.len()).sum::<usize>();
        let (planned, put) = (
            if self.is_put { planned } else { 0 },
            self.stored.len() - additions().count(),
        );
        require!(
            put == planned,
            None,
            "a commit stores {put} of a workflow's own jobs, and not {planned}"
        );

        for (job, addition) in additions() {
            let is_done = self.done.iter().any(|&(done, _)| done == addition.by);
            let has_succeeded = successes.contains(&(addition.by, addition.call));
            require!(
                is_done && has_succeeded,
                job,
                "it is stored without the success of {addition:?}"
            );
        }
        for (parent, content) in &self.done {
            let own = Vec::from_iter(additions().map(|it| it.1).filter(|it| it.by == *parent));
            require!(
                own.iter().all(|it| it.call == own[0].call),
                *parent,
                "the additions of two runs are stored"
            );
            for (position, &(step, _)) in content.plan.adds.iter().enumerate() {
                let copies = own.iter().filter(|it| it.position == position).count();
                require!(
                    copies <= 1,
                    *parent,
                    "its addition {position} is stored {copies} times"
                );
                unstored.extend((copies == 0).then_some((*parent, step)));
            }
        }
        Ok(())
    }

    /// `model` has been brought up to date.
    pub(super) fn check_phases(&self, model: &Model, unstored: &[(JobNo, StepNo)]) -> Checked {
        let phase = |step: StepNo| model.steps[step].phase;
        for &(job, step) in unstored {
            let is_too_late = model.is_cancelled || phase(step) == Phase::Cancelled;
            require!(
                is_too_late,
                job,
                "it is done, and what it adds to step {step} is lost"
            );
        }
        for &(job, step) in &self.freed {
            require!(
                phase(step) == Phase::Begun,
                job,
                "it is let go, and its step is {:?}",
                phase(step)
            );
        }
        for &(job, step) in &self.dropped {
            require!(
                phase(step) == Phase::Cancelled,
                job,
                "it is dropped, and its step is {:?}",
                phase(step)
            );
        }
        for &(job, step) in &self.requeued {
            let is_left = || model.steps[step].members[&job] == Standing::Queued;
            require!(
                phase(step) != Phase::Cancelled || !is_left(),
                job,
                "it gets another attempt in a cancelled step"
            );
        }
        Ok(())
    }
}

pub(super) fn check_status(model: &Model, status: &WorkflowStatus) -> Checked {
    let (summary, id) = (&status.summary, &status.summary.id);
    for (number, step) in model.steps.iter().enumerate() {
        let shown = status
            .step(&step_name(number))
            .map(|it| (it.state, it.counts));
        let wanted = (step.state(), count([step]));
        require!(
            shown == Some(wanted),
            None,
            "step {number} of {id} shows {shown:?}, and is {wanted:?}"
        );
    }
    let shown = (summary.state, summary.ended_at.is_some(), summary.counts);
    let wanted = (model.state(), model.has_ended(), count(&model.steps));
    require!(
        shown == wanted,
        None,
        "{id} shows {shown:?}, and is {wanted:?}"
    );
    Ok(())
}
