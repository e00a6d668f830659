//! An outbox's policies and pauses in memory, and which of them apply to a name.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::definition::Retention;
use super::stored::{self, NamePauses, Revision};
use crate::backend::RecordKey;
use crate::store::records::{lacks_records, read_records_of};
use crate::{GroupLimits, Inspect, Key, Name, Names, Policy, Rate, Result, Timestamp};

/// A policy that has been read, with what would take a search of its overrides to find.
#[derive(Debug)]
pub(super) struct Loaded {
    pub(super) policy: Policy,
    /// Tells it from the others, at less cost than its names.
    pub(super) number: usize,
    /// The smallest concurrency that it gives any group.
    pub(super) least_group_concurrency: Option<u32>,
    has_group_rate: bool,
}

impl Loaded {
    fn new(number: usize, policy: Policy) -> Self {
        let limits = || policy.overrides.values().chain([&policy.each_group]);
        let least_group_concurrency = limits().filter_map(|it| it.concurrency).min();
        let has_group_rate = limits().any(|it| it.rate.is_some());
        Self {
            number,
            least_group_concurrency,
            has_group_rate,
            policy,
        }
    }
}

/// A setting, and the policy that it comes from. Every job that gets it from there shares it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Setting<'a, T> {
    pub(super) from: &'a Loaded,
    pub(super) value: T,
}

/// All that applies to one name.
#[derive(Debug)]
pub(crate) struct NameRules {
    pub(super) name: Name,
    /// Those that match, longest first.
    pub(super) policies: Vec<Arc<Loaded>>,
    pub(super) pauses: NamePauses,
}

/// What a worker must know of the rules of a name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Summary {
    /// Any rule applies, so claims go through the claimer.
    pub(crate) is_ruled: bool,
    pub(crate) has_concurrency: bool,
    /// The same for any two names that share a limit on concurrency.
    pub(crate) family: Option<usize>,
    pub(crate) has_rate: bool,
    /// A job's group decides whether or when it starts.
    pub(crate) goes_by_group: bool,
    /// Present if it has a history, which is no rule for claims.
    pub(crate) retention: Option<Retention>,
}

impl NameRules {
    fn first<T>(&self, read: impl Fn(&Policy) -> Option<T>) -> Option<Setting<'_, T>> {
        self.policies.iter().find_map(|from| {
            let value = read(&from.policy)?;
            Some(Setting { from, value })
        })
    }

    fn of_group<T>(
        &self,
        group: Option<&Key>,
        read: impl Fn(GroupLimits) -> Option<T>,
    ) -> Option<Setting<'_, T>> {
        self.first(|policy| read(policy.limits_of(group)))
    }

    pub(super) fn concurrency(&self) -> Option<Setting<'_, u32>> {
        self.first(|policy| policy.concurrency)
    }

    pub(super) fn rate(&self) -> Option<Setting<'_, Rate>> {
        self.first(|policy| policy.rate)
    }

    /// The burst for a rate that comes from `owner`. That of a longer policy does not apply, since
    /// names with a larger burst would take every permit from the others.
    pub(super) fn burst(&self, owner: &Loaded) -> u32 {
        let policies = self.policies.iter();
        let mut shared = policies.skip_while(|it| it.number != owner.number);
        shared.find_map(|it| it.policy.burst).unwrap_or(1)
    }

    pub(super) fn group_concurrency(&self, group: Option<&Key>) -> Option<Setting<'_, u32>> {
        self.of_group(group, |limits| limits.concurrency)
    }

    pub(super) fn group_rate(&self, group: Option<&Key>) -> Option<Setting<'_, Rate>> {
        self.of_group(group, |limits| limits.rate)
    }

    /// Whether jobs of this name and of `other` count against one limit in `group`.
    pub(super) fn shares_group_limit(&self, other: &Self, group: Option<&Key>) -> bool {
        let cap = |rules: &Self| rules.group_concurrency(group).map(|it| it.from.number);
        let rate = |rules: &Self| rules.group_rate(group).map(|it| it.from.number);
        let is_shared = |own: Option<usize>, other| own.is_some() && own == other;
        is_shared(cap(self), cap(other)) || is_shared(rate(self), rate(other))
    }

    fn fairness(&self) -> Option<&Loaded> {
        let Setting { from, value } = self.first(|policy| policy.fair)?;
        value.then_some(from)
    }

    pub(super) fn is_fair(&self) -> bool {
        self.fairness().is_some()
    }

    pub(super) fn has_group_pauses(&self, now: Timestamp) -> bool {
        self.pauses.groups > now
    }

    /// The policies that may limit the concurrency of one of its groups.
    pub(super) fn group_caps(&self) -> impl Iterator<Item = &Loaded> {
        let policies = self.policies.iter().map(|it| &**it);
        policies.filter(|it| it.least_group_concurrency.is_some())
    }

    fn shortest_with_concurrency(&self) -> Option<usize> {
        let has_any = |it: &&Arc<Loaded>| {
            it.policy
                .concurrency
                .or(it.least_group_concurrency)
                .is_some()
        };
        self.policies.iter().rfind(has_any).map(|it| it.number)
    }

    fn group_rates(&self) -> impl Iterator<Item = &Loaded> {
        let policies = self.policies.iter().map(|it| &**it);
        policies.filter(|it| it.has_group_rate)
    }

    /// The names whose leases may count against a limit of this one.
    pub(crate) fn counted_names(&self) -> impl Iterator<Item = &Names> {
        let total = self.concurrency().map(|it| it.from);
        let policies = total.into_iter().chain(self.group_caps());
        policies.map(|it| &it.policy.names)
    }

    /// What a claim locks: each policy that it has a limit from. Claims that only take turns or
    /// pass over paused groups lock too, or they would all choose the same jobs.
    pub(super) fn lock_keys(&self) -> Vec<RecordKey> {
        let others = self.rate().map(|it| it.from).into_iter();
        let others = others.chain(self.group_rates()).chain(self.fairness());
        let names = self
            .counted_names()
            .chain(others.map(|it| &it.policy.names));
        let mut keys = Vec::from_iter(names.map(stored::bucket_key));
        if keys.is_empty() {
            keys.push(stored::bucket_key(&Names::exact(&self.name)));
        }
        keys
    }

    pub(crate) fn retention(&self) -> Option<Retention> {
        Retention::from_longest(self.policies.iter().map(|it| &it.policy))
    }

    pub(crate) fn summary(&self, now: Timestamp) -> Summary {
        let has_group_rate = self.group_rates().next().is_some();
        let has_group_cap = self.group_caps().next().is_some();
        let has_concurrency = has_group_cap || self.concurrency().is_some();
        let has_rate = has_group_rate || self.rate().is_some();
        let goes_by_group =
            has_group_cap || has_group_rate || self.is_fair() || self.has_group_pauses(now);
        Summary {
            is_ruled: has_concurrency || has_rate || goes_by_group || self.pauses.whole > now,
            has_concurrency,
            family: self.shortest_with_concurrency(),
            has_rate,
            goes_by_group,
            retention: self.retention(),
        }
    }
}

