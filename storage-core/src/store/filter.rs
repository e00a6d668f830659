//! Which jobs or dead letters a call is about. Every part that is set must match.

use std::time::Duration;

use crate::{DeadLetter, DeadLetterId, Job, JobId, JobState, Key, Kind, Name, Result};

/// Setters that the filters of jobs, dead letters and history all have.
macro_rules! name_and_group_setters {
    () => {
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
    };
}
pub(crate) use name_and_group_setters;

/// Setters for the parts that both filters here have.
macro_rules! job_parts {
    () => {
        name_and_group_setters!();

        /// Only this name and schema version.
        pub fn kind(mut self, kind: &Kind) -> Self {
            self.version = Some(kind.version());
            self.name(kind.name().clone())
        }

        /// Only this ordering key.
        pub fn ordering_key(mut self, key: Key) -> Self {
            self.ordering_key = Some(key);
            self
        }

        /// [`ordering_key`](Self::ordering_key), from text.
        ///
        /// # Errors
        ///
        /// As [`Key::new`].
        pub fn try_ordering_key(self, key: impl AsRef<str>) -> Result<Self> {
            Ok(self.ordering_key(Key::named("the ordering key", key.as_ref())?))
        }

        fn matches_parts(&self, job: &Job) -> bool {
            self.name
                .as_ref()
                .is_none_or(|name| name == job.kind.name())
                && self
                    .version
                    .is_none_or(|version| version == job.kind.version())
                && (self.group.is_none() || self.group == job.group)
                && (self.ordering_key.is_none() || self.ordering_key == job.ordering_key)
        }
    };
}

/// A choice of jobs in the queue.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct JobFilter {
    /// The job's id.
    pub id: Option<JobId>,
    /// The application's unique key that it was put with.
    pub unique_key: Option<Key>,
    /// Its name.
    pub name: Option<Name>,
    /// Its schema version.
    pub version: Option<u32>,
    /// Its state.
    pub state: Option<JobState>,
    /// Its group.
    pub group: Option<Key>,
    /// Its ordering key.
    pub ordering_key: Option<Key>,
}

impl JobFilter {
    /// Every job.
    pub fn all() -> Self {
        Self::default()
    }

    job_parts!();

    /// Only this state.
    pub fn state(mut self, state: JobState) -> Self {
        self.state = Some(state);
        self
    }

    /// Whether `job` in `state` passes. The unique key is left to the backend, which holds it.
    pub fn matches(&self, job: &Job, state: JobState) -> bool {
        self.id.is_none_or(|id| id == job.id)
            && self.state.is_none_or(|wanted| wanted == state)
            && self.matches_parts(job)
    }
}

/// A choice of dead letters.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct DeadFilter {
    /// The dead letter's own id.
    pub id: Option<DeadLetterId>,
    /// The job's name.
    pub name: Option<Name>,
    /// The job's schema version.
    pub version: Option<u32>,
    /// The job's group.
    pub group: Option<Key>,
    /// The job's ordering key.
    pub ordering_key: Option<Key>,
    /// Core turns this into a bound on the position, so backends never see it.
    pub(crate) older_than: Option<Duration>,
}

impl DeadFilter {
    /// Every dead letter.
    pub fn all() -> Self {
        Self::default()
    }

    /// Only the dead letter `id`.
    pub fn one(id: DeadLetterId) -> Self {
        Self {
            id: Some(id),
            ..Self::default()
        }
    }

    job_parts!();

    /// Only those that died at least `age` ago.
    pub fn older_than(mut self, age: Duration) -> Self {
        self.older_than = Some(age);
        self
    }

    /// Whether `letter` passes every public field.
    pub fn matches(&self, letter: &DeadLetter) -> bool {
        self.id.is_none_or(|id| id == letter.id) && self.matches_parts(&letter.job)
    }
}
