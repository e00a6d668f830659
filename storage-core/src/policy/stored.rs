//! The keys and values of the records that policies use.
//!
//! A key is a letter, and then texts with a NUL between them. `Names` are a text that starts with
//! `=` or `*`, and no group is the empty text. A reader ignores what follows the fields that it
//! knows, so a later release can add more.
//!
//! | Key | Value |
//! |---|---|
//! | `v`, `w` | The revision of the policies, and of the pauses |
//! | `p` names, group | A policy, or with a group its override |
//! | `h` names | The age of a history that was turned off, and how many were turned off before it |
//! | `n` name | Until when the name is paused, and until when any of its groups may be |
//! | `g` name, group | Until when the group is paused |
//! | `r` names | The bucket of a policy's rate. Claims under the policy lock this key |
//! | `r` names, group | The bucket of a group's rate |
//!
//! Other letters are taken too: `l` by the list of workers, `u` by jobs' progress, `a` by the agenda,
//! `c` by coalescing keys, and `f` and `i` by workflows.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::backend::{ReadRecords, Record, RecordChange, RecordKey};
use crate::encoding::{Decoder, Encoder};
use crate::job::id::random;
use crate::store::records::records_under;
use crate::{Error, ErrorKind, GroupLimits, Key, Name, Names, Policy, Rate, Result, Timestamp};

pub(super) const POLICY_REVISION: &[u8] = b"v";
pub(super) const PAUSE_REVISION: &[u8] = b"w";

fn names_key(letter: char, names: &Names) -> String {
    format!("{letter}{}", names_text(names))
}

pub(crate) fn names_text(names: &Names) -> String {
    let form = if names.is_prefix() { '*' } else { '=' };
    format!("{form}{}", names.text())
}

pub(crate) fn read_names(text: &str) -> Option<Names> {
    match text.split_at_checked(1)? {
        ("*", prefix) => Names::prefix(prefix).ok(),
        (_, name) => Some(Names::exact(&Name::new(name).ok()?)),
    }
}

fn with_group(key: String, group: Option<&Key>) -> RecordKey {
    [key.as_str(), "\0", group.map_or("", Key::as_str)]
        .concat()
        .into()
}

pub(super) fn policy_key(names: &Names, group: Option<&Key>) -> RecordKey {
    with_group(names_key('p', names), group)
}

pub(super) fn former_history_key(names: &Names) -> RecordKey {
    names_key('h', names).into()
}

pub(super) fn name_pauses_key(name: &Name) -> RecordKey {
    format!("n{name}").into()
}

pub(super) fn group_pause_key(name: &Name, group: Option<&Key>) -> RecordKey {
    with_group(format!("g{name}"), group)
}

pub(super) fn bucket_key(names: &Names) -> RecordKey {
    names_key('r', names).into()
}

pub(super) fn group_bucket_key(names: &Names, group: Option<&Key>) -> RecordKey {
    with_group(names_key('r', names), group)
}

/// The text after a key's letter, and its group.
fn split_key(key: &[u8]) -> Option<(&str, Option<Key>)> {
    let (text, group) = str::from_utf8(key.get(1..)?).ok()?.split_once('\0')?;
    match group {
        "" => Some((text, None)),
        group => Some((text, Some(Key::new(group).ok()?))),
    }
}

/// By this a worker learns that what it has read is out of date.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Revision {
    /// How many policies and overrides there are.
    pub(super) count: usize,
    /// If not, there is no history to prune or to reopen.
    pub(super) has_had_history: bool,
    /// How often a history has been turned off.
    pub(super) former_histories: u32,
}

impl Revision {
    pub(super) fn read(value: Option<&[u8]>) -> Self {
        let input = &mut Decoder(value.unwrap_or_default());
        let (count, _random, flag) = (input.u32(), input.i64(), input.u8());
        Self {
            count: count.unwrap_or(0) as usize,
            has_had_history: flag == Some(1),
            former_histories: input.u32().unwrap_or(0),
        }
    }

    /// It is random, since a counter would repeat after a rollback or a restore.
    pub(super) fn renewed(self, key: &[u8]) -> Result<RecordChange> {
        let mut value = Vec::new();
        value.u32(self.count as u32).u64(random()?);
        value
            .u8(self.has_had_history.into())
            .u32(self.former_histories);
        Ok(RecordChange::Put(Record::new(key.into(), value, None)))
    }
}