/// What a look at the revisions found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refreshed {
    Same(Timestamp),
    Changed(Timestamp),
    /// The backend or its tables can have no rules. The time was not read.
    Unavailable,
}

#[derive(Debug, Default)]
pub(crate) struct Rules {
    policy_revision: Option<Vec<u8>>,
    pause_revision: Option<Vec<u8>>,
    policies: FxHashMap<Names, Arc<Loaded>>,
    pauses: BTreeMap<Name, NamePauses>,
    by_name: FxHashMap<Name, Arc<NameRules>>,
}

impl Rules {
    /// Reads what has changed. If nothing has, that takes one call of the store.
    pub(crate) fn refresh<S: Inspect + ?Sized>(&mut self, tx: &mut S) -> Result<Refreshed> {
        let keys = [stored::POLICY_REVISION, stored::PAUSE_REVISION].map(RecordKey::from);
        let fetched = match read_records_of(tx).and_then(|records| records.get(&keys)) {
            Ok(fetched) => fetched,
            Err(error) if lacks_records(&error) => return Ok(Refreshed::Unavailable),
            Err(error) => return Err(error),
        };
        let mut revisions = fetched.values.into_iter();
        let (of_policies, of_pauses) = (revisions.next().flatten(), revisions.next().flatten());
        if (&of_policies, &of_pauses) == (&self.policy_revision, &self.pause_revision) {
            return Ok(Refreshed::Same(fetched.now));
        }

        // Nothing changes here until both reads have succeeded.
        let records = read_records_of(tx)?;
        let pauses = stored::read_name_pauses(records)?;
        if of_policies != self.policy_revision {
            let load = |(number, policy): (usize, Policy)| {
                (policy.names.clone(), Arc::new(Loaded::new(number, policy)))
            };
            let policies = stored::read_policies(records)?.into_iter().enumerate();
            self.policies = policies.map(load).collect();
        }
        (self.policy_revision, self.pause_revision) = (of_policies, of_pauses);
        self.pauses = pauses;
        self.by_name.clear();
        Ok(Refreshed::Changed(fetched.now))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.policies.is_empty() && self.pauses.is_empty()
    }

    /// Whether the outbox has ever had one, and so may have records that expire.
    pub(crate) fn have_been_set(&self) -> bool {
        self.policy_revision.is_some() || self.pause_revision.is_some()
    }

    /// Whether a name has ever had a history, and so may have some to prune.
    pub(crate) fn have_had_history(&self) -> bool {
        Revision::read(self.policy_revision.as_deref()).has_had_history
    }

    pub(crate) fn shortest_history(&self) -> Option<Duration> {
        let policies = self.policies.values();
        policies.filter_map(|it| it.policy.history).min()
    }

    /// The names whose pause has an end that is still ahead.
    pub(crate) fn paused_names(&self, now: Timestamp) -> impl Iterator<Item = &Name> {
        let paused = self.pauses.iter().filter(move |(_, it)| it.whole > now);
        paused.map(|(name, _)| name)
    }

    /// Drops what [`of`](Self::of) has worked out for `name`.
    pub(super) fn forget(&mut self, name: &Name) {
        self.by_name.remove(name);
    }

    pub(crate) fn of(&mut self, name: &Name) -> Arc<NameRules> {
        if let Some(rules) = self.by_name.get(name) {
            return Arc::clone(rules);
        }
        let matching = Names::matching(name).filter_map(|names| self.policies.get(&names));
        let pauses = self.pauses.get(name).copied();
        let rules = Arc::new(NameRules {
            name: name.clone(),
            policies: matching.cloned().collect(),
            pauses: pauses.unwrap_or_else(|| NamePauses::read(None)),
        });
        self.by_name.insert(name.clone(), Arc::clone(&rules));
        rules
    }
}
