//! The filters of the listings, as a URL or a form gives them.

use std::time::Duration;

use storage_core::{
    AnyStore, Blocker, DeadFilter, DeadLetter, HistoryFilter, Job, JobFilter, JobRecord, JobState,
    Key, Name, Outbox, Page, Paging, QueuedJob, Result, Timestamp,
};

use super::errors::pattern;
use super::walk::Source;
use crate::http::{Params, Problem};
use crate::view::without_payload;

const STOPPED: &str = "stopped";

/// A job's state, with the stopped jobs told from the other blocked ones.
pub(crate) fn state_of(state: JobState, blocker: Option<&Blocker>) -> &'static str {
    match blocker {
        Some(Blocker::Stopped) => STOPPED,
        _ => state.as_str(),
    }
}

/// A workflow, or one of its steps.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Membership {
    workflow: Option<Key>,
    step: Option<Name>,
}

impl Membership {
    fn parse(params: &Params) -> Result<Self, Problem> {
        Ok(Self {
            workflow: params.get("workflow")?,
            step: params.get("step")?,
        })
    }

    fn includes(&self, job: &Job) -> bool {
        if *self == Self::default() {
            return true;
        }
        job.member().is_some_and(|member| {
            (self.workflow.as_ref()).is_none_or(|it| it.as_str() == member.workflow)
                && (self.step.as_ref()).is_none_or(|it| it.as_str() == member.step)
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct JobQuery {
    pub(crate) filter: JobFilter,
    only_stopped: bool,
    membership: Membership,
}

impl JobQuery {
    pub(crate) const FIELDS: &[&str] = &[
        "name",
        "version",
        "state",
        "group",
        "ordering_key",
        "workflow",
        "step",
    ];

    pub(crate) fn parse(params: &Params) -> Result<Self, Problem> {
        let only_stopped = params.text("state") == STOPPED;
        let mut filter = JobFilter::all();
        filter.name = params.get("name")?;
        filter.version = params.get("version")?;
        filter.group = params.get("group")?;
        filter.ordering_key = params.get("ordering_key")?;
        filter.state = if only_stopped {
            Some(JobState::Blocked)
        } else {
            params.get("state")?
        };
        Ok(Self {
            filter,
            only_stopped,
            membership: Membership::parse(params)?,
        })
    }

    /// Whether the store applies all of it.
    pub(crate) fn is_native(&self) -> bool {
        !self.only_stopped && self.membership == Membership::default()
    }
}

impl From<JobFilter> for JobQuery {
    fn from(filter: JobFilter) -> Self {
        Self {
            filter,
            ..Self::default()
        }
    }
}

impl Source for JobQuery {
    type Item = QueuedJob;

    fn fetch(&self, store: &AnyStore, paging: Paging) -> Result<Page<QueuedJob>> {
        store.jobs(self.filter.clone(), paging)
    }

    fn keeps(&self, queued: &QueuedJob) -> bool {
        (!self.only_stopped || queued.blocked_by == Some(Blocker::Stopped))
            && self.membership.includes(&queued.job)
    }

    fn job(queued: &QueuedJob) -> &Job {
        &queued.job
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct DeadQuery {
    pub(crate) filter: DeadFilter,
    /// The filter has it too, but does not tell.
    older_than: Duration,
    /// Text that the reason contains.
    error: Option<String>,
    /// The [`pattern`] of the reason.
    pattern: Option<String>,
    membership: Membership,
}

impl DeadQuery {
    pub(crate) const FIELDS: &[&str] = &[
        "name",
        "version",
        "group",
        "ordering_key",
        "older_than",
        "error",
        "pattern",
        "workflow",
        "step",
    ];

    pub(crate) fn parse(params: &Params) -> Result<Self, Problem> {
        let mut filter = DeadFilter::all();
        filter.name = params.get("name")?;
        filter.version = params.get("version")?;
        filter.group = params.get("group")?;
        filter.ordering_key = params.get("ordering_key")?;
        let older_than = params.duration("older_than")?;
        if let Some(age) = older_than {
            filter = filter.older_than(age);
        }
        Ok(Self {
            filter,
            older_than: older_than.unwrap_or_default(),
            error: params.get("error")?,
            pattern: params.get("pattern")?,
            membership: Membership::parse(params)?,
        })
    }

    /// Whether the store applies all of it.
    pub(crate) fn is_native(&self) -> bool {
        self.error.is_none() && self.pattern.is_none() && self.membership == Membership::default()
    }

    /// When the newest letter can have died that matched at `time`.
    pub(crate) fn last_death(&self, time: Timestamp) -> Timestamp {
        time.checked_sub(self.older_than).unwrap_or(Timestamp::MIN)
    }
}

impl Source for DeadQuery {
    type Item = DeadLetter;

    fn fetch(&self, store: &AnyStore, paging: Paging) -> Result<Page<DeadLetter>> {
        store.dead_letters(self.filter.clone(), paging)
    }

    fn keeps(&self, letter: &DeadLetter) -> bool {
        let reason = without_payload(&letter.reason);
        (self.error.as_ref()).is_none_or(|text| reason.contains(text))
            && (self.pattern.as_ref()).is_none_or(|it| *it == pattern(reason))
            && self.membership.includes(&letter.job)
    }

    fn job(letter: &DeadLetter) -> &Job {
        &letter.job
    }
}

impl Source for HistoryFilter {
    type Item = JobRecord;

    fn fetch(&self, store: &AnyStore, paging: Paging) -> Result<Page<JobRecord>> {
        store.history(self.clone(), paging)
    }

    fn job(record: &JobRecord) -> &Job {
        &record.job
    }
}
