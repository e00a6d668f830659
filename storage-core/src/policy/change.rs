//! Setting and clearing policies.

use std::time::Duration;

use super::former;
use super::names::refuse_reserved;
use super::stored::{self, Revision};
use crate::backend::{Record, RecordChange, RecordKey};
use crate::store::groups::groups_of;
use crate::store::history::history_of;
use crate::store::records::{read_records_of, records_of, records_under};
use crate::{
    Error, GroupLimits, Inspect, IntoNames, Key, Names, Policy, Rate, Result, Store, Timestamp,
    limits,
};

/// Changes to the [`Policy`] of some names. What it does not mention stays, and `None` unsets.
///
/// ```
/// use storage_core::prelude::*;
/// use storage_core::{PolicyChange, Rate};
/// # let store = storage_memory::MemoryStore::new();
///
/// store.set_policy(PolicyChange::new("email.*").rate(Rate::per_second(10)?))?;
/// store.set_policy(PolicyChange::new("report.build").fair(true).group_concurrency(3))?;
/// store.set_policy(PolicyChange::new("report.build").group("acme").group_concurrency(10))?;
/// store.set_policy(PolicyChange::new("email.*").rate(None))?;
/// assert_eq!(store.policies()?.len(), 1);
/// # Ok::<(), storage_core::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a change does nothing until it is given to `set_policy`"]
pub struct PolicyChange {
    names: Result<Names>,
    group: Option<String>,
    concurrency: Setting<u32>,
    rate: Setting<Rate>,
    burst: Setting<u32>,
    group_concurrency: Setting<u32>,
    group_rate: Setting<Rate>,
    fair: Setting<bool>,
    history: Setting<Duration>,
    history_payload: Setting<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Setting<T> {
    Kept,
    Replaced(Option<T>),
}

impl<T: Copy> Setting<T> {
    fn apply(self, value: &mut Option<T>) {
        if let Self::Replaced(new) = self {
            *value = new;
        }
    }
}

impl PolicyChange {
    /// No change yet, for a name or for a prefix followed by `*`.
    pub fn new(names: impl IntoNames) -> Self {
        Self {
            names: names.into_names(),
            group: None,
            concurrency: Setting::Kept,
            rate: Setting::Kept,
            burst: Setting::Kept,
            group_concurrency: Setting::Kept,
            group_rate: Setting::Kept,
            fair: Setting::Kept,
            history: Setting::Kept,
            history_payload: Setting::Kept,
        }
    }

    /// At most this many live leases, over all workers.
    pub fn concurrency(mut self, leases: impl Into<Option<u32>>) -> Self {
        self.concurrency = Setting::Replaced(leases.into());
        self
    }

    /// At most this rate of starts, over all workers. Retries count.
    pub fn rate(mut self, rate: impl Into<Option<Rate>>) -> Self {
        self.rate = Setting::Replaced(rate.into());
        self
    }

    /// How many starts a rate allows at once after a quiet time. Default 1. It applies to the rates
    /// of this policy and of longer ones.
    pub fn burst(mut self, starts: impl Into<Option<u32>>) -> Self {
        self.burst = Setting::Replaced(starts.into());
        self
    }

    /// Like [`concurrency`](Self::concurrency), in each group.
    pub fn group_concurrency(mut self, leases: impl Into<Option<u32>>) -> Self {
        self.group_concurrency = Setting::Replaced(leases.into());
        self
    }

    /// Like [`rate`](Self::rate), in each group.
    pub fn group_rate(mut self, rate: impl Into<Option<Rate>>) -> Self {
        self.group_rate = Setting::Replaced(rate.into());
        self
    }

    /// Makes the two group limits of this change an override for `group` alone.
    pub fn group(mut self, group: impl AsRef<str>) -> Self {
        self.group = Some(group.as_ref().to_owned());
        self
    }

    /// Whether groups with due jobs take turns, within each priority. `false` makes an exception to
    /// a fair prefix.
    pub fn fair(mut self, fair: impl Into<Option<bool>>) -> Self {
        self.fair = Setting::Replaced(fair.into());
        self
    }

    /// Records each job's attempts, end and result, and keeps that for `age` after the end.
    ///
    /// A new age applies to the records that there are. Unsetting it stops the recording, and
    /// leaves those records for the age that they had.
    pub fn history(mut self, age: impl Into<Option<Duration>>) -> Self {
        self.history = Setting::Replaced(age.into());
        self
    }

    /// Whether the [`history`](Self::history) keeps each job's payload too. By default it does not.
    pub fn history_payload(mut self, keep: impl Into<Option<bool>>) -> Self {
        self.history_payload = Setting::Replaced(keep.into());
        self
    }

