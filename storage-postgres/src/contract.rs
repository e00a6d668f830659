//! The store traits, for each kind of transaction. Nearly every method is its namesake on a session.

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

use crate::calls::Disposal;
use crate::{Borrowed, PostgresReadTx, PostgresTx};

/// `$via` is the transaction's way to run a call.
macro_rules! on_session {
    ($via:ident: $(fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        fn $name(&mut self, $($argument: $type),*) -> Result<$output> {
            self.$via(|session| session.$name($($argument),*))
        }
    )*};
}

macro_rules! impl_store {
    ($type:ty $(, $method:item)*) => {
        impl Store for $type {
            on_session! { call:
                fn insert(jobs: &[CheckedJob]) -> Vec<Receipt>;
                fn settle(settlements: &[Settlement]) -> Vec<Fenced>;
            }
            on_session! { call_to_claim:
                fn claim(claim: &Claim) -> Vec<LeasedJob>;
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
                self.call_to_steer(|session| session.edit(work))
            }

            $($method)*
        }

        impl FanoutStore for $type {
            on_session! { call:
                fn insert_event(event: &CheckedEvent) -> Receipt;
                fn take_page(job: JobId) -> Option<Vec<u8>>;
            }
        }

        impl DeadLetterStore for $type {
            fn replay_batch(&mut self, sweep: &Sweep) -> Result<Vec<Position>> {
                self.call_to_steer(|session| session.sweep(Disposal::Replay, sweep))
            }

            fn purge_batch(&mut self, sweep: &Sweep) -> Result<Vec<Position>> {
                self.call_to_steer(|session| session.sweep(Disposal::Purge, sweep))
            }
        }

        impl Steer for $type {
            on_session! { call_to_steer:
                fn cancel(id: JobId, force: bool) -> Cancelled;
                fn run_now(id: JobId) -> RanNow;
                fn set_paused(name: &Name, paused: bool) -> bool;
                fn prune_batch(sweep: &KeySweep) -> Vec<Timestamp>;
            }
        }

        impl RecordStore for $type {
            on_session! { call_to_steer:
                fn lock(keys: &[RecordKey]) -> Fetched;
                fn apply(changes: &[RecordChange]) -> ();
                fn purge_expired(limit: usize) -> usize;
                fn wake_workers() -> ();
            }
        }

        impl HistoryStore for $type {
            on_session! { call_to_steer:
                fn save_history(rows: &[HistoryRow], tallies: &[Tally]) -> ();
                fn prune_history(rows: &[Position], minutes: &[(Name, Timestamp)]) -> ();
            }

            fn skip_history(&mut self) {
                self.stop_recording();
            }
        }

        impl GroupStore for $type {
            on_session! { call_to_claim:
                fn prepare(kinds: &[Kind], counted: &[Names]) -> Survey;
                fn lease(jobs: &[JobId], token: Token, ttl: LeaseTtl) -> Vec<LeasedJob>;
                fn track_leases(jobs: &[JobId]) -> ();
            }
        }
    };
}

macro_rules! impl_inspect {
    ($type:ty) => {
        impl Inspect for $type {
            on_session! { call:
                fn now() -> Timestamp;
                fn stats() -> Stats;
                fn scan_jobs(scan: &Scan<JobFilter>) -> Vec<QueuedJob>;
                fn scan_dead(scan: &Scan<DeadFilter>) -> Vec<DeadLetter>;
                fn dead_letter_of(id: JobId) -> Option<DeadLetter>;
                fn job_of_key(key: &Key) -> Option<JobId>;
                fn next_due(kinds: &[Kind]) -> Option<Timestamp>;
                fn queued_kinds(names: &Names, search: Search) -> Vec<Kind>;
                fn few_kinds(most: usize) -> Option<Vec<Kind>>;
                fn search_due(kinds: &[Kind], search: Search) -> Option<Timestamp>;
            }

            fn outbox_id(&mut self) -> Result<u64> {
                Ok(self.shared().id)
            }

            fn preview_dead(&mut self, sweep: &Sweep) -> Result<Option<Vec<SweepRow>>> {
                self.call(|session| session.preview_dead(sweep)).map(Some)
            }

            fn count_keys(&mut self, sweep: &KeySweep) -> Result<Option<u64>> {
                self.call(|session| session.count_keys(sweep)).map(Some)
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
            on_session! { call:
                fn history_rows(jobs: &[JobId]) -> HistoryRows;
                fn scan_history(scans: &[HistoryScan]) -> Vec<Vec<HistoryEntry>>;
                fn history_names() -> Vec<Name>;
                fn tallies(ranges: &[TallyRange]) -> Vec<Tally>;
            }
        }

        impl ReadRecords for $type {
            on_session! { call:
                fn get(keys: &[RecordKey]) -> Fetched;
                fn range(from: &[u8], before: &[u8], limit: usize) -> Vec<Record>;
            }
        }

        impl ReadGroups for $type {
            on_session! { call:
                fn probe(probes: &[Probe]) -> Vec<Found>;
                fn survey(kinds: &[Kind], counted: &[Names]) -> Survey;
                fn count_groups(name: Option<&Name>) -> Vec<GroupCount>;
            }
        }
    };
}

impl_store!(
    PostgresTx,
    fn extend(&mut self, leases: &[Lease], ttl: LeaseTtl) -> Result<Vec<Fenced>> {
        self.extend_for_owner(leases, ttl)
    },
    fn last_failure(&mut self) -> LastFailure {
        self.recorded_failure()
    },
    fn expect_commit(&mut self, lease: LeaseTtl) -> Result<()> {
        self.limit_time_to_commit(lease)
    }
);
impl_store!(
    Borrowed<'_>,
    fn extend(&mut self, leases: &[Lease], ttl: LeaseTtl) -> Result<Vec<Fenced>> {
        self.call(|session| session.extend(leases, ttl))
    }
);
impl_inspect!(PostgresReadTx);
impl_inspect!(PostgresTx);
impl_inspect!(Borrowed<'_>);
