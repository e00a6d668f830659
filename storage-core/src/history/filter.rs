//! Which ended jobs a listing is about.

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

    /// Only this name, in any schema version.
    pub fn name(mut self, name: Name) -> Self {
        self.name = Some(name);
        self
    }

    /// Only this group.
    pub fn group(mut self, group: Key) -> Self {
        self.group = Some(group);
        self
    }

    /// [`name`](Self::name), from text.
    ///
    /// # Errors
    ///
    /// As [`Name::new`].
    pub fn try_name(self, name: impl AsRef<str>) -> Result<Self> {
        Ok(self.name(Name::new(name)?))
    }

    /// [`group`](Self::group), from text.
    ///
    /// # Errors
    ///
    /// As [`Key::new`].
    pub fn try_group(self, group: impl AsRef<str>) -> Result<Self> {
        Ok(self.group(Key::named("the group", group.as_ref())?))
    }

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