    fn check(&self) -> Result<(Names, Option<Key>)> {
        let names = self.names.clone()?;
        refuse_reserved(names.text())?;
        for (what, setting) in [
            ("concurrency", self.concurrency),
            ("group concurrency", self.group_concurrency),
            ("burst", self.burst),
        ] {
            if setting == Setting::Replaced(Some(0)) {
                return Err(Error::invalid(format!(
                    "the {what} is 0; give 1 or more, or pause the name to stop it"
                )));
            }
        }
        if let Setting::Replaced(Some(age)) = self.history
            && age < Duration::from_millis(1)
        {
            return Err(Error::invalid(format!(
                "a history of {age:?} is too short; give 1ms or more, or turn it off"
            )));
        }
        let group = self.group.as_ref();
        let group = group.map(|it| Key::named("the group", it)).transpose()?;
        let has_group_limit =
            self.group_concurrency != Setting::Kept || self.group_rate != Setting::Kept;
        if let Some(group) = group.as_ref().filter(|_| !has_group_limit) {
            return Err(Error::invalid(format!(
                "the override for the group {group:?} has no group limit; \
                 give a group concurrency or a group rate"
            )));
        }
        let has_other = [self.concurrency, self.burst] != [Setting::Kept; 2]
            || self.rate != Setting::Kept
            || [self.fair, self.history_payload] != [Setting::Kept; 2]
            || self.history != Setting::Kept;
        if !has_group_limit && !has_other {
            return Err(Error::invalid(format!(
                "the change to the policy of {names:?} has no setting; give at least one"
            )));
        }
        Ok((names, group))
    }

    fn goes_by_group(&self) -> bool {
        self.fair == Setting::Replaced(Some(true))
            || matches!(self.group_concurrency, Setting::Replaced(Some(_)))
            || matches!(self.group_rate, Setting::Replaced(Some(_)))
    }

    fn apply(&self, policy: &mut Policy, of_group: Option<&mut GroupLimits>) {
        self.concurrency.apply(&mut policy.concurrency);
        self.rate.apply(&mut policy.rate);
        self.burst.apply(&mut policy.burst);
        self.fair.apply(&mut policy.fair);
        self.history.apply(&mut policy.history);
        self.history_payload.apply(&mut policy.history_payload);
        let limits = of_group.unwrap_or(&mut policy.each_group);
        self.group_concurrency.apply(&mut limits.concurrency);
        self.group_rate.apply(&mut limits.rate);
    }
}

pub(crate) fn set<S: Store + Inspect + ?Sized>(tx: &mut S, change: &PolicyChange) -> Result<bool> {
    let (names, group) = change.check()?;
    groups_of(tx)?;
    if change.history != Setting::Kept || change.history_payload != Setting::Kept {
        history_of(tx)?;
    }
    let (mut revision, now) = lock_policies(tx)?;
    let mut keys = vec![stored::policy_key(&names, None)];
    keys.extend(group.iter().map(|it| stored::policy_key(&names, Some(it))));
    let before = read_records_of(tx)?.get(&keys)?.values;

    // What cannot be read is replaced, so that an operator can mend it.
    let read = |index: usize| before.get(index).and_then(Option::as_deref);
    let policy = read(0).and_then(|value| stored::read_policy(names.clone(), value));
    let mut policy = policy.unwrap_or_else(|| Policy::new(names));
    let mut of_group = read(1).and_then(stored::read_override).unwrap_or_default();
    let old_age = policy.history;
    change.apply(&mut policy, group.is_some().then_some(&mut of_group));

    let mut changes = Vec::new();
    revision.has_had_history |= policy.history.is_some();
    if let (Some(age), None) = (old_age, policy.history) {
        changes.push(former::note(&policy.names, age, &mut revision, now));
    }
    let after = [stored::policy(&policy), stored::group_override(of_group)];
    let count_before = revision.count;
    for ((key, before), after) in keys.into_iter().zip(before).zip(after) {
        if before != after {
            revision.count += usize::from(after.is_some());
            revision.count = revision.count.saturating_sub(usize::from(before.is_some()));
            changes.push(change_to(key, after));
        }
    }
    if revision.count > count_before.max(limits::POLICIES) {
        return Err(Error::invalid(format!(
            "the outbox would have {} policies and overrides; the limit is {}, so clear some, \
             or set one for a prefix",
            revision.count,
            limits::POLICIES
        )));
    }
    if change.goes_by_group() {
        groups_of(tx)?.index_groups()?;
    }
    save(tx, revision, changes)
}

pub(crate) fn clear<S: Store + Inspect + ?Sized>(tx: &mut S, names: &Names) -> Result<bool> {
    let (mut revision, now) = lock_policies(tx)?;
    let key = stored::policy_key(names, None);
    let records = records_under(read_records_of(tx)?, &key)?;
    let own = records.first().filter(|record| record.key == key);
    let age = own.and_then(|own| stored::read_policy(names.clone(), &own.value)?.history);
    let noted = age.map(|age| former::note(names, age, &mut revision, now));
    revision.count = revision.count.saturating_sub(records.len());
    let deletes = records.into_iter().map(|it| RecordChange::Delete(it.key));
    save(tx, revision, deletes.chain(noted).collect())
}

fn change_to(key: RecordKey, value: Option<Vec<u8>>) -> RecordChange {
    match value {
        Some(value) => RecordChange::Put(Record::new(key, value, None)),
        None => RecordChange::Delete(key),
    }
}

fn lock_policies<S: Store + ?Sized>(tx: &mut S) -> Result<(Revision, Timestamp)> {
    let mut locked = records_of(tx)?.lock(&[stored::POLICY_REVISION.into()])?;
    Ok((
        Revision::read(locked.values.pop().flatten().as_deref()),
        locked.now,
    ))
}

fn save<S: Store + ?Sized>(
    tx: &mut S,
    revision: Revision,
    mut changes: Vec<RecordChange>,
) -> Result<bool> {
    if changes.is_empty() {
        return Ok(false);
    }
    changes.push(revision.renewed(stored::POLICY_REVISION)?);
    let records = records_of(tx)?;
    records.apply(&changes)?;
    records.wake_workers()?;
    Ok(true)
}
