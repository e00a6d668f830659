//! A write transaction that keeps a list of its changes, and fails when it is meant to.

use std::time::Duration;

use storage_core::backend::{
    CheckedEvent, CheckedJob, Editor, GroupStore, HistoryStore, Hold, KeySweep, LastFailure,
    ReadGroups, ReadHistory, ReadRecords, RecordStore, Scan, Search, Sweep, SweepRow,
};
use storage_core::{
    Claim, Clock, DeadFilter, DeadLetter, Error, ErrorKind, FanoutStore, Fenced, Inspect,
    JobFilter, JobId, Key, Kind, Lease, LeaseTtl, LeasedJob, Names, QueuedJob, Receipt, Result,
    Settlement, Stats, Store, Timestamp, Verdict,
};
use storage_memory::MemoryTx;

use super::state::world;
use super::time::{self, StoreClock};
use crate::plan::{JobNo, StoreFault, Wakes, WriteFailure};
use crate::trace::{Change, Event, ProcessNo, Role, WriteEnd};

pub(super) struct Transaction {
    pub(super) process: Option<ProcessNo>,
    pub(super) role: Role,
    /// Present once it has the lock.
    contents: Option<MemoryTx>,
    /// Each with the time of its statement.
    changes: Vec<(Duration, Change)>,
    pub(super) has_changed_records: bool,
    /// Whether every backend would announce its commit.
    pub(super) must_wake: bool,
    statements: usize,
    pub(super) growth: i64,
    planned_failure: Option<WriteFailure>,
    /// How it has ended, if it is dropped now.
    end: WriteEnd,
    last_failure: Option<Error>,
}

impl Transaction {
    pub(super) fn new(process: Option<ProcessNo>, role: Role) -> Self {
        Self {
            process,
            role,
            contents: None,
            changes: Vec::new(),
            has_changed_records: false,
            must_wake: matches!(role, Role::Application | Role::Housekeeping),
            statements: 0,
            growth: 0,
            planned_failure: world().write_failure(role),
            end: WriteEnd::RolledBack,
            last_failure: None,
        }
    }

    pub(super) fn contents(&mut self) -> &mut MemoryTx {
        self.contents.get_or_insert_with(|| world().database.lock())
    }

    pub(super) fn has_changes(&self) -> bool {
        !self.changes.is_empty()
    }

    /// The server ends it, so that its next statement fails.
    pub(super) fn lose(&mut self) {
        let failure = WriteFailure::AtStatement(self.statements, ErrorKind::Unavailable);
        self.planned_failure = Some(failure);
    }

    pub(super) fn note(&mut self, change: Change) {
        self.growth += world().jobs.borrow().growth(&change);
        self.must_wake |= match &change {
            Change::Settled(job, Verdict::Done | Verdict::Dead(_), _) => {
                world().jobs.borrow().has_key(*job)
            }
            Change::Claimed { .. } | Change::Extended(..) | Change::Lapsed(_) => false,
            _ => true,
        };
        self.changes.push((time::now(), change));
    }

    fn fail<T>(&mut self, end: WriteEnd) -> Result<T> {
        let kind = match end {
            WriteEnd::Failed(kind) => kind,
            WriteEnd::TooLarge => ErrorKind::Full,
            _ => ErrorKind::CommitUnknown,
        };
        self.end = end;
        let error = Error::classified(kind, "a simulated fault");
        Err(self.last_failure.insert(error).clone())
    }

    pub(super) fn begin(&mut self) -> Result<()> {
        match self.planned_failure {
            Some(WriteFailure::AtBegin(kind)) => self.fail(WriteEnd::Failed(kind)),
            _ => Ok(()),
        }
    }

    /// Runs one statement. Other threads may run just before it, and just after.
    pub(super) fn statement<T>(&mut self, run: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let world = world();
        self.contents();
        let take_time = |process| {
            if world.chance(0.2) {
                world.block(process, world.latency());
            }
        };
        take_time(self.process);
        if let Some(WriteFailure::AtStatement(position, kind)) = self.planned_failure
            && position == self.statements
        {
            return self.fail(WriteEnd::Failed(kind));
        }
        self.statements += 1;
        let result = run(self);
        take_time(self.process);
        // A small write can stay in a cache, and fail only at the commit.
        if !world.faults.borrow_mut().has_room_for(self.growth) && world.chance(0.5) {
            return self.fail(WriteEnd::TooLarge);
        }
        result
    }

    /// Runs a statement that takes leases.
    pub(super) fn leasing(
        &mut self,
        lease: impl FnOnce(&mut MemoryTx) -> Result<Vec<LeasedJob>>,
    ) -> Result<Vec<LeasedJob>> {
        self.statement(|tx| {
            let skips_rows = |fault| matches!(fault, StoreFault::SkipsRows);
            if world().faults.borrow_mut().has(skips_rows) {
                return Ok(Vec::new());
            }
            let jobs = lease(tx.contents())?;
            for leased in &jobs {
                tx.note(Change::Claimed {
                    job: number(leased.job.id),
                    attempt: leased.job.attempts,
                    lapses: leased.job.lapses,
                    lease_end: leased.lease_end,
                });
            }
            Ok(jobs)
        })
    }

