//! A plain backend, in which one [`Bug`] at a time can be switched on.

mod editor;
mod history;
mod inspect;
mod policies;
mod queue;
mod steer;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use conformance::Fixture;
use storage_core::backend::history::Lapse;
use storage_core::backend::{Changes, HistoryRow, Hold, KeySpace, Position, Record, RecordKey};
use storage_core::{
    BoxError, Clock, DeadLetter, Error, ErrorKind, Job, JobId, JobState, Key, ManualClock, Name,
    Result, Tally, Timestamp, Token, Transactor, Watch,
};

use crate::bugs::Bug;

thread_local! {
    /// The bug of every outbox that this thread makes.
    pub(crate) static BUG: Cell<Option<Bug>> = const { Cell::new(None) };
    static IS_WRITING: Cell<bool> = const { Cell::new(false) };
}

#[derive(Clone, Default)]
struct State {
    /// In put order.
    rows: Vec<Row>,
    dead: BTreeMap<Position, Arc<DeadLetter>>,
    keys: BTreeMap<(KeySpace, Key), (JobId, Timestamp, Vec<u8>)>,
    pages: BTreeMap<JobId, VecDeque<Vec<u8>>>,
    paused: BTreeSet<Name>,
    records: BTreeMap<RecordKey, Record>,
    history: BTreeMap<JobId, Arc<HistoryRow>>,
    tallies: BTreeMap<(Name, Timestamp), Tally>,
    last_seq: i64,
}

#[derive(Clone)]
struct Row {
    job: Arc<Job>,
    seq: i64,
    /// By its ordering key, or by its hold.
    is_blocked: bool,
    hold: Hold,
    token: Option<Token>,
    lease_end: Option<Timestamp>,
}

impl Row {
    fn state(&self, now: Timestamp) -> JobState {
        JobState::at(now, self.lease_end, self.is_blocked, self.job.due)
    }

    fn lease(&self) -> Option<(Token, Timestamp)> {
        self.token.zip(self.lease_end)
    }

    fn lapse(&self) -> Option<Lapse> {
        Some(Lapse::of(&self.job, self.lease()?))
    }
}

impl State {
    fn find(&self, id: JobId) -> Option<usize> {
        self.rows.iter().position(|row| row.job.id == id)
    }

    fn has_ordering_key(&self, job: &Job) -> bool {
        let key = &job.ordering_key;
        key.is_some() && self.rows.iter().any(|row| row.job.ordering_key == *key)
    }
}

struct Shared {
    bug: Option<Bug>,
    has_parts: bool,
    id: u64,
    ids: AtomicU32,
    clock: ManualClock,
    committed: Mutex<Arc<State>>,
    write_lock: Mutex<()>,
    changes: Changes,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Stands for a file: it holds the outbox while no handle is open.
pub(crate) struct Disk<const HAS_PARTS: bool = true>(Arc<Shared>);

pub(crate) type Bare = Disk<false>;

impl<const HAS_PARTS: bool> Fixture for Disk<HAS_PARTS> {
    type Store = Handle;

    fn create(clock: ManualClock) -> Result<Self, BoxError> {
        Ok(Self(Arc::new(Shared {
            bug: BUG.get(),
            has_parts: HAS_PARTS,
            id: fastrand::u64(..),
            ids: AtomicU32::new(0),
            clock,
            committed: Mutex::default(),
            write_lock: Mutex::default(),
            changes: Changes::new(),
        })))
    }

    fn open(&self) -> Result<Handle, BoxError> {
        if self.0.bug == Some(Bug::ReopenEndsLeases) && Arc::strong_count(&self.0) == 1 {
            for row in &mut Arc::make_mut(&mut lock(&self.0.committed)).rows {
                (row.token, row.lease_end) = (None, None);
            }
        }
        Ok(Handle(self.0.clone()))
    }
}

#[derive(Clone)]
pub(crate) struct Handle(Arc<Shared>);

pub(crate) struct Tx {
    shared: Arc<Shared>,
    state: State,
    now: Timestamp,
    /// What was committed when this transaction began to wait, if another got in first.
    before_lock: Option<Arc<State>>,
    made_work: bool,
    skips_history: bool,
}

impl Tx {
    fn has(&self, bug: Bug) -> bool {
        self.shared.bug == Some(bug)
    }

    /// Each call that may make work tells whether it did.
    fn note_work(&mut self, made_work: bool) {
        self.made_work = made_work || (self.made_work && !self.has(Bug::OnlyTheLastCallWakes));
    }

    /// What to decide by. With `bug`, that was read before the lock was won.
    fn view(&self, bug: Bug) -> &State {
        let stale = self.before_lock.as_deref().filter(|_| self.has(bug));
        stale.unwrap_or(&self.state)
    }
}

impl Handle {
    fn committed(&self) -> Arc<State> {
        lock(&self.0.committed).clone()
    }

    fn begin(&self) -> Tx {
        Tx {
            shared: self.0.clone(),
            state: State::clone(&self.committed()),
            now: self.0.clock.now(),
            before_lock: None,
            made_work: false,
            skips_history: false,
        }
    }
}

struct Writing;

impl Drop for Writing {
    fn drop(&mut self) {
        IS_WRITING.set(false);
    }
}

impl Transactor for Handle {
    type Tx = Tx;
    type ReadTx = Tx;

    fn write<T, E: From<Error>>(&self, work: impl FnOnce(&mut Tx) -> Result<T, E>) -> Result<T, E> {
        if IS_WRITING.replace(true) {
            return Err(Error::new(ErrorKind::Misuse, "this thread is writing").into());
        }
        let (_writing, early, early_now) = (Writing, self.committed(), self.0.clock.now());
        let _lock = lock(&self.0.write_lock);
        let mut tx = self.begin();
        tx.before_lock = Some(early).filter(|early| !Arc::ptr_eq(early, &self.committed()));
        if tx.has(Bug::ReadsTheClockBeforeTheLock) {
            tx.now = early_now;
        }
        let result = work(&mut tx);
        if result.is_ok() {
            *lock(&self.0.committed) = Arc::new(tx.state);
            if tx.made_work {
                self.0.changes.notify();
            }
        } else if tx.has(Bug::RollbackKeepsUniqueKeys) {
            Arc::make_mut(&mut lock(&self.0.committed)).keys = tx.state.keys;
        }
        result
    }

    fn read<T, E: From<Error>>(&self, work: impl FnOnce(&mut Tx) -> Result<T, E>) -> Result<T, E> {
        work(&mut self.begin())
    }

    fn watch(&self) -> Watch {
        self.0.changes.watch()
    }
}
