//! Which ended jobs a listing is about.

use crate::store::filter::name_and_group_setters;
use crate::{JobOutcome, Key, Name, Result, Timestamp};

/// A choice of records in the history. Every part that is set must match.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct HistoryFilter {
    /// The job's name.
    pub name: Option<Name>,
    /// The job's group.
    pub group: Option<Key>,
    /// How it ended.
    pub outcome: Option<JobOutcome>,
    /// It ended at or after this time.
    pub since: Option<Timestamp>,
    /// It ended before this time.
    pub before: Option<Timestamp>,
}

impl HistoryFilter {
    /// Every record.
    pub fn all() -> Self {
        Self::default()
    }

    name_and_group_setters!();

    /// Only this outcome.
    pub fn outcome(mut self, outcome: JobOutcome) -> Self {
        self.outcome = Some(outcome);
        self
    }

    /// Only jobs that ended at or after `time`.
    pub fn since(mut self, time: Timestamp) -> Self {
        self.since = Some(time);
        self
    }

    /// Only jobs that ended before `time`.
    pub fn before(mut self, time: Timestamp) -> Self {
        self.before = Some(time);
        self
    }
}
