//! The store: the memory backend, with a lock to wait for and commits that take time.

use std::cell::{Cell, RefCell};

use storage_core::{
    Error, ErrorKind, HistoryFilter, JobRecord, Outbox, Page, Paging, Paused, Result, Timestamp,
    Transactor, Watch,
};
use storage_memory::{MemoryReadTx, MemoryStore, MemoryTx};

use super::agenda::Step;
use super::state::{World, world};
use super::time::{self, StoreClock};
use super::transaction::Transaction;
use crate::plan::{Locking, Plan, PolicyPlan, StoreFault};
use crate::trace::{Event, ProcessNo, Role};

pub(super) struct Database {
    pub(super) memory: MemoryStore,
    pub(super) is_locked: Cell<bool>,
    has_handler: Cell<bool>,
    waiters: RefCell<Vec<(Option<ProcessNo>, Step)>>,
    /// Who was last given a turn to write.
    writer: Cell<Role>,
    /// How many commits have been announced.
    pub(super) commits: Cell<u64>,
}

impl Database {
    pub(super) fn new(plan: &Plan) -> Self {
        let memory = MemoryStore::with_clock(StoreClock);
        let policies = plan.policies.iter().flat_map(PolicyPlan::to_changes);
        for change in policies.chain(plan.history_policy()) {
            memory.set_policy(change).unwrap();
        }
        Self {
            memory,
            is_locked: Cell::new(false),
            has_handler: Cell::new(false),
            waiters: RefCell::default(),
            writer: Cell::new(Role::Application),
            commits: Cell::new(0),
        }
    }

    pub(super) fn pauses(&self) -> Vec<Paused> {
        self.memory.pauses().unwrap()
    }

    /// Every record of an ended job, and how many ends the tallies count.
    pub(super) fn history(&self) -> (Vec<JobRecord>, u64) {
        let mut page = self.memory.history(HistoryFilter::all(), Paging::default());
        let mut records = Vec::new();
        loop {
            let Page { rows, next, .. } = page.unwrap();
            records.extend(rows);
            let Some(next) = next else { break };
            page = (self.memory).history(HistoryFilter::all(), Paging::limit(100).after(next));
        }
        let all_time = Timestamp::MIN..Timestamp::MAX;
        let tallies = self.memory.history_by_minute(None, all_time).unwrap();
        let ends = tallies
            .iter()
            .map(|it| it.done + it.dead + it.cancelled + it.expired);
        (records, ends.sum())
    }

    /// Takes the lock, and returns a copy of the contents to work on.
    pub(super) fn lock(&self) -> MemoryTx {
        assert!(!self.is_locked.replace(true), "a write is out of turn");
        self.memory.write(|tx| Result::<_>::Ok(tx.clone())).unwrap()
    }
}

impl World {
    /// Runs `writes` once it would not have to wait for a lock.
    pub(super) fn in_turn(
        &self,
        owner: Option<ProcessNo>,
        role: Role,
        writes: impl FnOnce(&Self) + 'static,
    ) {
        let database = &self.database;
        // A second handler would block beneath the first, which could then not end before it.
        let follows_handler = matches!(role, Role::Handler(_)) && database.has_handler.get();
        if database.is_locked.get() || follows_handler {
            let again: Step = Box::new(move |world| world.in_turn(owner, role, writes));
            return database.waiters.borrow_mut().push((owner, again));
        }
        database.writer.set(role);
        writes(self);
    }

    /// Takes `step`, for which a thread needs the claimer of `process`, once no round is using that.
    pub(super) fn with_claimer(&self, process: ProcessNo, step: impl FnOnce(&Self) + 'static) {
        if !self.process(process).stepper.is_claiming() {
            return step(self);
        }
        let again: Step = Box::new(move |world| world.with_claimer(process, step));
        self.database
            .waiters
            .borrow_mut()
            .push((Some(process), again));
    }

    pub(super) fn commit(&self, contents: MemoryTx, wakes: bool) {
        let replace = |tx: &mut MemoryTx| {
            *tx = contents;
            Result::<_>::Ok(())
        };
        self.database.memory.write(replace).unwrap();
        let is_silent = |fault| matches!(fault, StoreFault::Silent);
        if wakes && !self.faults.borrow_mut().has(is_silent) {
            self.database.commits.update(|commits| commits + 1);
            self.announce_commit();
        }
    }

    fn unlock(&self, role: Role) {
        self.database.is_locked.set(false);
        if let Role::Handler(_) = role {
            self.database.has_handler.set(false);
        }
        for (owner, waiter) in self.database.waiters.take() {
            self.at(time::now(), owner, waiter);
        }
    }
}

/// A handle on the store, for a worker's process or else for the application.
#[derive(Clone, Copy, Debug)]
pub(super) struct Handle(pub(super) Option<ProcessNo>);

impl Transactor for Handle {
    type Tx = Transaction;
    type ReadTx = MemoryReadTx;

    fn write<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&mut Transaction) -> Result<T, E>,
    ) -> Result<T, E> {
        let world = world();
        let role = world.database.writer.get();
        let is_handler = matches!(role, Role::Handler(_));
        if is_handler {
            world.database.has_handler.set(true);
        }
        let mut tx = Transaction::new(self.0, role);
        if !is_handler || world.plan.locking == Locking::Database {
            tx.contents();
        }
        let _unlock = Unlock(&world, role);
        tx.begin()?;
        let value = work(&mut tx)?;
        tx.commit()?;
        Ok(value)
    }

    fn read<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&mut MemoryReadTx) -> Result<T, E>,
    ) -> Result<T, E> {
        let world = world();
        if world.read_fails() {
            world.record(self.0, Event::ReadFailed);
            return Err(Error::classified(ErrorKind::Unavailable, "a read failed").into());
        }
        world.database.memory.read(work)
    }

    fn watch(&self) -> Watch {
        unreachable!("a stepper is told of commits")
    }
}

/// Ends a turn to write, even if a handler panics in it.
struct Unlock<'a>(&'a World, Role);

impl Drop for Unlock<'_> {
    fn drop(&mut self) {
        self.0.unlock(self.1);
    }
}
