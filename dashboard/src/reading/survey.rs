//! The counts of the whole queue, with all that can explain them.

use storage_core::__private::unless_lacking;
use storage_core::{
    AnyStore, GroupStats, Name, Outbox, Paging, Paused, Policy, Result, Stats, WorkerInfo,
    WorkflowState, WorkflowSummary, limits,
};

use super::cache::Query;

/// The store cannot list workflows by state.
const NEWEST_WORKFLOWS: usize = 500;

#[derive(Debug)]
pub(crate) struct Survey {
    pub(crate) stats: Stats,
    pub(crate) pauses: Vec<Paused>,
    pub(crate) policies: Vec<Policy>,
    pub(crate) workers: Vec<WorkerInfo>,
    /// Those that are among the newest workflows.
    pub(crate) stuck: Vec<WorkflowSummary>,
}

impl Survey {
    /// The policies that apply to `name`, in the order in which they are asked for a setting.
    pub(crate) fn policies_of(&self, name: &Name) -> Vec<&Policy> {
        let mut policies = Vec::from_iter(self.policies.iter().filter(|it| it.names.matches(name)));
        policies.sort_by_key(|it| (!it.names.is_prefix(), it.names.text().len()));
        policies.reverse();
        policies
    }
}

/// Whether one of `policies` keeps a history of `name`, or of any name if none is given.
pub(crate) fn keeps_history(policies: &[Policy], name: Option<&Name>) -> bool {
    policies.iter().any(|policy| {
        policy.history.is_some() && name.is_none_or(|name| policy.names.matches(name))
    })
}

#[derive(Debug)]
pub(crate) struct SurveyOf;

impl Query for SurveyOf {
    type Answer = Survey;

    fn read(self, store: &AnyStore) -> Result<Survey> {
        let (stats, mut stuck) = (store.stats()?, Vec::new());
        if stats.counts.dead > 0 {
            let newest = unless_lacking(store.workflows(Paging::limit(NEWEST_WORKFLOWS)))?;
            stuck.extend(newest.into_iter().flat_map(|page| page.rows));
            stuck.retain(|workflow| workflow.state == WorkflowState::Stuck);
        }
        Ok(Survey {
            stats,
            stuck,
            pauses: unless_lacking(store.pauses())?.unwrap_or_default(),
            policies: unless_lacking(store.policies())?.unwrap_or_default(),
            workers: unless_lacking(store.workers())?.unwrap_or_default(),
        })
    }
}

/// The groups with the most jobs, of one name or of all.
#[derive(Debug)]
pub(crate) struct GroupsOf(pub(crate) Option<Name>);

impl Query for GroupsOf {
    type Answer = Vec<GroupStats>;

    fn read(self, store: &AnyStore) -> Result<Vec<GroupStats>> {
        store.group_stats(self.0.as_ref().map(Name::as_str), limits::PAGE_ROWS)
    }
}