pub(super) fn write_rate(out: &mut Vec<u8>, rate: Option<Rate>) {
    out.u32(rate.map_or(0, Rate::starts))
        .i64(rate.map_or(0, |rate| crate::time::millis(rate.period())));
}

pub(super) fn read_rate(input: &mut Decoder<'_>) -> Option<Option<Rate>> {
    match (input.u32()?, u64::try_from(input.i64()?).ok()?) {
        (0, _) => Some(None),
        (starts, period) => Some(Some(Rate::new(starts, Duration::from_millis(period)).ok()?)),
    }
}

fn read_limit(input: &mut Decoder<'_>) -> Option<Option<u32>> {
    input.u32().map(|limit| (limit > 0).then_some(limit))
}

fn write_group_limits(out: &mut Vec<u8>, limits: GroupLimits) {
    out.u32(limits.concurrency.unwrap_or(0));
    write_rate(out, limits.rate);
}

fn read_group_limits(input: &mut Decoder<'_>) -> Option<GroupLimits> {
    Some(GroupLimits {
        concurrency: read_limit(input)?,
        rate: read_rate(input)?,
    })
}

/// Zero stands for "not set", and a value with nothing set is not stored.
fn unless_empty(value: Vec<u8>) -> Option<Vec<u8>> {
    value.iter().any(|&byte| byte != 0).then_some(value)
}

/// All but its names and overrides.
pub(super) fn policy(policy: &Policy) -> Option<Vec<u8>> {
    let mut out = Vec::new();
    out.u32(policy.concurrency.unwrap_or(0));
    write_rate(&mut out, policy.rate);
    out.u32(policy.burst.unwrap_or(0));
    write_group_limits(&mut out, policy.each_group);
    write_choice(&mut out, policy.fair);
    out.i64(policy.history.map_or(0, crate::time::millis));
    write_choice(&mut out, policy.history_payload);
    unless_empty(out)
}

fn write_choice(out: &mut Vec<u8>, choice: Option<bool>) {
    out.u8(match choice {
        None => 0,
        Some(true) => 1,
        Some(false) => 2,
    });
}

fn read_choice(input: &mut Decoder<'_>) -> Option<Option<bool>> {
    input.u8().map(|choice| (choice > 0).then_some(choice == 1))
}

pub(super) fn read_policy(names: Names, value: &[u8]) -> Option<Policy> {
    let input = &mut Decoder(value);
    Some(Policy {
        concurrency: read_limit(input)?,
        rate: read_rate(input)?,
        burst: read_limit(input)?,
        each_group: read_group_limits(input)?,
        fair: read_choice(input)?,
        history: input
            .u64()
            .map(|age| (age > 0).then(|| Duration::from_millis(age)))?,
        history_payload: read_choice(input)?,
        ..Policy::new(names)
    })
}

pub(super) fn group_override(limits: GroupLimits) -> Option<Vec<u8>> {
    let mut out = Vec::new();
    write_group_limits(&mut out, limits);
    unless_empty(out)
}

pub(super) fn read_override(value: &[u8]) -> Option<GroupLimits> {
    read_group_limits(&mut Decoder(value))
}

/// Every policy with its overrides, sorted by its names.
pub(crate) fn read_policies(tx: &mut dyn ReadRecords) -> Result<Vec<Policy>> {
    let mut policies = BTreeMap::new();
    for record in records_under(tx, b"p")? {
        // To go on without it would be to pass a limit in silence.
        if add_policy(&mut policies, &record).is_none() {
            let key = String::from_utf8_lossy(&record.key);
            let message =
                format!("the policy under {key:?} cannot be read; clear it, and set it again");
            return Err(Error::new(ErrorKind::Corrupt, message));
        }
    }
    Ok(policies.into_values().collect())
}

/// A policy's own record sorts before those of its overrides.
fn add_policy(policies: &mut BTreeMap<Names, Policy>, record: &Record) -> Option<()> {
    let (names, group) = split_key(&record.key)?;
    let names = read_names(names)?;
    let policy = policies.entry(names.clone());
    let policy = policy.or_insert_with(|| Policy::new(names.clone()));
    match group {
        None => *policy = read_policy(names, &record.value)?,
        Some(group) => {
            let limits = read_override(&record.value)?;
            policy.overrides.insert(group, limits);
        }
    }
    Some(())
}

pub(super) fn time(time: Timestamp) -> Vec<u8> {
    time.as_millis().to_be_bytes().into()
}

/// The earliest time, if there is none.
pub(super) fn read_time(value: Option<&[u8]>) -> Timestamp {
    Timestamp::clamped(value.and_then(|it| Decoder(it).i64()).unwrap_or(0))
}

