//! The store traits, for each kind of transaction. Every method is its namesake on the tables.

use storage_core::backend::{
    CheckedEvent, CheckedJob, Editor, Fetched, Found, GroupCount, GroupStore, HistoryEntry,
    HistoryRow, HistoryRows, HistoryScan, HistoryStore, KeySweep, LastFailure, Position, Probe,
    ReadGroups, ReadHistory, ReadRecords, Record, RecordChange, RecordKey, RecordStore, Scan,
    Search, Survey, Sweep, SweepRow, TallyRange,
};
use storage_core::{
    Cancelled, Claim, DeadFilter, DeadLetter, DeadLetterStore, FanoutStore, Fenced, Inspect,
    JobFilter, JobId, Key, Kind, Lease, LeaseTtl, LeasedJob, Name, Names, QueuedJob, RanNow,
    Receipt, Result, Settlement, Stats, Steer, Store, Tally, Timestamp, Token,
};

use super::{Borrowed, SqliteReadTx, SqliteTx};
use crate::database::last_failure;

macro_rules! on_tables {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        fn $name(&mut self, $($argument: $type),*) -> Result<$output> {
            self.call(|tables| tables.$name($($argument),*))
        }
    )*};
}

macro_rules! impl_store {
    ($type:ty $(, $method:item)*) => {
        impl Store for $type {
            on_tables! {
                fn insert(jobs: &[CheckedJob]) -> Vec<Receipt>;
                fn claim(claim: &Claim) -> Vec<LeasedJob>;
                fn extend(leases: &[Lease], ttl: LeaseTtl) -> Vec<Fenced>;
                fn settle(settlements: &[Settlement]) -> Vec<Fenced>;
            }

            fn fanout(&mut self) -> Option<&mut dyn FanoutStore> {
                Some(self)
            }

            fn records(&mut self) -> Option<&mut dyn RecordStore> {
                Some(self)
            }

            fn groups(&mut self) -> Option<&mut dyn GroupStore> {
                Some(self)
            }

            fn history(&mut self) -> Option<&mut dyn HistoryStore> {
                Some(self)
            }

            fn edit(&mut self, work: &mut dyn FnMut(&mut dyn Editor) -> Result<()>) -> Result<()> {
                self.call(|tables| tables.edit(work))
            }

            $($method)*
        }

        impl Steer for $type {
            on_tables! {
                fn cancel(id: JobId, force: bool) -> Cancelled;
                fn run_now(id: JobId) -> RanNow;
                fn set_paused(name: &Name, paused: bool) -> bool;
                fn prune_batch(sweep: &KeySweep) -> Vec<Timestamp>;
            }
        }

        impl DeadLetterStore for $type {
            on_tables! {
                fn replay_batch(sweep: &Sweep) -> Vec<Position>;
                fn purge_batch(sweep: &Sweep) -> Vec<Position>;
            }
        }

        impl RecordStore for $type {
            on_tables! {
                fn lock(keys: &[RecordKey]) -> Fetched;
                fn apply(changes: &[RecordChange]) -> ();
                fn purge_expired(limit: usize) -> usize;
                fn wake_workers() -> ();
            }
        }

        impl HistoryStore for $type {
            on_tables! {
                fn save_history(rows: &[HistoryRow], tallies: &[Tally]) -> ();
                fn prune_history(rows: &[Position], minutes: &[(Name, Timestamp)]) -> ();
            }

            fn skip_history(&mut self) {
                self.stop_recording();
            }
        }

        impl GroupStore for $type {
            on_tables! {
                fn prepare(kinds: &[Kind], counted: &[Names]) -> Survey;
                fn lease(jobs: &[JobId], token: Token, ttl: LeaseTtl) -> Vec<LeasedJob>;
                fn index_groups() -> ();
            }
        }

        impl FanoutStore for $type {
            on_tables! {
                fn insert_event(event: &CheckedEvent) -> Receipt;
                fn take_page(job: JobId) -> Option<Vec<u8>>;
            }
        }
    };
}

macro_rules! impl_inspect {
    ($type:ty) => {
        impl Inspect for $type {
            on_tables! {
                fn now() -> Timestamp;
                fn outbox_id() -> u64;
                fn stats() -> Stats;
                fn scan_jobs(scan: &Scan<JobFilter>) -> Vec<QueuedJob>;
                fn scan_dead(scan: &Scan<DeadFilter>) -> Vec<DeadLetter>;
                fn dead_letter_of(id: JobId) -> Option<DeadLetter>;
                fn job_of_key(key: &Key) -> Option<JobId>;
                fn next_due(kinds: &[Kind]) -> Option<Timestamp>;
                fn queued_kinds(names: &Names, search: Search) -> Vec<Kind>;
                fn few_kinds(most: usize) -> Option<Vec<Kind>>;
                fn preview_dead(sweep: &Sweep) -> Option<Vec<SweepRow>>;
                fn preview_keys(sweep: &KeySweep) -> Option<Vec<SweepRow>>;
            }

            fn read_records(&mut self) -> Option<&mut dyn ReadRecords> {
                Some(self)
            }

            fn read_groups(&mut self) -> Option<&mut dyn ReadGroups> {
                Some(self)
            }

            fn read_history(&mut self) -> Option<&mut dyn ReadHistory> {
                Some(self)
            }
        }

        impl ReadHistory for $type {
            on_tables! {
                fn history_rows(jobs: &[JobId]) -> HistoryRows;
                fn scan_history(scans: &[HistoryScan]) -> Vec<Vec<HistoryEntry>>;
                fn history_names() -> Vec<Name>;
                fn tallies(ranges: &[TallyRange]) -> Vec<Tally>;
            }
        }

        impl ReadRecords for $type {
            on_tables! {
                fn get(keys: &[RecordKey]) -> Fetched;
                fn range(from: &[u8], before: &[u8], limit: usize) -> Vec<Record>;
            }
        }

        impl ReadGroups for $type {
            on_tables! {
                fn probe(probes: &[Probe]) -> Vec<Found>;
                fn survey(kinds: &[Kind], counted: &[Names]) -> Survey;
                fn count_groups(name: Option<&Name>) -> Vec<GroupCount>;
            }
        }
    };
}

impl_store!(
    SqliteTx,
    fn last_failure(&mut self) -> LastFailure {
        last_failure(self.connection()).map_or(LastFailure::Nothing, LastFailure::Failed)
    }
);
impl_store!(Borrowed<'_>);
impl_inspect!(SqliteTx);
impl_inspect!(SqliteReadTx);
impl_inspect!(Borrowed<'_>);
