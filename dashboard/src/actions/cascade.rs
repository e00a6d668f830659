//! What a cancel or a purge does beyond its own jobs: a workflow gives up the steps that need them.

use std::collections::BTreeSet;

use storage_core::__private::unless_lacking;
use storage_core::{AnyStore, Job, Outbox, Paging, Result, WorkflowState};

use crate::view::text;

const RULE: &str = "Each step that needs such a job is cancelled too, with all its jobs, which \
                    this count leaves out.";

/// The workflows of some jobs.
#[derive(Default)]
pub(super) struct Cascade(BTreeSet<String>);

impl Cascade {
    pub(super) fn add(&mut self, job: &Job) {
        self.0.extend(job.member().map(|it| it.workflow.to_owned()));
    }

    pub(super) fn warning(&self) -> Option<String> {
        let workflows = text::some_of(&Vec::from_iter(&self.0));
        (!self.0.is_empty()).then(|| format!("This takes jobs of the workflow {workflows}. {RULE}"))
    }

    /// For jobs that have only been counted.
    pub(super) fn general_warning(store: &AnyStore) -> Result<Option<String>> {
        let newest = unless_lacking(store.workflows(Paging::limit(1)))?;
        let has_any = newest.is_some_and(|page| !page.rows.is_empty());
        Ok(has_any.then(|| format!("This may take jobs of workflows. {RULE}")))
    }

    /// A sentence to add to what was done, or nothing.
    pub(super) fn aftermath(&self, store: &AnyStore) -> String {
        let is_cancelled = |id: &&String| {
            // The action is done, so a failure here must not be reported as its own.
            let workflow = store.workflow(id).ok().flatten();
            workflow.is_some_and(|it| it.summary.state == WorkflowState::Cancelled)
        };
        match &Vec::from_iter(self.0.iter().filter(is_cancelled))[..] {
            [] => String::new(),
            ids => format!(" The workflow {} is cancelled.", text::some_of(ids)),
        }
    }
}
