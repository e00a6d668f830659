//! Steps of jobs that wait for each other.

mod reading;
mod steering;
mod steps;

use storage_core::worker::Failure;
use storage_core::{JobId, Outbox, Result, Workflow, WorkflowState};

pub(crate) use self::{reading::*, steering::*, steps::*};
use crate::check::{Outcome, same};
pub(crate) use crate::model::workflows_agree_with_the_model as agrees_with_the_model;
pub(crate) use crate::race::each_step_begins_once;
use crate::rig::{Rig, job, label};

/// Two parts, and then a zip.
fn export(id: &str) -> Workflow {
    Workflow::batch(id, [job("a"), job("b")], job("zip"))
}

/// The state, and the total, done, dead and cancelled jobs of each step.
fn standing(t: &Rig, id: &str) -> Result<Option<(WorkflowState, Vec<[u64; 4]>)>> {
    Ok(t.workflow(id)?.map(|status| {
        let steps = status.steps.iter().map(|step| step.counts);
        let counts = steps.map(|it| [it.total, it.done, it.dead, it.cancelled]);
        (status.summary.state, counts.collect())
    }))
}

#[track_caller]
fn stands(t: &Rig, state: WorkflowState, steps: &[[u64; 4]], rule: &str) -> Result<()> {
    same(standing(t, "w")?, Some((state, steps.to_vec())), rule);
    Ok(())
}

fn id_of(t: &Rig, wanted: &str) -> Outcome<JobId> {
    let row = t.rows()?.into_iter().find(|row| label(&row.job) == wanted);
    Ok(row.ok_or("a member is missing from the queue")?.job.id)
}

/// Runs what is due, with `fails` failing for good, and returns the labels that started.
fn run(t: &Rig, fails: &'static str) -> Result<Vec<String>> {
    t.run(move |payload, context| {
        context.set_result(payload);
        if payload == fails.as_bytes() {
            Err(Failure::permanent("no"))
        } else {
            Ok(())
        }
    })
}
