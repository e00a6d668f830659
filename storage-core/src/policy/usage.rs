//! How much of each limit is in use, within one transaction.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::bucket::Bucket;
use super::rules::{NameRules, Rules, Setting};
use super::stored;
use crate::backend::{Fetched, RecordChange, RecordKey, Slot};
use crate::store::records::{read_records_of, records_of};
use crate::{Inspect, Key, Limit, Rate, Result, Store, Timestamp};

/// Why a job may not start now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Hold {
    pub(crate) limit: Limit,
    /// When it ends, unless a job's end or an operator ends it sooner.
    pub(crate) until: Timestamp,
}

/// Who shares a limit on concurrency: a policy's number, and for a group limit the group.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Sharers {
    All(usize),
    Group(usize, Option<Key>),
}

#[derive(Clone, Copy, Debug)]
struct Slots {
    taken: u32,
    first_end: Timestamp,
}

#[derive(Debug)]
pub(crate) struct Usage {
    pub(crate) now: Timestamp,
    slots: FxHashMap<Sharers, Slots>,
    /// For each policy, the most slots that one group has had.
    busiest_group: FxHashMap<usize, u32>,
    records: FxHashMap<RecordKey, Option<Vec<u8>>>,
    /// The starts of this transaction, and each bucket as it was before them.
    starts: BTreeMap<RecordKey, (Bucket, u32)>,
}

/// The limits on concurrency that a job counts against.
fn caps(rules: &NameRules, group: Option<&Key>) -> impl Iterator<Item = (Sharers, u32)> + use<> {
    let total = rules.concurrency();
    let own = rules.group_concurrency(group);
    let total = total.map(|it| (Sharers::All(it.from.number), it.value));
    let own = own.map(|it| (Sharers::Group(it.from.number, group.cloned()), it.value));
    total.into_iter().chain(own)
}

/// A rate that a job counts against, and the key of its bucket.
struct Meter {
    key: RecordKey,
    rate: Rate,
    burst: u32,
}

fn name_bucket(rules: &NameRules) -> Option<Meter> {
    let Setting { from, value: rate } = rules.rate()?;
    let (key, burst) = (stored::bucket_key(&from.policy.names), rules.burst(from));
    Some(Meter { key, rate, burst })
}

fn group_bucket(rules: &NameRules, group: Option<&Key>) -> Option<Meter> {
    let Setting { from, value: rate } = rules.group_rate(group)?;
    let key = stored::group_bucket_key(&from.policy.names, group);
    let burst = rules.burst(from);
    Some(Meter { key, rate, burst })
}

fn buckets_of(rules: &NameRules, group: Option<&Key>) -> impl Iterator<Item = Meter> + use<> {
    name_bucket(rules)
        .into_iter()
        .chain(group_bucket(rules, group))
}

impl Usage {
    pub(crate) fn new(now: Timestamp) -> Self {
        Self {
            now,
            slots: FxHashMap::default(),
            busiest_group: FxHashMap::default(),
            records: FxHashMap::default(),
            starts: BTreeMap::new(),
        }
    }

    pub(super) fn add_records(&mut self, keys: Vec<RecordKey>, fetched: Fetched) {
        self.records.extend(keys.into_iter().zip(fetched.values));
    }

    fn load<S: Inspect + ?Sized>(&mut self, tx: &mut S, mut keys: Vec<RecordKey>) -> Result<()> {
        keys.retain(|key| !self.records.contains_key(key));
        keys.sort_unstable();
        keys.dedup();
        if !keys.is_empty() {
            let fetched = read_records_of(tx)?.get(&keys)?;
            self.add_records(keys, fetched);
        }
        Ok(())
    }

