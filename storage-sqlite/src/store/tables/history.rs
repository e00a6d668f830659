//! The history that core keeps.

use std::collections::BTreeSet;

use storage_core::backend::{
    HistoryEntry, HistoryRow, HistoryRows, HistoryScan, HistoryStore, Position, ReadHistory,
    RowReader, TallyRange,
};
use storage_core::{JobId, JobOutcome, Name, Result, Tally, Timestamp};

use super::query::{Bind, Row, params};
use super::sql::INSERT_SIZES;
use super::{SHORTEST_RUN, Tables};
use crate::database::room::require_room;

/// Whether a transaction writes history.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::store) enum Recording {
    On,
    Skipped,
}

fn read_id(row: &mut Row<'_>) -> u128 {
    let id = row.bytes(|id| id.try_into().map(u128::from_be_bytes).ok());
    id.flatten().unwrap_or(0)
}

/// With its index entries, in pages that are half full.
fn most_bytes(row: &HistoryRow) -> u64 {
    let texts = row.name.as_str().len() + row.group.as_ref().map_or(0, |it| it.as_str().len());
    (row.data.len() + 2 * (3 * texts + 200)) as u64
}

impl ReadHistory for Tables<'_> {
    fn history_rows(&mut self, jobs: &[JobId]) -> Result<HistoryRows> {
        self.require_format_2()?;
        let mut rows = Vec::new();
        if jobs.len() < SHORTEST_RUN || self.has_rows_among(jobs)? {
            for &id in jobs {
                let read = |row: &mut Row<'_>| {
                    let (outcome, at) = (JobOutcome::from_code(row.int()), row.int());
                    let name = RowReader::new().name(&row.blob());
                    let group = row.bytes(|group| RowReader::new().key(group));
                    HistoryRow::new(id, name, group, outcome, Timestamp::clamped(at), row.blob())
                };
                let binds = [Bind::Blob(&id.as_u128().to_be_bytes())];
                rows.extend(self.first(&self.sql.history_row, &binds, read)?);
            }
        }
        Ok(HistoryRows::new(self.now()?, rows))
    }

    fn scan_history(&mut self, scans: &[HistoryScan]) -> Result<Vec<Vec<HistoryEntry>>> {
        self.require_format_2()?;
        let answer = |scan: &HistoryScan| {
            let (name, group) = (scan.name.as_ref(), scan.group.as_ref());
            let sql = match (name, group) {
                (None, None) => &self.sql.scan_history,
                (Some(_), None) => &self.sql.scan_history_name,
                (None, Some(_)) => &self.sql.scan_history_group,
                (Some(_), Some(_)) => &self.sql.scan_history_both,
            };
            let (outcome, id) = (JobOutcome::code(scan.outcome), scan.before.id.to_be_bytes());
            let binds = params![name, group, outcome, scan.before.time, &id[..], scan.limit];
            self.all(sql, binds, |row| {
                let (time, id) = (Timestamp::clamped(row.int()), read_id(row));
                HistoryEntry::new(Position { time, id }, row.int() as usize)
            })
        };
        scans.iter().map(answer).collect()
    }

    fn history_names(&mut self) -> Result<Vec<Name>> {
        self.require_format_2()?;
        let names = self.all(&self.sql.history_names, &[], |row| {
            RowReader::new().name(&row.blob())
        })?;
        Ok(BTreeSet::from_iter(names).into_iter().collect())
    }

    fn tallies(&mut self, ranges: &[TallyRange]) -> Result<Vec<Tally>> {
        self.require_format_2()?;
        let mut tallies = Vec::new();
        for range in ranges {
            let binds = params![&range.name, range.from, range.before, range.limit];
            tallies.extend(self.all(&self.sql.tallies, binds, |row| {
                let minute = Timestamp::clamped(row.int());
                let columns = std::array::from_fn(|_| row.int());
                Tally::from_columns(range.name.clone(), minute, columns)
            })?);
        }
        Ok(tallies)
    }
}

impl HistoryStore for Tables<'_> {
    fn save_history(&mut self, rows: &[HistoryRow], tallies: &[Tally]) -> Result<()> {
        self.require_format_2()?;
        if self.recording == Recording::Skipped {
            return Ok(());
        }
        // What has no tally and no end only notes a lapse, or shortens a row for a replay.
        let may_be_large = !tallies.is_empty() || rows.iter().any(|row| row.outcome.is_some());
        if let Some(file) = self.set.file.as_ref().filter(|_| may_be_large) {
            require_room(self.conn, file, rows.iter().map(most_bytes).sum())?;
        }
        for alike in rows.chunk_by(|a, b| (a.outcome, a.at, &a.name) == (b.outcome, b.at, &b.name))
        {
            self.save_alike(alike)?;
        }
        self.made_work |= rows.iter().any(|row| row.outcome.is_some());
        for tally in tallies {
            let mut binds = params![&tally.name, tally.minute].to_vec();
            binds.extend(tally.columns().map(Bind::Int));
            self.execute(&self.sql.add_tally, &binds)?;
        }
        Ok(())
    }

    fn prune_history(&mut self, rows: &[Position], minutes: &[(Name, Timestamp)]) -> Result<()> {
        self.require_format_2()?;
        for Position { time, id } in rows {
            let binds = [Bind::Blob(&id.to_be_bytes()), Bind::from(*time)];
            self.execute(&self.sql.delete_history, &binds)?;
        }
        for (name, minute) in minutes {
            self.execute(&self.sql.delete_tally, params![name, *minute])?;
        }
        Ok(())
    }

    fn skip_history(&mut self) {
        self.recording = Recording::Skipped;
    }
}

impl Tables<'_> {
    fn save_alike(&mut self, mut rows: &[HistoryRow]) -> Result<()> {
        for (size, sql) in INSERT_SIZES.into_iter().zip(&self.sql.save_history) {
            while let Some((chunk @ [first, ..], rest)) = rows.split_at_checked(size) {
                let ids = Vec::from_iter(chunk.iter().map(|row| row.id.as_u128().to_be_bytes()));
                let mut binds =
                    params![JobOutcome::code(first.outcome), first.at, &first.name].to_vec();
                for (row, id) in chunk.iter().zip(&ids) {
                    binds.extend_from_slice(params![&id[..], row.group.as_ref(), &row.data[..]]);
                }
                self.execute(sql, &binds)?;
                rows = rest;
            }
        }
        Ok(())
    }

    /// Whether any of `jobs` may have a row. Those of one round are mostly neighbours with none, so
    /// one look at their range of ids spares a lookup for each.
    fn has_rows_among(&mut self, jobs: &[JobId]) -> Result<bool> {
        let bytes = |id: Option<&JobId>| id.map_or(0, |id| id.as_u128()).to_be_bytes();
        let (first, last) = (bytes(jobs.iter().min()), bytes(jobs.iter().max()));
        self.exists(&self.sql.has_history, params![&first[..], &last[..]])
    }
}
