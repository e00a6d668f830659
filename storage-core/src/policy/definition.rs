//! A policy as an outbox holds it, and the limits that can hold a job back.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use crate::{Key, Names, Rate};

/// The settings for some names. One that is not set comes from a shorter prefix, if any has it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Policy {
    /// The names, which share its limits.
    pub names: Names,
    /// The most live leases in all.
    pub concurrency: Option<u32>,
    /// The most starts in all.
    pub rate: Option<Rate>,
    /// How many starts a rate allows at once after a quiet time.
    pub burst: Option<u32>,
    /// The limits of each group.
    pub each_group: GroupLimits,
    /// The limits that single groups have in place of those.
    pub overrides: BTreeMap<Key, GroupLimits>,
    /// Whether groups take turns.
    pub fair: Option<bool>,
    /// How long the record of an ended job is kept.
    pub history: Option<Duration>,
    /// Whether that record has the job's payload.
    pub history_payload: Option<bool>,
}

/// What is kept of the ended jobs of a name that has a history.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Retention {
    pub(crate) age: Duration,
    pub(crate) keeps_payload: bool,
}

impl Retention {
    /// Takes each setting from the first of `policies` that has it.
    pub(super) fn from_longest<'a>(
        mut policies: impl Iterator<Item = &'a Policy> + Clone,
    ) -> Option<Self> {
        Some(Self {
            age: policies.clone().find_map(|it| it.history)?,
            keeps_payload: policies.find_map(|it| it.history_payload) == Some(true),
        })
    }
}

/// The limits of a group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupLimits {
    /// The most live leases.
    pub concurrency: Option<u32>,
    /// The most starts.
    pub rate: Option<Rate>,
}

impl Policy {
    pub(crate) fn new(names: Names) -> Self {
        Self {
            names,
            concurrency: None,
            rate: None,
            burst: None,
            each_group: GroupLimits::default(),
            overrides: BTreeMap::new(),
            fair: None,
            history: None,
            history_payload: None,
        }
    }

    /// The limits that this policy gives `group`.
    pub(super) fn limits_of(&self, group: Option<&Key>) -> GroupLimits {
        let own = group.and_then(|group| self.overrides.get(group));
        let own = own.copied().unwrap_or_default();
        GroupLimits {
            concurrency: own.concurrency.or(self.each_group.concurrency),
            rate: own.rate.or(self.each_group.rate),
        }
    }
}

/// What keeps a due job from starting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Limit {
    /// Its name is paused.
    Pause,
    /// Its policy's slots are all taken.
    Concurrency,
    /// Its policy's rate allows no start yet.
    Rate,
    /// Its group is paused.
    GroupPause,
    /// Its group's slots are all taken.
    GroupConcurrency,
    /// Its group's rate allows no start yet.
    GroupRate,
}

impl Limit {
    pub(crate) fn is_of_group(self) -> bool {
        match self {
            Self::Pause | Self::Concurrency | Self::Rate => false,
            Self::GroupPause | Self::GroupConcurrency | Self::GroupRate => true,
        }
    }

    /// Its name in lower case, with `_` between the words.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pause => "pause",
            Self::Concurrency => "concurrency",
            Self::Rate => "rate",
            Self::GroupPause => "group_pause",
            Self::GroupConcurrency => "group_concurrency",
            Self::GroupRate => "group_rate",
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
