//! Cancelling a workflow, and replaying its dead jobs.

use std::sync::Arc;

use storage_core::{AnyStore, Key, Outbox, Result, StepCounts, WorkflowState, WorkflowSummary};

use super::form::allow_only;
use super::tasks::{Wording, Work};
use super::{Action, Count, Effect, Question};
use crate::http::{Flash, Params, Problem, Visit};
use crate::view::Placeholder;
use crate::view::text::{self, quoted};

pub(super) fn parse(name: &str, form: &Params) -> Result<Box<dyn Action>, Problem> {
    allow_only(form, &[&["workflow"]])?;
    let id = form.require("workflow")?;
    Ok(match name {
        "cancel_workflow" => Box::new(Cancel(id)),
        _ => Box::new(Replay(id)),
    })
}

fn find(store: &AnyStore, id: &Key) -> Result<WorkflowSummary, Problem> {
    let missing = || Problem::NotFound(format!("there is no workflow {}", quoted(id)));
    Ok(store.workflow(id.as_str())?.ok_or_else(missing)?.summary)
}

fn counts(store: &AnyStore, id: &Key) -> Result<StepCounts> {
    let workflow = store.workflow(id.as_str())?;
    Ok(workflow.map(|it| it.summary.counts).unwrap_or_default())
}

struct Cancel(Key);

impl Action for Cancel {
    fn needs_consent(&self) -> bool {
        true
    }

    fn question(&self, visit: &Visit<'_>) -> Result<Result<Question, Placeholder>, Problem> {
        let workflow = find(visit.store, &self.0)?;
        if workflow.ended_at.is_some() {
            return Ok(Ok(Question::needless("The workflow has ended".to_owned())));
        }
        let jobs = text::count(workflow.counts.queued(), "queued job");
        let consequence = "A cancel cannot be undone. A running job is left to end, and gets no \
                           further attempt. Dead letters stay.";
        let button = format!("Cancel the workflow and its {jobs}");
        Ok(Ok(Question::new(button, consequence)))
    }

    fn perform(self: Box<Self>, store: &AnyStore, _: &Params) -> Result<Effect, Problem> {
        let (id, store) = (self.0, store.clone());
        let before = find(&store, &id)?;
        if before.ended_at.is_some() {
            let text = "Nothing was changed: the workflow has ended.";
            return Ok(Effect::Done(Flash::short(text)));
        }
        let cancelled = Arc::new(move |store: &AnyStore| {
            let now = counts(store, &before.id)?.cancelled;
            Ok(now.saturating_sub(before.counts.cancelled))
        });
        let gauge = Arc::clone(&cancelled);
        let cancel = move || {
            store.cancel_workflow(id.as_str())?;
            Ok(cancelled(&store)? as usize)
        };
        Ok(Effect::Begun(Work {
            wording: Wording {
                doing: "Cancelling a workflow's",
                done: "Cancelled the workflow and",
                noun: "job",
            },
            expected: Some(before.counts.queued()),
            steps: Box::new(std::iter::once_with(cancel)),
            gauge: Some(gauge),
        }))
    }
}

struct Replay(Key);

impl Action for Replay {
    fn needs_consent(&self) -> bool {
        true
    }

    fn question(&self, visit: &Visit<'_>) -> Result<Result<Question, Placeholder>, Problem> {
        let mut count = Count::none(visit.now);
        let workflow = find(visit.store, &self.0)?;
        count.rows = workflow.counts.dead;
        let consequence = match workflow.state {
            WorkflowState::Running | WorkflowState::Stuck => {
                "Each goes back to the queue, and the steps that wait for them go on once they are done."
            }
            _ => "Each runs again. The workflow has ended, so no later step does.",
        };
        Ok(Ok(Question::about(
            "Replay",
            count,
            "dead job",
            consequence,
        )))
    }

    fn perform(self: Box<Self>, store: &AnyStore, _: &Params) -> Result<Effect, Problem> {
        let (id, store) = (self.0, store.clone());
        let before = find(&store, &id)?;
        let dead = before.counts.dead;
        let gauge =
            move |store: &AnyStore| Ok(dead.saturating_sub(counts(store, &before.id)?.dead));
        let replay = move || Ok(store.replay_workflow(id.as_str())?.unwrap_or(0));
        Ok(Effect::Begun(Work {
            wording: Wording {
                doing: "Replaying",
                done: "Replayed",
                noun: "dead job",
            },
            expected: Some(dead),
            steps: Box::new(std::iter::once_with(replay)),
            gauge: Some(Arc::new(gauge)),
        }))
    }
}
