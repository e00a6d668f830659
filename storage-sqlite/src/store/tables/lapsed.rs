//! Lapsed leases, in claim order.
//!
//! The index has leases in the order of their ends, but a lapsed job keeps its old place in line.
//! To sort them all in each claim would make retaking them quadratic, so a handle that finds many
//! remembers their order. Later claims add the leases that have lapsed since, and check each job
//! against its row before they take it. So the memory may hold too much, but never too little.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use storage_core::{Kind, Result, Timestamp};

use super::Tables;
use super::query::{Row, params};
use crate::database::lock;

/// Up to this many are sorted anew by each claim, which rests on no memory.
const FEW: usize = 256;

/// A lapsed job's place in line, as its row has it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Entry {
    pub(super) priority: i64,
    pub(super) due: i64,
    pub(super) seq: i64,
}

/// The lapsed leases of one kind.
pub(super) struct Line {
    entries: BTreeSet<Entry>,
    /// Every lease that ends at or before this time is among the entries.
    through: i64,
    /// What `through` goes back to if the open transaction is undone.
    committed_through: i64,
    /// The entries that come back if the open transaction is undone.
    removed: Vec<Entry>,
}

impl Line {
    fn new() -> Self {
        Self {
            entries: BTreeSet::new(),
            through: i64::MIN,
            committed_through: i64::MIN,
            removed: Vec::new(),
        }
    }

    /// The entry that follows `previous`, or the first.
    pub(super) fn next(&self, previous: Option<Entry>) -> Option<Entry> {
        use std::ops::Bound::{Excluded, Unbounded};
        let from = previous.map_or(Unbounded, Excluded);
        self.entries.range((from, Unbounded)).next().copied()
    }

    /// Forgets a job that is no longer lapsed. If it lapses again, that is after `through`.
    pub(super) fn remove(&mut self, entry: Entry) {
        self.entries.remove(&entry);
        self.removed.push(entry);
    }
}

/// What one handle remembers. Only the holder of the write lock uses it.
#[derive(Default)]
pub(in crate::store) struct Lapsed(Mutex<BTreeMap<Kind, Line>>);

impl Lapsed {
    /// Takes back what was learnt since the last commit. That is always safe.
    pub(in crate::store) fn undo(&self) {
        let mut lines = lock(&self.0);
        lines.retain(|_, line| line.committed_through > i64::MIN);
        for line in lines.values_mut() {
            line.entries.extend(line.removed.drain(..));
            line.through = line.committed_through;
        }
    }

    /// Runs `commit`, and keeps what its transaction has learnt if it succeeds.
    pub(in crate::store) fn commit(&self, commit: impl FnOnce() -> Result<()>) -> Result<()> {
        // Locked throughout, because the next writer may start before `commit` returns.
        let mut lines = lock(&self.0);
        if lines.is_empty() {
            drop(lines);
            return commit();
        }
        commit()?;
        for line in lines.values_mut() {
            line.removed = Vec::new();
            line.committed_through = line.through;
        }
        Ok(())
    }

    pub(super) fn forget(&self, kind: &Kind) {
        lock(&self.0).remove(kind);
    }

    /// Keeps `line` for the next claim, if it is long enough to be worth it.
    pub(super) fn remember(&self, kind: &Kind, line: Line) {
        if line.entries.len() > FEW {
            lock(&self.0).insert(kind.clone(), line);
        }
    }
}

impl Tables<'_> {
    /// Takes the line of `kind` out of the handle's memory, and brings it up to `now`.
    pub(super) fn lapsed_line(&mut self, kind: &Kind, now: Timestamp) -> Result<Line> {
        let remembered = lock(&self.set.lapsed.0).remove(kind);
        // After the clock has stepped back, new leases may end before `through`.
        let mut line = remembered
            .filter(|line| line.through <= now.as_millis())
            .unwrap_or_else(Line::new);
        let binds = params![kind.name(), kind.version(), line.through, now];
        let read = |row: &mut Row<'_>| {
            line.through = line.through.max(row.int());
            Entry {
                priority: row.int(),
                due: row.int(),
                seq: row.int(),
            }
        };
        let entries = self.all(&self.sql.lapsed_since, binds, read)?;
        line.entries.extend(entries);
        Ok(line)
    }
}
