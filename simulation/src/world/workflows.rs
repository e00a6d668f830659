//! Putting a plan's workflows, adding to them, and looking at them.

use storage_core::prelude::*;
use storage_core::worker::Context;
use storage_core::{Paging, Result, Step, StepState, Workflow};

use super::state::World;
use super::transaction::Transaction;
use crate::plan::{StepNo, WorkflowNo, step_name, workflow_id};
use crate::trace::{Addition, CallNo, Change, Event, ProcessNo, StepResults};

impl World {
    pub(super) fn put_workflow(&self, tx: &mut Transaction, number: WorkflowNo) -> Result<()> {
        let plan = &self.plan.workflows[number];
        let mut steps = Vec::new();
        for (own, step) in plan.steps.iter().enumerate() {
            let mut jobs = self.jobs.borrow_mut();
            let members = step.jobs.iter();
            let members = members.map(|job| jobs.new_job(job, Some((number, own)), None).0);
            let new = Step::new(step_name(own)).jobs(members);
            let new = (step.after.iter().copied().map(step_name)).fold(new, Step::after);
            steps.push(match step.even_after_failure {
                true => new.even_after_failure(),
                false => new,
            });
        }
        // Steps may be given in any order.
        if number % 2 == 1 {
            steps.reverse();
        }
        let workflow = Workflow::new(workflow_id(number)).keep_for(plan.keep_for);
        tx.note(Change::WorkflowPut(number));
        let workflow = steps.into_iter().fold(workflow, Workflow::step);
        tx.put_workflow(workflow).map(drop)
    }

    /// Leaves the result and the jobs that the plan of a member has. Every attempt does so, whether
    /// it then succeeds or not.
    pub(super) fn leave_output(&self, call: CallNo, attempt: &Context) {
        let mut jobs = self.jobs.borrow_mut();
        let Some(content) = jobs.content(&attempt.job().payload) else {
            return;
        };
        let Some((workflow, _)) = content.step else {
            return;
        };
        if content.plan.leaves_result {
            attempt.set_result(call.to_string());
        }
        let by = jobs.number(attempt.id());
        for (position, (step, job)) in content.plan.adds.iter().enumerate() {
            let addition = Addition { by, call, position };
            let (job, _) = jobs.new_job(job, Some((workflow, *step)), Some(addition));
            attempt.add_to_step(&step_name(*step), job).unwrap();
        }
    }

    /// Records where each workflow stands, after a commit of `process`.
    pub(super) fn look_at_workflows(&self, process: Option<ProcessNo>) {
        let status = |number| self.database.memory.workflow(&workflow_id(number)).unwrap();
        let statuses = Vec::from_iter((0..self.plan.workflows.len()).map(status));
        let steps = statuses.iter().flatten().flat_map(|it| &it.steps);
        let waiting = steps.filter(|step| step.state == StepState::Waiting);
        self.jobs.borrow_mut().parked = waiting.map(|it| it.counts.queued() as usize).sum();
        self.record(process, Event::Workflows(statuses));
    }

    /// The results of each step of the workflows that the store has.
    pub(super) fn step_results(&self) -> StepResults {
        let mut results = StepResults::new();
        for (number, plan) in self.plan.workflows.iter().enumerate() {
            let status = self.database.memory.workflow(&workflow_id(number));
            if status.unwrap().is_some() {
                for step in 0..plan.steps.len() {
                    self.read_results(number, step, &mut results);
                }
            }
        }
        results
    }

    fn read_results(&self, workflow: WorkflowNo, step: StepNo, results: &mut StepResults) {
        let (id, name) = (workflow_id(workflow), step_name(step));
        let (own, mut paging) = (
            results.entry((workflow, step)).or_default(),
            Paging::limit(2),
        );
        loop {
            let page = self.database.memory.step_results(&id, &name, paging);
            let page = page.unwrap();
            for row in page.rows {
                let call = String::from_utf8(row.result).unwrap().parse().unwrap();
                own.push((self.jobs.borrow().number(row.job), call));
            }
            let Some(next) = page.next else { return };
            paging = Paging::limit(2).after(next);
        }
    }
}