    pub(super) fn commit(&mut self) -> Result<()> {
        let world = world();
        self.contents();
        world.block(self.process, world.commit_time());
        if let Some(WriteFailure::AtCommit(kind)) = self.planned_failure {
            return self.fail(WriteEnd::Failed(kind));
        } else if let WriteEnd::Failed(_) = self.end {
            // As on PostgreSQL, a failed statement has ended it.
            return self.fail(self.end);
        } else if !world.goes_on(self.process) {
            return self.fail(WriteEnd::Failed(ErrorKind::Unavailable));
        } else if !world.faults.borrow_mut().has_room_for(self.growth) {
            return self.fail(WriteEnd::TooLarge);
        }

        world.faults.borrow_mut().use_room(self.growth);
        let pauses_before = self.has_changed_records.then(|| world.database.pauses());
        let wakes = self.must_wake || world.plan.wakes == Wakes::Always;
        world.commit(self.contents.take().unwrap(), wakes);
        if let Some(before) = pauses_before
            && let after = world.database.pauses()
            && after != before
        {
            self.changes.push((time::now(), Change::Pauses(after)));
        }
        let has_written = self.has_changes() || self.has_changed_records;
        for (made_at, change) in self.changes.drain(..) {
            world.jobs.borrow_mut().committed(&change);
            world.alert_operator(&change);
            let event = Event::Changed {
                role: self.role,
                made_at,
                change,
            };
            world.record(self.process, event);
        }
        if has_written && !world.plan.workflows.is_empty() {
            world.look_at_workflows(self.process);
        }
        if self.planned_failure == Some(WriteFailure::AfterCommit) {
            return self.fail(WriteEnd::CommittedUnheard);
        }
        self.end = WriteEnd::Committed;
        Ok(())
    }

    pub(super) fn note_put(&mut self, job: &CheckedJob, receipt: &Receipt, hold: Hold) {
        if receipt.created {
            let job = job.to_job(receipt.id, StoreClock.now());
            let number = world().jobs.borrow_mut().add(&job);
            let stored = world()
                .jobs
                .borrow()
                .describe(&job, Some(&job.payload), hold);
            self.note(Change::Put(number, stored));
        }
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        world().record(self.process, Event::Wrote(self.role, self.end));
    }
}

pub(super) fn number(id: JobId) -> JobNo {
    world().jobs.borrow().number(id)
}

/// The `items` that passed the fence.
fn applied<'a, T>(items: &'a [T], results: &'a [Fenced]) -> impl Iterator<Item = &'a T> {
    let pairs = items.iter().zip(results);
    pairs.filter_map(|(item, &result)| (result == Fenced::Applied).then_some(item))
}

impl Store for Transaction {
    fn insert(&mut self, jobs: &[CheckedJob]) -> Result<Vec<Receipt>> {
        self.insert_jobs(jobs, Hold::None)
    }

    fn claim(&mut self, claim: &Claim) -> Result<Vec<LeasedJob>> {
        self.leasing(|contents| contents.claim(claim))
    }

    fn extend(&mut self, leases: &[Lease], ttl: LeaseTtl) -> Result<Vec<Fenced>> {
        self.statement(|tx| {
            let results = tx.contents().extend(leases, ttl)?;
            let end = StoreClock.now().saturating_add(ttl.get());
            for lease in applied(leases, &results) {
                tx.note(Change::Extended(number(lease.job), end));
            }
            Ok(results)
        })
    }

    fn settle(&mut self, settlements: &[Settlement]) -> Result<Vec<Fenced>> {
        self.statement(|tx| {
            let results = tx.contents().settle(settlements)?;
            for Settlement { lease, verdict, .. } in applied(settlements, &results) {
                let job = number(lease.job);
                tx.note(Change::Settled(job, verdict.clone(), StoreClock.now()));
            }
            Ok(results)
        })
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
        work(self)
    }

    fn last_failure(&mut self) -> LastFailure {
        let failure = self.last_failure.clone();
        failure.map_or(LastFailure::Nothing, LastFailure::Failed)
    }
}

impl FanoutStore for Transaction {
    fn insert_event(&mut self, event: &CheckedEvent) -> Result<Receipt> {
        self.statement(|tx| {
            let receipt = tx.contents().insert_event(event)?;
            tx.note_put(&event.job, &receipt, Hold::None);
            Ok(receipt)
        })
    }

    fn take_page(&mut self, job: JobId) -> Result<Option<Vec<u8>>> {
        self.statement(|tx| tx.contents().take_page(job))
    }
}

/// Passes calls that no check looks at on to the memory backend.
macro_rules! pass_on {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        fn $name(&mut self, $($argument: $type),*) -> Result<$result> {
            self.contents().$name($($argument),*)
        }
    )*};
}

impl Inspect for Transaction {
    pass_on! {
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
