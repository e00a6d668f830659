//! Pauses of one group, and pauses that end by themselves.
//!
//! A whole name's pause with no end is the backend's own, which every claim obeys. The others are
//! records. Workers keep those of names in memory, and look up a group's when its turn comes.

use std::time::Duration;

use super::names::refuse_reserved;
use super::stored::{self, NamePauses, Revision};
use crate::backend::{ReadRecords, Record, RecordChange};
use crate::job::new_job::check_due;
use crate::store::groups::groups_of;
use crate::store::records::{lacks_records, read_records_of, records_of, records_under};
use crate::{Inspect, Key, Name, Result, Steer, Store, Timestamp, When};

/// A name's note that it has paused groups outlasts them by this much. Otherwise each new pause
/// would rewrite the note, and make every worker read it again.
const NOTE_MARGIN: Duration = Duration::from_secs(60);

/// A request to stop claims of a name, or of one of its groups. Jobs that are leased may finish.
///
/// ```
/// use std::time::Duration;
/// use storage_core::Pause;
/// use storage_core::prelude::*;
/// # let store = storage_memory::MemoryStore::new();
///
/// store.set_pause(Pause::new("webhook.post").group("acme").until(Duration::from_secs(30)))?;
/// assert!(store.resume_group("webhook.post", "acme")?);
/// # Ok::<(), storage_core::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a pause does nothing until it is given to `set_pause`"]
pub struct Pause {
    name: String,
    group: Option<String>,
    until: Option<When>,
}

impl Pause {
    /// A pause of every version and group of `name`, until it is resumed.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            group: None,
            until: None,
        }
    }

    /// Pauses only `group`.
    pub fn group(mut self, group: impl AsRef<str>) -> Self {
        self.group = Some(group.as_ref().to_owned());
        self
    }

    /// Ends by itself at a [`Timestamp`], or after a [`Duration`].
    pub fn until(mut self, when: impl Into<When>) -> Self {
        self.until = Some(when.into());
        self
    }

    pub(crate) fn check(&self) -> Result<(Name, PauseScope, Option<When>)> {
        let name = Name::new(&self.name)?;
        let scope = match &self.group {
            Some(group) => PauseScope::Group(Some(Key::named("the group", group)?)),
            None => PauseScope::Name,
        };
        Ok((name, scope, self.until.map(check_due).transpose()?))
    }
}

/// What a pause stops, within its name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum PauseScope {
    /// Every job.
    Name,
    /// The jobs of this group, or those with no group.
    Group(Option<Key>),
}

/// A pause that has an end or a group, and is in force.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Paused {
    /// The jobs' name.
    pub name: Name,
    /// Which of them.
    pub scope: PauseScope,
    /// When it ends by itself.
    pub until: Option<Timestamp>,
}

/// What becomes of a pause that is there already.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Existing {
    Replace,
    KeepIfLonger,
}

pub(crate) fn set<S: Store + Steer + Inspect + ?Sized>(tx: &mut S, pause: &Pause) -> Result<bool> {
    let (name, scope, until) = pause.check()?;
    if scope == PauseScope::Name && until.is_none() {
        return set_for_name(tx, &name, true);
    }
    refuse_reserved(name.as_str())?;
    let until = until.unwrap_or(When::At(Timestamp::MAX));
    let mut has_changed = store(tx, &name, &scope, until, Existing::Replace)?;
    if scope == PauseScope::Name {
        has_changed |= tx.set_paused(&name, false)?;
    }
    Ok(has_changed)
}

/// Pauses `name` with no end, or resumes it. Either replaces a pause of it that has an end.
pub(crate) fn set_for_name<S: Store + Steer + Inspect + ?Sized>(
    tx: &mut S,
    name: &Name,
    paused: bool,
) -> Result<bool> {
    let stored = read_records_of(tx).and_then(|it| it.get(&[stored::name_pauses_key(name)]));
    let had_end = match stored {
        Ok(stored) if stored.values.iter().any(Option::is_some) => {
            store(tx, name, &PauseScope::Name, When::NOW, Existing::Replace)?
        }
        Err(error) if !lacks_records(&error) => return Err(error),
        Ok(_) | Err(_) => false,
    };
    Ok(tx.set_paused(name, paused)? || had_end)
}