    /// Reads what [`hold_on_name`](Self::hold_on_name) needs, apart from the slots.
    pub(crate) fn load_names<'a, S: Inspect + ?Sized>(
        &mut self,
        tx: &mut S,
        names: impl IntoIterator<Item = &'a NameRules>,
    ) -> Result<()> {
        let buckets = names.into_iter().filter_map(name_bucket);
        self.load(tx, buckets.map(|it| it.key).collect())
    }

    /// Reads what [`hold_on_group`](Self::hold_on_group) needs, apart from the slots.
    pub(crate) fn load_groups<'a, S: Inspect + ?Sized>(
        &mut self,
        tx: &mut S,
        groups: impl IntoIterator<Item = (&'a NameRules, Option<&'a Key>)>,
    ) -> Result<()> {
        let mut keys = Vec::new();
        for (rules, group) in groups {
            keys.extend(group_bucket(rules, group).map(|it| it.key));
            keys.extend(self.pause_key(rules, group));
        }
        self.load(tx, keys)
    }

    fn pause_key(&self, rules: &NameRules, group: Option<&Key>) -> Option<RecordKey> {
        let may_be_paused = rules.has_group_pauses(self.now);
        may_be_paused.then(|| stored::group_pause_key(&rules.name, group))
    }

    fn value(&self, key: &RecordKey) -> Option<&[u8]> {
        self.records.get(key)?.as_deref()
    }

    pub(crate) fn add_slots(&mut self, rules: &mut Rules, slots: &[Slot]) {
        for slot in slots {
            self.take_slots(&rules.of(&slot.name), slot.group.as_ref(), slot.lease_end);
        }
    }

    fn take_slots(&mut self, rules: &NameRules, group: Option<&Key>, lease_end: Timestamp) {
        for (sharers, _) in caps(rules, group) {
            let slots = self.slots.entry(sharers.clone()).or_insert(Slots {
                taken: 0,
                first_end: lease_end,
            });
            slots.taken += 1;
            slots.first_end = slots.first_end.min(lease_end);
            if let Sharers::Group(policy, _) = sharers {
                let busiest = self.busiest_group.entry(policy).or_default();
                *busiest = slots.taken.max(*busiest);
            }
        }
    }

    fn taken(&self, sharers: &Sharers) -> u32 {
        self.slots.get(sharers).map_or(0, |slots| slots.taken)
    }

    fn slots_hold(&self, sharers: &Sharers, cap: u32, limit: Limit) -> Option<Hold> {
        let until = self
            .slots
            .get(sharers)
            .filter(|it| it.taken >= cap)?
            .first_end;
        Some(Hold { limit, until })
    }

    fn rate_hold(&self, Meter { key, rate, burst }: Meter, limit: Limit) -> Option<Hold> {
        let bucket = match self.starts.get(&key) {
            Some((bucket, starts)) => bucket.after_starts(*starts),
            None => Bucket::read(self.value(&key), rate, burst, self.now),
        };
        let until = bucket.full_until(burst)?;
        Some(Hold { limit, until })
    }

    fn pause_hold(&self, until: Timestamp, limit: Limit) -> Option<Hold> {
        (until > self.now).then_some(Hold { limit, until })
    }

    /// What holds back every job of a name.
    pub(crate) fn hold_on_name(&self, rules: &NameRules) -> Option<Hold> {
        let slots = || {
            let Setting { from, value } = rules.concurrency()?;
            self.slots_hold(&Sharers::All(from.number), value, Limit::Concurrency)
        };
        self.pause_hold(rules.pauses.whole, Limit::Pause)
            .or_else(slots)
            .or_else(|| self.rate_hold(name_bucket(rules)?, Limit::Rate))
    }

    /// What holds back the jobs of one group of a name, as far as its records have been read.
    pub(crate) fn hold_on_group(&self, rules: &NameRules, group: Option<&Key>) -> Option<Hold> {
        let pause = || {
            let until = stored::read_time(self.value(&self.pause_key(rules, group)?));
            self.pause_hold(until, Limit::GroupPause)
        };
        let slots = || {
            let Setting { from, value } = rules.group_concurrency(group)?;
            let sharers = Sharers::Group(from.number, group.cloned());
            self.slots_hold(&sharers, value, Limit::GroupConcurrency)
        };
        let rate = || self.rate_hold(group_bucket(rules, group)?, Limit::GroupRate);
        pause().or_else(slots).or_else(rate)
    }

    /// Whether a job may be leased although it will not start at once. Such jobs take only the
    /// first half of a limit's slots, so that they keep no other worker idle.
    pub(super) fn can_reserve(&self, rules: &NameRules, group: Option<&Key>) -> bool {
        let has_rate = rules.rate().is_some() || rules.group_rate(group).is_some();
        !has_rate && caps(rules, group).all(|(sharers, cap)| self.taken(&sharers) < cap / 2)
    }

    /// The slots that jobs of a name could take, whatever their groups.
    pub(super) fn room(&self, rules: &NameRules) -> Room {
        let total = rules.concurrency();
        let total = total.map(|it| (it.value, self.taken(&Sharers::All(it.from.number))));
        let of_groups = rules.group_caps().filter_map(|policy| {
            let busiest = self.busiest_group.get(&policy.number);
            Some((policy.least_group_concurrency?, busiest.map_or(0, |it| *it)))
        });
        let mut room = Room {
            free: usize::MAX,
            reservable: usize::MAX,
        };
        for (cap, taken) in total.into_iter().chain(of_groups) {
            room.free = room.free.min(cap.saturating_sub(taken) as usize);
            room.reservable = room
                .reservable
                .min((cap / 2).saturating_sub(taken) as usize);
        }
        room
    }

    /// Counts the start of a job.
    pub(super) fn take(&mut self, rules: &NameRules, group: Option<&Key>) {
        self.take_slots(rules, group, Timestamp::MAX);
        for Meter { key, rate, burst } in buckets_of(rules, group) {
            let bucket = Bucket::read(self.value(&key), rate, burst, self.now);
            self.starts.entry(key).or_insert((bucket, 0)).1 += 1;
        }
    }

    /// Undoes a [`take`](Self::take).
    pub(super) fn give_back(&mut self, rules: &NameRules, group: Option<&Key>) {
        for (sharers, _) in caps(rules, group) {
            self.slots.entry(sharers).and_modify(|it| it.taken -= 1);
        }
        for Meter { key, .. } in buckets_of(rules, group) {
            self.starts
                .entry(key)
                .and_modify(|(_, starts)| *starts -= 1);
        }
    }

    /// The buckets after this transaction's starts. They count from when the last lease began,
    /// which on a server may be well after they were allowed.
    pub(super) fn into_changes(self, started_at: Timestamp) -> Vec<RecordChange> {
        let started_at = started_at.max(self.now);
        let used = self.starts.into_iter().filter(|(_, (_, it))| *it > 0);
        let change = |(key, (bucket, starts)): (RecordKey, (Bucket, u32))| {
            RecordChange::Put(bucket.drained(started_at).after_starts(starts).record(key))
        };
        used.map(change).collect()
    }
}

