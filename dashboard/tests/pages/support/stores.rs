//! Stores that fail, wait or lack capabilities on demand.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex};

use outbox::backend::Scan;
use outbox::{
    AnyStore, DeadFilter, DeadLetter, Error, ErrorKind, Inspect, JobFilter, Kind, QueuedJob,
    ReadTransaction, Result, Stats, Timestamp, Transaction, Transactor, Watch,
};

/// Lets a number of callers through, and keeps the others waiting. It starts wide open.
#[derive(Debug)]
pub(crate) struct Gate {
    passes: Mutex<usize>,
    changed: Condvar,
    pub(crate) arrivals: AtomicUsize,
}

impl Default for Gate {
    fn default() -> Self {
        Self {
            passes: Mutex::new(usize::MAX),
            changed: Condvar::new(),
            arrivals: AtomicUsize::new(0),
        }
    }
}

impl Gate {
    pub(crate) fn allow(&self, callers: usize) {
        *self.passes.lock().unwrap() = callers;
        self.changed.notify_all();
    }

    fn pass(&self) {
        self.arrivals.fetch_add(1, SeqCst);
        let passes = self.passes.lock().unwrap();
        *self.changed.wait_while(passes, |it| *it == 0).unwrap() -= 1;
    }
}

/// A store that can be down, and whose writes can be held.
#[derive(Clone, Debug)]
pub(crate) struct Switch {
    store: AnyStore,
    is_down: Arc<AtomicBool>,
    pub(crate) writes: Arc<Gate>,
}

impl Switch {
    pub(crate) fn new(store: &AnyStore) -> Self {
        Self {
            store: store.clone(),
            is_down: Arc::default(),
            writes: Arc::default(),
        }
    }

    pub(crate) fn set_down(&self, is_down: bool) {
        self.is_down.store(is_down, SeqCst);
    }

    fn reach(&self) -> Result<&AnyStore> {
        if self.is_down.load(SeqCst) {
            return Err(Error::classified(
                ErrorKind::Unavailable,
                "a <b>cut</b> cable",
            ));
        }
        Ok(&self.store)
    }
}

impl Transactor for Switch {
    type Tx = dyn Transaction;
    type ReadTx = dyn ReadTransaction;

    fn write<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&mut Self::Tx) -> Result<T, E>,
    ) -> Result<T, E> {
        self.writes.pass();
        self.reach()?.write(work)
    }

    fn read<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&mut Self::ReadTx) -> Result<T, E>,
    ) -> Result<T, E> {
        self.reach()?.read(work)
    }

    fn watch(&self) -> Watch {
        self.store.watch()
    }
}

/// A store whose reads have none of the optional capabilities, and whose counts can be held.
#[derive(Clone, Debug)]
pub(crate) struct Basic {
    store: AnyStore,
    pub(crate) counts: Arc<Gate>,
}

impl Basic {
    pub(crate) fn new(store: &AnyStore) -> Self {
        Self {
            store: store.clone(),
            counts: Arc::default(),
        }
    }
}

impl Transactor for Basic {
    type Tx = dyn Transaction;
    type ReadTx = Self;

    fn write<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&mut Self::Tx) -> Result<T, E>,
    ) -> Result<T, E> {
        self.store.write(work)
    }

    fn read<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        work(&mut self.clone())
    }

    fn watch(&self) -> Watch {
        self.store.watch()
    }
}

impl Inspect for Basic {
    fn now(&mut self) -> Result<Timestamp> {
        self.store.read(|tx| tx.now())
    }

    fn outbox_id(&mut self) -> Result<u64> {
        self.store.read(|tx| tx.outbox_id())
    }

    fn stats(&mut self) -> Result<Stats> {
        self.counts.pass();
        self.store.read(|tx| tx.stats())
    }

    fn scan_jobs(&mut self, scan: &Scan<JobFilter>) -> Result<Vec<QueuedJob>> {
        self.store.read(|tx| tx.scan_jobs(scan))
    }

    fn scan_dead(&mut self, scan: &Scan<DeadFilter>) -> Result<Vec<DeadLetter>> {
        self.store.read(|tx| tx.scan_dead(scan))
    }

    fn next_due(&mut self, kinds: &[Kind]) -> Result<Option<Timestamp>> {
        self.store.read(|tx| tx.next_due(kinds))
    }
}
