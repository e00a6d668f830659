//! The handle that applications hold.

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use diesel::SqliteConnection;
use storage_core::backend::Changes;
use storage_core::{Error, ErrorKind, Result, Watch};

use super::connection::{Connection, Connector, Pool, inherited};
use super::counters::AtomicCounters;
use super::queue::WriterQueue;
use super::settings::Settings;
use super::transaction::{Holder, Holders, Mode, Transaction};
use super::wait::{Spent, Wait};
use super::watcher::Watcher;
use super::{Builder, Counters, Location, lock};

/// A SQLite database that many threads and processes can share. Clones are the same handle.
///
/// A transaction commits when its closure returns `Ok`, and rolls back on `Err` or a panic. The
/// closure never runs twice. Inside it, Diesel's `transaction` makes a savepoint.
///
/// If the file, its `-wal` or its `-shm` is removed or replaced, the handle stops for good: it gives
/// [`ErrorKind::Misuse`], and writes and checkpoints nothing more.
///
/// A child of `fork` cannot use a file that had connections open at that moment: its copy of the
/// handle closes nothing and gives [`ErrorKind::Misuse`], and so does opening the file again. A
/// handle that keeps no connections ([`Builder::max_idle`] of 0) works in the child.
#[derive(Clone)]
pub struct Database(Arc<Shared>);

pub(super) struct Shared {
    pub(super) connector: Arc<Connector>,
    pub(super) counters: AtomicCounters,
    pub(super) holders: Holders,
    pub(super) writer_queue: Option<WriterQueue>,
    pub(super) is_wal: bool,
    writer: Pool,
    readers: Option<Pool>,
    /// An in-memory database lasts as long as one connection to it.
    keep_alive: Mutex<Option<Connection>>,
    changes: Changes,
    watcher: Option<Watcher>,
    process: u32,
    /// What stands in for this handle in a forked child, where its threads and locks are not ours.
    successor: OnceLock<Database>,
}

impl Database {
    /// Opens or creates a database with the default settings.
    ///
    /// # Errors
    ///
    /// As [`Builder::open`].
    pub fn open(location: impl Into<Location>) -> Result<Self> {
        Self::builder(location).open()
    }

    /// Starts from the default settings.
    pub fn builder(location: impl Into<Location>) -> Builder {
        Builder::new(location.into())
    }

    pub(super) fn start(
        location: &Location,
        settings: Settings,
        check: impl FnMut(&mut SqliteConnection) -> Result<()>,
    ) -> Result<Self> {
        let connector = Arc::new(Connector::new(location, settings)?);
        let counters = AtomicCounters::default();
        let mut wait = Wait::new(
            &connector.settings,
            &counters,
            Instant::now(),
            Spent::default(),
        );
        let (first, is_wal) = connector.first(&mut wait, check)?;
        Self::assemble(connector, first, is_wal)
    }

    fn assemble(connector: Arc<Connector>, first: Connection, is_wal: bool) -> Result<Self> {
        // Through links, as SQLite does, so that every name of one file leads to one queue.
        let file: Option<PathBuf> = (connector.location.file())
            .map(|path| path.canonicalize().unwrap_or_else(|_| path.to_owned()));
        let (size, keep_alive) = match file {
            Some(_) => (connector.settings.pool_size, None),
            None => (1, Some(connector.bare()?)),
        };
        let (writer, readers) = Pool::split(&connector, size, first)?;
        let changes = Changes::new();
        let watcher = file
            .as_deref()
            .map(|file| Watcher::new(&connector, file, is_wal, &changes));
        Ok(Self(Arc::new(Shared {
            connector,
            counters: AtomicCounters::default(),
            holders: Holders::default(),
            writer_queue: file.map(WriterQueue::new),
            is_wal,
            writer,
            readers,
            keep_alive: Mutex::new(keep_alive),
            changes,
            watcher,
            process: std::process::id(),
            successor: OnceLock::new(),
        })))
    }