/// A start that has been counted against the rates of its name and group.
#[derive(Debug)]
pub(super) struct Permit {
    pub(super) rules: Arc<NameRules>,
    pub(super) group: Option<Key>,
}

/// Gives back `permits`, which this transaction has taken. It still has their policies locked.
pub(super) fn refund<S: Store + Inspect + ?Sized>(
    tx: &mut S,
    permits: impl IntoIterator<Item = Permit>,
) -> Result<()> {
    let mut buckets = BTreeMap::new();
    for Permit { rules, group } in permits {
        for Meter { key, rate, burst } in buckets_of(&rules, group.as_ref()) {
            buckets.entry(key).or_insert((rate, burst, 0)).2 += 1;
        }
    }
    if buckets.is_empty() {
        return Ok(());
    }
    let stored = read_records_of(tx)?.get(&Vec::from_iter(buckets.keys().cloned()))?;
    let changes = buckets.into_iter().zip(stored.values);
    let changes = changes.map(|((key, (rate, burst, starts)), value)| {
        let bucket = Bucket::read(value.as_deref(), rate, burst, stored.now);
        RecordChange::Put(bucket.without_starts(starts).record(key))
    });
    records_of(tx)?.apply(&Vec::from_iter(changes))
}

/// Slots that a name's limits on concurrency leave.
#[derive(Clone, Copy, Debug)]
pub(super) struct Room {
    pub(super) free: usize,
    /// Those of them that jobs may take ahead of their start.
    pub(super) reservable: usize,
}
