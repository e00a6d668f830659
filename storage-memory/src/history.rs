//! The history that core keeps.

use std::ops::Bound;
use std::sync::Arc;

use imbl::OrdMap;
use storage_core::backend::{
    HistoryEntry, HistoryRow, HistoryRows, HistoryScan, HistoryStore, Position, ReadHistory,
    TallyRange,
};
use storage_core::{JobId, JobOutcome, Key, Name, Result, Tally, Timestamp};

use crate::{MemoryReadTx, MemoryTx};

/// What a scan can ask for. No name or group stands for any.
type Filter = (Option<Name>, Option<Key>, Option<JobOutcome>);

#[derive(Clone, Debug, Default)]
pub(crate) struct History {
    rows: OrdMap<JobId, Arc<HistoryRow>>,
    /// The position and size of each row, under every filter that it passes.
    index: OrdMap<Filter, OrdMap<Position, usize>>,
    tallies: OrdMap<Name, OrdMap<Timestamp, Tally>>,
}

fn filters_of(row: &HistoryRow) -> Vec<Filter> {
    let mut filters = Vec::new();
    for name in [None, Some(&row.name)] {
        filters.push((name.cloned(), None, row.outcome));
        if row.group.is_some() {
            filters.push((name.cloned(), row.group.clone(), row.outcome));
        }
    }
    filters
}

/// Removes an item from the map under `key`, and then that map if it is empty.
fn remove_under<K: Ord + Clone, I: Ord + Clone, V: Clone>(
    maps: &mut OrdMap<K, OrdMap<I, V>>,
    key: &K,
    item: &I,
) {
    if let Some(map) = maps.get_mut(key) {
        map.remove(item);
        if map.is_empty() {
            maps.remove(key);
        }
    }
}

impl History {
    fn remove(&mut self, id: JobId) {
        if let Some(row) = self.rows.remove(&id) {
            for filter in filters_of(&row) {
                remove_under(&mut self.index, &filter, &row.position());
            }
        }
    }

    fn scan(&self, scan: &HistoryScan) -> Vec<HistoryEntry> {
        let filter = (scan.name.clone(), scan.group.clone(), scan.outcome);
        let rows = self.index.get(&filter).into_iter();
        rows.flat_map(|rows| rows.range(..scan.before).rev())
            .take(scan.limit)
            .map(|(&position, &bytes)| HistoryEntry::new(position, bytes))
            .collect()
    }

    fn tallies_in(&self, range: &TallyRange) -> impl Iterator<Item = &Tally> {
        let minutes = self.tallies.get(&range.name).into_iter();
        minutes
            .flat_map(|minutes| minutes.range((Bound::Included(range.from), Bound::Unbounded)))
            .map(|(_, tally)| tally)
            .take_while(|tally| tally.minute < range.before)
            .take(range.limit)
    }
}

impl ReadHistory for MemoryReadTx {
    fn history_rows(&mut self, jobs: &[JobId]) -> Result<HistoryRows> {
        let rows = jobs.iter().filter_map(|id| self.state.history.rows.get(id));
        let rows = rows.map(|row| HistoryRow::clone(row)).collect();
        Ok(HistoryRows::new(self.time(), rows))
    }

    fn scan_history(&mut self, scans: &[HistoryScan]) -> Result<Vec<Vec<HistoryEntry>>> {
        Ok(scans.iter().map(|it| self.state.history.scan(it)).collect())
    }

    fn history_names(&mut self) -> Result<Vec<Name>> {
        let history = &self.state.history;
        let of_rows = history.index.keys().filter_map(|(name, ..)| name.as_ref());
        let names = std::collections::BTreeSet::from_iter(of_rows.chain(history.tallies.keys()));
        Ok(names.into_iter().cloned().collect())
    }

    fn tallies(&mut self, ranges: &[TallyRange]) -> Result<Vec<Tally>> {
        let tallies = ranges
            .iter()
            .flat_map(|it| self.state.history.tallies_in(it));
        Ok(tallies.cloned().collect())
    }
}

impl ReadHistory for MemoryTx {
    fn history_rows(&mut self, jobs: &[JobId]) -> Result<HistoryRows> {
        self.0.history_rows(jobs)
    }

    fn scan_history(&mut self, scans: &[HistoryScan]) -> Result<Vec<Vec<HistoryEntry>>> {
        self.0.scan_history(scans)
    }

    fn history_names(&mut self) -> Result<Vec<Name>> {
        self.0.history_names()
    }

    fn tallies(&mut self, ranges: &[TallyRange]) -> Result<Vec<Tally>> {
        self.0.tallies(ranges)
    }
}

impl HistoryStore for MemoryTx {
    fn save_history(&mut self, rows: &[HistoryRow], tallies: &[Tally]) -> Result<()> {
        if self.0.skips_history {
            return Ok(());
        }
        let history = &mut self.0.state.history;
        for row in rows {
            history.remove(row.id);
            for filter in filters_of(row) {
                let rows = history.index.entry(filter).or_default();
                rows.insert(row.position(), row.data.len());
            }
            history.rows.insert(row.id, Arc::new(row.clone()));
        }
        for tally in tallies {
            let minutes = history.tallies.entry(tally.name.clone()).or_default();
            let own = minutes.entry(tally.minute).and_modify(|own| own.add(tally));
            own.or_insert_with(|| tally.clone());
        }
        Ok(())
    }

    fn prune_history(&mut self, rows: &[Position], minutes: &[(Name, Timestamp)]) -> Result<()> {
        let history = &mut self.0.state.history;
        for position in rows {
            let id = JobId::from_u128(position.id);
            if history.rows.get(&id).map(|row| row.at) == Some(position.time) {
                history.remove(id);
            }
        }
        for (name, minute) in minutes {
            remove_under(&mut history.tallies, name, minute);
        }
        Ok(())
    }

    fn skip_history(&mut self) {
        self.0.skips_history = true;
    }
}
