//! What policies promise, as plain code. It judges each job that a claim takes.

use std::collections::{BTreeMap, BTreeSet};

use storage_core::{JobId, Priority};

pub(super) type Group = Option<&'static str>;

/// Longest first. `_` would match the `b` of `abx` in a pattern for `LIKE`.
pub(super) const POLICIES: [&str; 3] = ["a_x", "a_*", "a*"];
/// The one group that can have an override.
pub(super) const OVERRIDDEN: &str = "g";

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Caps {
    pub(super) in_all: Option<u32>,
    pub(super) each_group: Option<u32>,
    pub(super) overridden: Option<u32>,
    pub(super) fair: Option<bool>,
}

/// The milliseconds between starts.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Rates {
    pub(super) in_all: Option<i64>,
    pub(super) each_group: Option<i64>,
}

#[derive(Clone, Debug)]
pub(super) struct Row {
    pub(super) id: JobId,
    pub(super) number: usize,
    pub(super) name: &'static str,
    pub(super) group: Group,
    pub(super) priority: Priority,
    pub(super) key: Option<u8>,
    pub(super) due: i64,
    pub(super) lease_end: Option<i64>,
    pub(super) attempts: u32,
    pub(super) lapses: u32,
}

/// Who shares a limit: the jobs that have it from one policy, and for a group limit are of one group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Sharers {
    All(usize),
    Group(usize, Group),
}

/// A rate may allow one start more than it must.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Start {
    Forbidden,
    Allowed,
    Required,
}

#[derive(Debug, Default)]
pub(super) struct Reference {
    pub(super) now: i64,
    /// In put order.
    pub(super) rows: Vec<Row>,
    pub(super) caps: [Caps; 3],
    pub(super) rates: [Rates; 3],
    pub(super) burst: i64,
    /// Until when a name, or one of its groups, is paused.
    pub(super) pauses: BTreeMap<(&'static str, Group), i64>,
    starts: BTreeMap<Sharers, Vec<i64>>,
}

/// The longest policy for `name` in which `setting` is set, and its value.
fn longest<T>(name: &str, setting: impl Fn(usize) -> Option<T>) -> Option<(usize, T)> {
    let matches = |policy: &usize| match POLICIES[*policy].strip_suffix('*') {
        Some(prefix) => name.starts_with(prefix),
        None => name == POLICIES[*policy],
    };
    let mut policies = (0..POLICIES.len()).filter(matches);
    policies.find_map(|policy| Some((policy, setting(policy)?)))
}

fn limits<T>(
    row: &Row,
    in_all: impl Fn(usize) -> Option<T>,
    of_group: impl Fn(usize) -> Option<T>,
) -> Vec<(Sharers, T)> {
    let in_all = longest(row.name, in_all).map(|(policy, it)| (Sharers::All(policy), it));
    let of_group = longest(row.name, of_group);
    let of_group = of_group.map(|(policy, it)| (Sharers::Group(policy, row.group), it));
    in_all.into_iter().chain(of_group).collect()
}

impl Reference {
    fn caps_of(&self, row: &Row) -> Vec<(Sharers, u32)> {
        let of_group = |policy: usize| {
            let caps = self.caps[policy];
            let own = caps.overridden.filter(|_| row.group == Some(OVERRIDDEN));
            own.or(caps.each_group)
        };
        limits(row, |policy| self.caps[policy].in_all, of_group)
    }

    fn rates_of(&self, row: &Row) -> Vec<(Sharers, i64)> {
        let rates = |policy: usize| self.rates[policy];
        limits(row, |it| rates(it).in_all, |it| rates(it).each_group)
    }

    pub(super) fn is_fair(&self, name: &str) -> bool {
        longest(name, |policy| self.caps[policy].fair).is_some_and(|(_, fair)| fair)
    }

    pub(super) fn is_live(&self, row: &Row) -> bool {
        row.lease_end.is_some_and(|end| end > self.now)
    }

    pub(super) fn share_a_cap(&self, one: &Row, other: &Row) -> bool {
        let shares = |(own, _): &(Sharers, u32)| self.counts_against(other, *own);
        self.caps_of(one).iter().any(shares)
    }

    fn counts_against(&self, row: &Row, sharers: Sharers) -> bool {
        self.caps_of(row).iter().any(|(own, _)| *own == sharers)
    }

    /// The jobs of one name and priority that are neither blocked nor leased, in order.
    pub(super) fn line(&self, name: &str, priority: Priority) -> Vec<&Row> {
        let mut keys = BTreeSet::new();
        let is_head = |row: &&Row| row.key.is_none_or(|key| keys.insert(key));
        let mut line = Vec::from_iter(self.rows.iter().filter(is_head));
        line.retain(|row| (row.name, row.priority) == (name, priority) && !self.is_live(row));
        line.sort_by_key(|row| row.due);
        line
    }

    /// The same, with only those that are at least as free to start as `least`.
    pub(super) fn startable(&self, name: &str, priority: Priority, least: Start) -> Vec<&Row> {
        let mut line = self.line(name, priority);
        line.retain(|row| self.judge(row) >= least);
        line
    }

    fn judge(&self, row: &Row) -> Start {
        let is_paused = |group| self.pauses.get(&(row.name, group)) > Some(&self.now);
        let is_full = |&(sharers, cap): &(Sharers, u32)| {
            let live = self.rows.iter().filter(|it| self.is_live(it));
            live.filter(|it| self.counts_against(it, sharers)).count() >= cap as usize
        };
        if row.due > self.now
            || is_paused(None)
            || is_paused(row.group)
            || self.caps_of(row).iter().any(is_full)
        {
            return Start::Forbidden;
        }
        let rates = self.rates_of(row).into_iter();
        let verdicts = rates.map(|(sharers, interval)| self.judge_rate(sharers, interval));
        verdicts.min().unwrap_or(Start::Required)
    }

    /// By the span, ending now, that one more start would put furthest ahead of the rate.
    fn judge_rate(&self, sharers: Sharers, interval: i64) -> Start {
        let starts = self.starts.get(&sharers).into_iter().flatten().rev();
        let spans = starts.zip(2..);
        let ahead = spans.map(|(since, count)| count - (self.now - since) / interval);
        match ahead.max().unwrap_or(1) - self.burst {
            ..=0 => Start::Required,
            1 => Start::Allowed,
            _ => Start::Forbidden,
        }
    }

    /// Leases the job at `index`.
    pub(super) fn start(&mut self, index: usize, lease_end: i64) {
        for (sharers, _) in self.rates_of(&self.rows[index]) {
            self.starts.entry(sharers).or_default().push(self.now);
        }
        let row = &mut self.rows[index];
        match row.lease_end.replace(lease_end) {
            Some(_) => row.lapses += 1,
            None => row.attempts += 1,
        }
    }
}
