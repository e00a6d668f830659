//! The handle and its transactions.

use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};

use storage_core::backend::Changes;
use storage_core::{Clock, Error, ErrorKind, Result, SystemClock, Timestamp, Transactor, Watch};

use crate::state::State;

/// An outbox in memory. Clones share it.
#[derive(Clone, Debug)]
pub struct MemoryStore(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    id: u64,
    clock: Box<dyn Clock>,
    committed: Mutex<State>,
    /// Held for the whole of a write transaction.
    write_lock: Mutex<()>,
    writer: Mutex<Option<ThreadId>>,
    changes: Changes,
}

/// A panic in a transaction poisons the write lock, but never reaches the committed state.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl MemoryStore {
    /// An empty outbox on the system's clock.
    pub fn new() -> Self {
        Self::with_clock(SystemClock)
    }

    /// An empty outbox on `clock`.
    pub fn with_clock(clock: impl Clock) -> Self {
        Self(Arc::new(Shared {
            id: RandomState::new().hash_one(()),
            clock: Box::new(clock),
            committed: Mutex::default(),
            write_lock: Mutex::default(),
            writer: Mutex::default(),
            changes: Changes::new(),
        }))
    }

    fn snapshot(&self) -> MemoryReadTx {
        MemoryReadTx {
            state: lock(&self.0.committed).clone(),
            store: self.clone(),
            skips_history: false,
        }
    }
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::new()
    }
}

/// The right to write, and the note of which thread has it.
struct Writer<'a> {
    thread: &'a Mutex<Option<ThreadId>>,
    _lock: MutexGuard<'a, ()>,
}

impl<'a> Writer<'a> {
    fn wait(shared: &'a Shared) -> Result<Self> {
        let this_thread = Some(thread::current().id());
        if *lock(&shared.writer) == this_thread {
            let message = "this thread is already writing to the store; use that transaction";
            return Err(Error::new(ErrorKind::Misuse, message));
        }
        let writer = Self {
            thread: &shared.writer,
            _lock: lock(&shared.write_lock),
        };
        *lock(&shared.writer) = this_thread;
        Ok(writer)
    }
}

impl Drop for Writer<'_> {
    fn drop(&mut self) {
        *lock(self.thread) = None;
    }
}

impl Transactor for MemoryStore {
    type Tx = MemoryTx;
    type ReadTx = MemoryReadTx;

    fn write<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&mut MemoryTx) -> Result<T, E>,
    ) -> Result<T, E> {
        let _writer = Writer::wait(&self.0)?;
        // The transaction changes its own snapshot, so to roll back is to drop it.
        let mut tx = MemoryTx(self.snapshot());
        let value = work(&mut tx)?;
        *lock(&self.0.committed) = tx.0.state;
        self.0.changes.notify();
        Ok(value)
    }

    fn read<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&mut MemoryReadTx) -> Result<T, E>,
    ) -> Result<T, E> {
        work(&mut self.snapshot())
    }

    fn watch(&self) -> Watch {
        self.0.changes.watch()
    }
}

/// A read transaction on a [`MemoryStore`].
#[derive(Debug)]
#[cfg_attr(feature = "simulation", derive(Clone))]
pub struct MemoryReadTx {
    pub(crate) state: State,
    store: MemoryStore,
    pub(crate) skips_history: bool,
}

impl MemoryReadTx {
    pub(crate) fn time(&self) -> Timestamp {
        self.store.0.clock.now()
    }

    pub(crate) fn id(&self) -> u64 {
        self.store.0.id
    }
}

/// A write transaction on a [`MemoryStore`].
#[derive(Debug)]
#[cfg_attr(feature = "simulation", derive(Clone))]
pub struct MemoryTx(pub(crate) MemoryReadTx);

impl MemoryTx {
    /// The state to change, and the time of the change.
    pub(crate) fn open(&mut self) -> (&mut State, Timestamp) {
        let now = self.0.time();
        (&mut self.0.state, now)
    }
}
