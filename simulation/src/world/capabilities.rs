//! The calls of a write transaction that policies and history need.

use std::time::Duration;

use storage_core::backend::{
    Fetched, Found, GroupCount, GroupStore, HistoryEntry, HistoryRow, HistoryRows, HistoryScan,
    HistoryStore, Position, Probe, ReadGroups, ReadHistory, ReadRecords, Record, RecordChange,
    RecordKey, RecordStore, Survey, TallyRange,
};
use storage_core::{
    Error, ErrorKind, Inspect, JobId, Kind, LeaseTtl, LeasedJob, Name, Names, Result, Tally,
    Timestamp, Token,
};

use super::state::world;
use super::transaction::{Transaction, number};
use crate::plan::{StoreFault, ms};
use crate::trace::{Change, Event, Role};

/// How long a round waits for a record that stays locked.
const LOCK_WAIT: Duration = ms(10);

impl ReadRecords for Transaction {
    fn get(&mut self, keys: &[RecordKey]) -> Result<Fetched> {
        self.statement(|tx| tx.contents().read_records().unwrap().get(keys))
    }

    fn range(&mut self, from: &[u8], before: &[u8], limit: usize) -> Result<Vec<Record>> {
        self.statement(|tx| {
            let records = tx.contents().read_records().unwrap();
            records.range(from, before, limit)
        })
    }
}

impl RecordStore for Transaction {
    fn lock(&mut self, keys: &[RecordKey]) -> Result<Fetched> {
        let world = world();
        let is_locked = |fault| matches!(fault, StoreFault::RecordsLocked);
        if self.role == Role::Round && world.faults.borrow_mut().has(is_locked) {
            world.block(self.process, LOCK_WAIT);
            world.record(self.process, Event::LockRefused);
            return Err(Error::classified(ErrorKind::Busy, "a record stays locked"));
        }
        self.statement(|tx| tx.contents().lock(keys))
    }

    fn apply(&mut self, changes: &[RecordChange]) -> Result<()> {
        self.has_changed_records = true;
        self.statement(|tx| tx.contents().apply(changes))
    }

    fn purge_expired(&mut self, limit: usize) -> Result<usize> {
        self.statement(|tx| tx.contents().purge_expired(limit))
    }

    fn wake_workers(&mut self) -> Result<()> {
        self.must_wake = true;
        self.statement(|tx| tx.contents().wake_workers())
    }
}

impl ReadGroups for Transaction {
    fn probe(&mut self, probes: &[Probe]) -> Result<Vec<Found>> {
        self.statement(|tx| tx.contents().read_groups().unwrap().probe(probes))
    }

    fn survey(&mut self, kinds: &[Kind], counted: &[Names]) -> Result<Survey> {
        self.statement(|tx| tx.contents().read_groups().unwrap().survey(kinds, counted))
    }

    fn count_groups(&mut self, name: Option<&Name>) -> Result<Vec<GroupCount>> {
        self.statement(|tx| tx.contents().read_groups().unwrap().count_groups(name))
    }
}

impl GroupStore for Transaction {
    fn prepare(&mut self, kinds: &[Kind], counted: &[Names]) -> Result<Survey> {
        self.statement(|tx| {
            let survey = tx.contents().prepare(kinds, counted)?;
            for (.., job) in &survey.added {
                tx.note(Change::Lapsed(number(job.id)));
            }
            Ok(survey)
        })
    }

    fn lease(&mut self, jobs: &[JobId], token: Token, ttl: LeaseTtl) -> Result<Vec<LeasedJob>> {
        self.leasing(|contents| contents.lease(jobs, token, ttl))
    }

    fn track_leases(&mut self, jobs: &[JobId]) -> Result<()> {
        self.statement(|tx| tx.contents().track_leases(jobs))
    }
}

impl ReadHistory for Transaction {
    fn history_rows(&mut self, jobs: &[JobId]) -> Result<HistoryRows> {
        self.statement(|tx| tx.contents().history_rows(jobs))
    }

    fn scan_history(&mut self, scans: &[HistoryScan]) -> Result<Vec<Vec<HistoryEntry>>> {
        self.statement(|tx| tx.contents().scan_history(scans))
    }

    fn history_names(&mut self) -> Result<Vec<Name>> {
        self.statement(|tx| tx.contents().history_names())
    }

    fn tallies(&mut self, ranges: &[TallyRange]) -> Result<Vec<Tally>> {
        self.statement(|tx| tx.contents().tallies(ranges))
    }
}

impl HistoryStore for Transaction {
    fn save_history(&mut self, rows: &[HistoryRow], tallies: &[Tally]) -> Result<()> {
        self.statement(|tx| {
            // Less than the rows' true size, so that some fit in the room that their jobs leave.
            tx.growth += rows
                .iter()
                .map(|row| row.data.len() as i64 / 2)
                .sum::<i64>();
            tx.must_wake |= rows.iter().any(|row| row.outcome.is_some());
            tx.contents().save_history(rows, tallies)
        })
    }

    fn prune_history(&mut self, rows: &[Position], minutes: &[(Name, Timestamp)]) -> Result<()> {
        self.statement(|tx| tx.contents().prune_history(rows, minutes))
    }

    fn skip_history(&mut self) {
        self.contents().skip_history();
    }
}
