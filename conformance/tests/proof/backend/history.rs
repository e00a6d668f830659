//! Rows of history, and tallies.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use storage_core::backend::{
    HistoryEntry, HistoryRow, HistoryRows, HistoryScan, HistoryStore, Position, ReadHistory,
    TallyRange,
};
use storage_core::{JobId, Key, Name, Result, Tally, Timestamp};

use super::Tx;
use crate::bugs::Bug::*;

impl Tx {
    fn scan_rows(&self, scan: &HistoryScan) -> Vec<HistoryEntry> {
        let is_group = |group: &Key, own: &Key| {
            group == own
                || self.has(ScansGroupsInAnyCase)
                    && own.as_str().eq_ignore_ascii_case(group.as_str())
        };
        let matches = |row: &&HistoryRow| {
            row.outcome == scan.outcome
                && scan.name.iter().all(|name| row.name == *name)
                && (scan.group.iter()).all(|group| row.group.iter().any(|own| is_group(group, own)))
        };
        let is_before = |row: &&HistoryRow| match self.has(ScansByTimeAlone) {
            true => row.at < scan.before.time,
            false => row.position() < scan.before,
        };
        let rows = self.state.history.values().map(|row| &**row);
        let mut rows = Vec::from_iter(rows.filter(matches).filter(is_before));
        rows.sort_by_key(|row| Reverse(row.position()));
        let entry = |row: &&HistoryRow| HistoryEntry::new(row.position(), row.data.len());
        rows.iter().take(scan.limit).map(entry).collect()
    }
}

impl ReadHistory for Tx {
    fn history_rows(&mut self, jobs: &[JobId]) -> Result<HistoryRows> {
        let rows = jobs.iter().filter_map(|id| self.state.history.get(id));
        Ok(HistoryRows::new(
            self.now,
            rows.map(|row| HistoryRow::clone(row)).collect(),
        ))
    }

    fn scan_history(&mut self, scans: &[HistoryScan]) -> Result<Vec<Vec<HistoryEntry>>> {
        Ok(scans.iter().map(|scan| self.scan_rows(scan)).collect())
    }

    fn history_names(&mut self) -> Result<Vec<Name>> {
        let mut names = BTreeSet::from_iter(self.state.history.values().map(|row| &row.name));
        if !self.has(ForgetsTheNamesOfTallies) {
            names.extend(self.state.tallies.keys().map(|(name, _)| name));
        }
        Ok(names.into_iter().cloned().collect())
    }

    fn tallies(&mut self, ranges: &[TallyRange]) -> Result<Vec<Tally>> {
        let mut found = Vec::new();
        for range in ranges {
            let is_in_range = |it: &&Tally| {
                it.name == range.name && (range.from..range.before).contains(&it.minute)
            };
            let tallies = self.state.tallies.values().filter(is_in_range);
            found.extend(tallies.take(range.limit).cloned());
        }
        Ok(found)
    }
}

impl HistoryStore for Tx {
    fn save_history(&mut self, rows: &[HistoryRow], tallies: &[Tally]) -> Result<()> {
        if self.skips_history {
            return Ok(());
        }
        for row in rows {
            let has_ended = self
                .state
                .history
                .get(&row.id)
                .is_some_and(|it| it.outcome.is_some());
            if !(has_ended && self.has(KeepsTheFirstEnd)) {
                self.state.history.insert(row.id, row.clone().into());
            }
            self.note_work(row.outcome.is_some() && !self.has(AnEndWakesNobody));
        }
        for tally in tallies {
            let key = (tally.name.clone(), tally.minute);
            let old = self.view(ReadsATallyBeforeTheLock).tallies.get(&key);
            let mut sum = tally.clone();
            if let Some(old) = old.filter(|_| !self.has(ReplacesATally)) {
                sum.add(old);
                if self.has(SumsTheLongestRun) {
                    sum.longest_run = old.longest_run + tally.longest_run;
                }
            }
            self.state.tallies.insert(key, sum);
        }
        Ok(())
    }

    fn prune_history(&mut self, rows: &[Position], minutes: &[(Name, Timestamp)]) -> Result<()> {
        let by_id = self.has(PrunesByIdAlone);
        self.state.history.retain(|id, row| {
            !(rows.iter()).any(|at| *at == row.position() || by_id && at.id == id.as_u128())
        });
        self.state.tallies.retain(|key, _| !minutes.contains(key));
        Ok(())
    }

    fn skip_history(&mut self) {
        self.skips_history = !self.has(NeverSkipsHistory);
    }
}