pub(crate) fn resume_group<S: Store + Inspect + ?Sized>(
    tx: &mut S,
    name: &Name,
    group: Option<Key>,
) -> Result<bool> {
    store(
        tx,
        name,
        &PauseScope::Group(group),
        When::NOW,
        Existing::Replace,
    )
}

/// For a handler's failure, which must not cut an operator's pause short.
pub(crate) fn extend<S: Store + Inspect + ?Sized>(
    tx: &mut S,
    name: &Name,
    scope: &PauseScope,
    until: When,
) -> Result<()> {
    store(tx, name, scope, until, Existing::KeepIfLonger).map(drop)
}

/// Makes the pause end at `until`, and returns whether that changed anything.
fn store<S: Store + Inspect + ?Sized>(
    tx: &mut S,
    name: &Name,
    scope: &PauseScope,
    until: When,
    existing: Existing,
) -> Result<bool> {
    groups_of(tx)?;
    let now = records_of(tx)?.lock(&[stored::PAUSE_REVISION.into()])?.now;
    let mut keys = vec![stored::name_pauses_key(name)];
    if let PauseScope::Group(group) = scope {
        keys.push(stored::group_pause_key(name, group.as_ref()));
    }
    let values = read_records_of(tx)?.get(&keys)?.values;
    let value = |index: usize| values.get(index).and_then(Option::as_deref);
    let mut pauses = NamePauses::read(value(0));

    let old = match scope {
        PauseScope::Name => pauses.whole,
        PauseScope::Group(_) => stored::read_time(value(1)),
    };
    let (old, until) = (old.max(now), until.resolve(now).max(now));
    if until == old || (until < old && existing == Existing::KeepIfLonger) {
        return Ok(false);
    }
    let record = |key, value, end: Timestamp| {
        if end <= now {
            return RecordChange::Delete(key);
        }
        RecordChange::Put(Record::new(key, value, Some(end)))
    };

    let mut changes = Vec::new();
    match keys.get(1) {
        None => pauses.whole = until,
        Some(key) => {
            groups_of(tx)?.index_groups()?;
            changes.push(record(key.clone(), stored::time(until), until));
            if old < until && until <= pauses.groups {
                return records_of(tx)?.apply(&changes).map(|()| true);
            }
            pauses.groups = until.saturating_add(NOTE_MARGIN).max(pauses.groups);
            if old == Timestamp::MAX {
                pauses.groups = until.max(last_end_of_others(read_records_of(tx)?, name, key)?);
            }
        }
    }
    let end = pauses.whole.max(pauses.groups);
    changes.push(record(keys.swap_remove(0), pauses.encode(), end));
    changes.push(Revision::default().renewed(stored::PAUSE_REVISION)?);
    let records = records_of(tx)?;
    records.apply(&changes)?;
    records.wake_workers()?;
    Ok(true)
}

/// When the last pause ends that a group of `name` has, leaving out the one under `key`.
fn last_end_of_others(tx: &mut dyn ReadRecords, name: &Name, key: &[u8]) -> Result<Timestamp> {
    let records = records_under(tx, &stored::group_pause_key(name, None))?;
    let others = records.iter().filter(|record| record.key != key);
    let ends = others.map(|record| stored::read_time(Some(&record.value)));
    Ok(ends.max().unwrap_or(Timestamp::MIN))
}

/// Every pause that is a record and is in force, sorted.
pub(crate) fn list<S: Inspect + ?Sized>(tx: &mut S) -> Result<Vec<Paused>> {
    let records = read_records_of(tx)?;
    let now = records.get(&[])?.now;
    let of_names = stored::read_name_pauses(records)?.into_iter();
    let of_names = of_names.map(|(name, pauses)| (name, PauseScope::Name, pauses.whole));
    let of_groups = stored::read_group_pauses(records)?.into_iter();
    let of_groups = of_groups.map(|(name, group, end)| (name, PauseScope::Group(group), end));
    let in_force = of_names.chain(of_groups).filter(|(.., end)| *end > now);
    let mut pauses = Vec::from_iter(in_force.map(|(name, scope, end)| Paused {
        name,
        scope,
        until: (end < Timestamp::MAX).then_some(end),
    }));
    pauses.sort();
    Ok(pauses)
}