    /// Runs `work` with the write lock (`BEGIN IMMEDIATE`), after the writers that came before.
    ///
    /// # Errors
    ///
    /// That of `work`; [`ErrorKind::TimedOut`] at the deadline or the retry limit;
    /// [`ErrorKind::Misuse`] if the handle is closed or stopped, or this thread would wait for itself; or what
    /// the commit met. Only after [`ErrorKind::CommitUnknown`] can anything have been written.
    pub fn write<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&mut SqliteConnection) -> Result<T, E>,
    ) -> Result<T, E> {
        self.run(Mode::Write, work)
    }

    /// Like [`write`](Self::write), but under a rollback journal it keeps readers out from the
    /// start (`BEGIN EXCLUSIVE`). In WAL mode the two are the same.
    ///
    /// # Errors
    ///
    /// As [`write`](Self::write).
    pub fn write_exclusive<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&mut SqliteConnection) -> Result<T, E>,
    ) -> Result<T, E> {
        self.run(Mode::Exclusive, work)
    }

    /// Runs `work` on one snapshot, where it cannot write. With a WAL file and a pool of 2 or more,
    /// it never waits for a writer.
    ///
    /// # Errors
    ///
    /// That of `work`, or [`ErrorKind::TimedOut`] and [`ErrorKind::Misuse`] as for
    /// [`write`](Self::write).
    pub fn read<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&mut SqliteConnection) -> Result<T, E>,
    ) -> Result<T, E> {
        self.run(Mode::Read, work)
    }

    fn run<T, E: From<Error>>(
        &self,
        mode: Mode,
        work: impl FnOnce(&mut SqliteConnection) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut transaction = self.begin(mode, Instant::now())?;
        let value = work(transaction.connection())?;
        transaction.commit()?;
        Ok(value)
    }

    /// What this handle has done and waited for so far.
    pub fn counters(&self) -> Counters {
        self.0.current().counters.read()
    }

    /// Closes the connections of this handle and its clones: the idle ones now, and the others as
    /// their transactions end. Dropping the last clone does the same.
    pub fn close(&self) {
        let shared = self.0.current();
        if !shared.is_inherited() {
            shared.close();
        }
    }

    /// Begins a transaction whose deadline counts from `since`.
    pub(crate) fn begin(&self, mode: Mode, since: Instant) -> Result<Transaction> {
        Transaction::begin(self.here()?, mode, since)
    }

    /// Fails if a write from this thread would wait for a transaction that it has open itself, or
    /// if the handle cannot be used in this process.
    pub(crate) fn check_not_writing(&self) -> Result<()> {
        let holder = (std::thread::current().id(), Mode::Write);
        self.here()?.check_reentry(holder)
    }

    /// Fails, and stops the handle, if a file has been removed or replaced. A handle that is closed
    /// or inherited vouches for no file.
    pub(crate) fn check_files(&self) -> Result<()> {
        let shared = self.0.current();
        if shared.is_inherited() || shared.connector.is_closed() {
            return Ok(());
        }
        shared.connector.check_files()
    }

    /// `None` for a database in memory.
    pub(crate) fn file(&self) -> Option<PathBuf> {
        self.0.connector.location.file().map(PathBuf::from)
    }

    /// A watch that also wakes for the commits of other connections and processes.
    pub(crate) fn watch(&self) -> Watch {
        match self.here().map(|shared| (&shared.watcher, &shared.changes)) {
            Ok((Some(watcher), _)) => watcher.watch(),
            Ok((None, changes)) => changes.watch(),
            Err(_) => Changes::new().watch(),
        }
    }

    /// The signal behind [`watch`](Self::watch), to notify after a commit of new work.
    pub(crate) fn changes(&self) -> &Changes {
        &self.0.current().changes
    }

    /// Makes sure that watches hear of a commit that someone else is going to make.
    ///
    /// A file has its watcher. Memory has one connection, so whoever wakes now waits for the
    /// commit.
    pub(crate) fn expect_commit(&self) {
        if self.0.watcher.is_none() {
            self.changes().notify();
        }
    }

    /// The state that belongs to this process.
    fn here(&self) -> Result<&Arc<Shared>> {
        let shared = &self.0;
        if !shared.is_inherited() {
            return Ok(shared);
        }
        if let Some(successor) = shared.successor.get() {
            return successor.here();
        }
        if !shared.survives_a_fork() {
            return Err(inherited());
        }
        let connector = &shared.connector;
        let successor = Self::start(&connector.location, connector.settings.clone(), |_| Ok(()))?;
        shared.successor.get_or_init(|| successor).here()
    }
}

impl Shared {
    pub(super) fn pool(&self, mode: Mode) -> &Pool {
        match (&self.readers, mode) {
            (Some(readers), Mode::Read) => readers,
            _ => &self.writer,
        }
    }

    pub(super) fn check_reentry(&self, (thread, mode): Holder) -> Result<()> {
        let (reads, writes) = self.holders.count(thread);
        let reads_and_writes_collide = self.readers.is_none() || !self.is_wal;
        let would_deadlock = match mode {
            Mode::Read => reads >= self.pool(mode).size() || writes > 0 && reads_and_writes_collide,
            Mode::Write | Mode::Exclusive => writes > 0 || reads > 0 && reads_and_writes_collide,
        };
        if would_deadlock {
            let message = "this thread already has a transaction open on this database, and would \
                           wait for itself; use that transaction, or end it first";
            return Err(Error::new(ErrorKind::Misuse, message));
        }
        Ok(())
    }

    pub(super) fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }

    /// Whether a child may start over. Opening fails there if a connection was in use at the fork.
    fn survives_a_fork(&self) -> bool {
        let connector = &self.connector;
        connector.settings.max_idle == 0
            && connector.location.file().is_some()
            && !connector.is_closed()
    }

    fn current(&self) -> &Self {
        self.successor
            .get()
            .map_or(self, |successor| successor.0.current())
    }

    fn close(&self) {
        self.connector.close();
        if let Some(watcher) = &self.watcher {
            watcher.close();
        }
        if let Some(queue) = &self.writer_queue {
            queue.close();
        }
        self.close_idle();
        lock(&self.keep_alive).take();
    }

    /// Until they are closed, they keep other connections on the old `-shm`.
    pub(super) fn close_idle_if_stopped(&self) {
        if self.connector.check_not_stopped().is_err() {
            self.close_idle();
        }
    }

    fn close_idle(&self) {
        if let Some(readers) = &self.readers {
            readers.close_idle();
        }
        self.writer.close_idle();
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.close();
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if self.0.is_inherited() {
            // Closing the parent's connections from here could checkpoint and delete its WAL.
            std::mem::forget(Arc::clone(&self.0));
        }
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Database")
            .field("location", &self.0.connector.location.to_string())
            .finish_non_exhaustive()
    }
}
