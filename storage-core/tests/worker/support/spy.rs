//! A store that counts its transactions, and can stall or refuse them.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use storage_core::backend::Changes;
use storage_core::{Error, ErrorKind, Owner, Result, Transactor, Watch};
use storage_memory::{MemoryReadTx, MemoryStore, MemoryTx};

use super::Gate;

/// One side of a [`Spy`]: its reads, or some of its writes.
pub(crate) struct Side {
    begun: AtomicUsize,
    refusal: Mutex<Option<ErrorKind>>,
    pub(crate) gate: Gate,
}

impl Side {
    fn new() -> Arc<Self> {
        Arc::new(Self {
            begun: AtomicUsize::new(0),
            refusal: Mutex::default(),
            gate: Gate::opened(),
        })
    }

    pub(crate) fn begun(&self) -> usize {
        self.begun.load(SeqCst)
    }

    pub(crate) fn refuse(&self, kind: impl Into<Option<ErrorKind>>) {
        *self.refusal.lock().unwrap() = kind.into();
    }

    fn begin(&self) -> Result<()> {
        self.begun.fetch_add(1, SeqCst);
        self.gate.pass();
        let refusal = *self.refusal.lock().unwrap();
        refusal.map_or(Ok(()), |kind| Err(Error::classified(kind, "refused")))
    }
}

#[derive(Clone)]
pub(crate) struct Spy {
    store: MemoryStore,
    is_mute: bool,
    pub(crate) reads: Arc<Side>,
    /// All but those of a worker's status.
    pub(crate) writes: Arc<Side>,
    pub(crate) statuses: Arc<Side>,
}

impl Spy {
    pub(crate) fn on(store: &MemoryStore) -> Self {
        Self {
            store: store.clone(),
            is_mute: false,
            reads: Side::new(),
            writes: Side::new(),
            statuses: Side::new(),
        }
    }

    /// Loses every wake-up.
    pub(crate) fn mute(self) -> Self {
        Self {
            is_mute: true,
            ..self
        }
    }

    /// Fails unless the worker comes to rest.
    #[track_caller]
    pub(crate) fn assert_rests(&self) {
        let transactions = || (self.reads.begun(), self.writes.begun());
        super::eventually("the worker rests", || {
            let before = transactions();
            super::linger();
            transactions() == before
        });
    }
}

impl Transactor for Spy {
    type Tx = MemoryTx;
    type ReadTx = MemoryReadTx;

    fn write<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&mut MemoryTx) -> Result<T, E>,
    ) -> Result<T, E> {
        self.writes.begin()?;
        self.store.write(work)
    }

    fn write_as<T, E: From<Error>>(
        &self,
        owner: Owner,
        work: impl FnOnce(&mut MemoryTx) -> Result<T, E>,
    ) -> Result<T, E> {
        let Owner::Status { .. } = owner else {
            return self.write(work);
        };
        self.statuses.begin()?;
        self.store.write(work)
    }

    fn read<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&mut MemoryReadTx) -> Result<T, E>,
    ) -> Result<T, E> {
        self.reads.begin()?;
        self.store.read(work)
    }

    fn watch(&self) -> Watch {
        match self.is_mute {
            true => Changes::new().watch(),
            false => self.store.watch(),
        }
    }
}
