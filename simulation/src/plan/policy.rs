//! A policy.

use storage_core::{PolicyChange, Rate};

/// With no setting it stands for having none.
#[derive(Clone, Debug, Default)]
pub(crate) struct PolicyPlan {
    /// A name, or a prefix followed by `*`.
    pub(crate) names: &'static str,
    pub(crate) in_all: Limits,
    pub(crate) each_group: Limits,
    pub(crate) overrides: Vec<(&'static str, Limits)>,
    pub(crate) burst: Option<u32>,
    pub(crate) fair: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Limits {
    pub(crate) cap: Option<u32>,
    pub(crate) rate: Option<Rate>,
}

impl PolicyPlan {
    pub(crate) fn new(names: &'static str) -> Self {
        Self {
            names,
            ..Self::default()
        }
    }

    pub(crate) fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    /// What makes this policy where there was none.
    pub(crate) fn to_changes(&self) -> Vec<PolicyChange> {
        let for_groups = |limits: Limits| {
            let change = PolicyChange::new(self.names);
            change.group_concurrency(limits.cap).group_rate(limits.rate)
        };
        let own = for_groups(self.each_group).concurrency(self.in_all.cap);
        let own = own
            .rate(self.in_all.rate)
            .burst(self.burst)
            .fair(self.fair.then_some(true));
        let overrides = self.overrides.iter();
        let overrides = overrides.map(|&(group, limits)| for_groups(limits).group(group));
        [own].into_iter().chain(overrides).collect()
    }
}