/// When the pauses of one name end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct NamePauses {
    pub(super) whole: Timestamp,
    /// No pause of one of its groups ends later.
    pub(super) groups: Timestamp,
}

impl NamePauses {
    pub(super) fn read(value: Option<&[u8]>) -> Self {
        Self {
            whole: read_time(value),
            groups: read_time(value.and_then(|value| value.get(size_of::<i64>()..))),
        }
    }

    pub(super) fn encode(self) -> Vec<u8> {
        [time(self.whole), time(self.groups)].concat()
    }
}

pub(super) fn read_name_pauses(tx: &mut dyn ReadRecords) -> Result<BTreeMap<Name, NamePauses>> {
    let read = |record: Record| {
        let name = Name::new(str::from_utf8(record.key.get(1..)?).ok()?).ok()?;
        Some((name, NamePauses::read(Some(&record.value))))
    };
    let records = records_under(tx, b"n")?;
    Ok(records.into_iter().filter_map(read).collect())
}

pub(super) fn read_group_pauses(
    tx: &mut dyn ReadRecords,
) -> Result<Vec<(Name, Option<Key>, Timestamp)>> {
    let read = |record: Record| {
        let (name, group) = split_key(&record.key)?;
        Some((Name::new(name).ok()?, group, read_time(Some(&record.value))))
    };
    let records = records_under(tx, b"g")?;
    Ok(records.into_iter().filter_map(read).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::encoding::testing::{check_layout, check_record, literal};

    fn limits() -> Result<GroupLimits> {
        Ok(GroupLimits {
            concurrency: Some(5),
            rate: Some(Rate::new(6, Duration::from_millis(7))?),
        })
    }

    #[test]
    fn a_policy_with_every_setting_is_frozen() -> Result<()> {
        let names = Names::prefix("a.")?;
        let value = Policy {
            concurrency: Some(1),
            rate: Some(Rate::new(2, Duration::from_millis(3))?),
            burst: Some(4),
            each_group: limits()?,
            fair: Some(false),
            history: Some(Duration::from_millis(8)),
            history_payload: Some(true),
            ..Policy::new(names.clone())
        };
        let stored = "00000001 00000002 0000000000000003 00000004
            00000005 00000006 0000000000000007 02 0000000000000008 01";
        let write = |it: &Policy| policy(it).unwrap();
        check_record(&value, stored, write, |it| read_policy(names.clone(), it));
        Ok(())
    }

    #[test]
    fn an_override_is_frozen() -> Result<()> {
        let write = |it: &GroupLimits| group_override(*it).unwrap();
        let stored = "00000005 00000006 0000000000000007";
        check_record(&limits()?, stored, write, read_override);
        Ok(())
    }

    #[test]
    fn the_key_of_a_policy_is_frozen() -> Result<()> {
        let write = |(names, group): &(Names, Option<Key>)| policy_key(names, group.as_ref());
        let read = |key: &[u8]| {
            let (names, group) = split_key(key)?;
            Some((read_names(names)?, group))
        };
        let of_group = (Names::exact(&Name::new("a.b")?), Some(Key::new("acme")?));
        check_layout(&of_group, "`p=a.b` 00 `acme`", write, read);
        check_layout(&(Names::prefix("a.")?, None), "`p*a.` 00", write, read);
        Ok(())
    }

    #[test]
    fn the_pauses_of_a_name_are_frozen() {
        let pauses = NamePauses {
            whole: Timestamp::clamped(1),
            groups: Timestamp::clamped(2),
        };
        let read = |it: &[u8]| Some(NamePauses::read(Some(it)));
        check_layout(
            &pauses,
            "0000000000000001 0000000000000002",
            |it| it.encode(),
            read,
        );
    }

    #[test]
    fn a_revision_is_frozen_but_for_its_random_number() {
        let read = |value: &[u8]| Revision::read(Some(value));
        let write = |revision: Revision| match revision.renewed(POLICY_REVISION) {
            Ok(RecordChange::Put(record)) => record.value,
            other => panic!("{other:?}"),
        };
        let stored = literal("00000002 0123456789abcdef 01 00000003");
        let it = read(&stored);
        assert_eq!(
            (it.count, it.has_had_history, it.former_histories),
            (2, true, 3)
        );
        let mut written = write(it);
        written[4..12].copy_from_slice(&stored[4..12]);
        assert_eq!(written, stored);
    }
}
