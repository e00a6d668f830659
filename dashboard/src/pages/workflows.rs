//! The workflows, and one of them as a graph.

use askama::Template;
use storage_core::{
    Key, Outbox, Paging, StepStatus, WorkflowState, WorkflowStatus, WorkflowSummary,
};

use super::Page;
use crate::http::{Link, Problem, Visit};
use crate::view::{Badge, Graph, Pager, text};

const ROWS: usize = 50;

#[derive(Template)]
#[template(path = "pages/workflows.html")]
struct Workflows<'a> {
    visit: &'a Visit<'a>,
    listed: storage_core::Page<WorkflowSummary>,
}

pub(super) fn list(visit: &Visit<'_>) -> Result<Page, Problem> {
    let paging = Paging::limit(ROWS).after(visit.params.get("after")?);
    let listed = visit.store.workflows(paging)?;
    Page::new("Workflows", &Workflows { visit, listed })
}

#[derive(Template)]
#[template(path = "pages/workflow.html")]
struct Workflow<'a> {
    visit: &'a Visit<'a>,
    summary: &'a WorkflowSummary,
    graph: Option<Graph>,
    why_stuck: Option<String>,
    steps: &'a [StepStatus],
    pager: Pager,
}

pub(super) fn one(visit: &Visit<'_>) -> Result<Page, Problem> {
    let id: Key = visit.params.require("id")?;
    let workflow = visit.store.workflow(id.as_str())?.ok_or_else(|| {
        let id = text::quoted(&id);
        Problem::NotFound(format!(
            "there is no workflow {id}. It may have been pruned"
        ))
    })?;
    let (steps, pager) = Pager::slice(visit, &workflow.steps)?;
    let page = Workflow {
        visit,
        summary: &workflow.summary,
        graph: Graph::new(&workflow),
        why_stuck: why_stuck(&workflow),
        steps,
        pager,
    };
    Page::new(id.as_str(), &page)
}

fn why_stuck(workflow: &WorkflowStatus) -> Option<String> {
    if workflow.summary.state != WorkflowState::Stuck {
        return None;
    }
    let failed = workflow.steps.iter().filter(|step| step.counts.dead > 0);
    let failed = text::some_of(&Vec::from_iter(failed.map(|step| &step.name)));
    let jobs = text::count(workflow.summary.counts.dead, "dead job");
    Some(format!(
        "It is held up by {jobs} in {failed}. A replay lets it go on, and a purge gives it up."
    ))
}
