//! An open transaction, and the check that a thread does not wait for its own.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use diesel::SqliteConnection;
use storage_core::Result;

use super::connection::{Checkout, Connection, inherited};
use super::handle::Shared;
use super::lock;
use super::queue::WriterPermit;
use super::wait::{Spent, Wait};

/// The lock that a transaction starts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Read,
    Write,
    Exclusive,
}

/// An open transaction. Dropping it rolls back.
pub(crate) struct Transaction(Option<Open>);

struct Open {
    connection: Box<Connection>,
    permit: Option<WriterPermit>,
    checkout: Checkout,
    holding: Holding,
    began: Instant,
    spent: Spent,
}

impl Transaction {
    pub(super) fn begin(shared: &Arc<Shared>, mode: Mode, since: Instant) -> Result<Self> {
        // Before the wait, because the retry hook runs on this thread and might use the handle.
        let holding = Holding::new(shared, mode)?;
        let settings = &shared.connector.settings;
        let mut wait = Wait::new(settings, &shared.counters, since, Spent::default());
        let locked = take_locks(shared, mode, &mut wait);
        let began = Instant::now();
        let spent = wait.finish(began);
        let (connection, permit, checkout) =
            locked.inspect_err(|_| shared.close_idle_if_stopped())?;
        Ok(Self(Some(Open {
            connection,
            permit,
            checkout,
            holding,
            began,
            spent,
        })))
    }

    fn open(&mut self) -> &mut Open {
        self.0
            .as_mut()
            .expect("a transaction is emptied only as it ends")
    }

    pub(crate) fn connection(&mut self) -> &mut SqliteConnection {
        &mut self.open().connection.conn
    }

    /// Has the connection closed when the transaction ends.
    pub(super) fn retire_connection(&mut self) {
        self.open().connection.is_reusable = false;
    }

    pub(crate) fn commit(mut self) -> Result<()> {
        if self.open().holding.shared.is_inherited() {
            return Err(inherited());
        }
        let committed = self.open().commit();
        if let Some(open) = self.0.take() {
            open.end();
        }
        committed
    }
}

impl Open {
    fn commit(&mut self) -> Result<()> {
        // A read ends in a rollback, so it keeps nothing even if it switched `query_only` off.
        if self.holding.holder.1 == Mode::Read {
            return Ok(());
        }
        let shared = &*self.holding.shared;
        let (settings, start) = (&shared.connector.settings, Instant::now());
        let mut wait = Wait::new(settings, &shared.counters, start, self.spent);
        let committed = self.connection.commit(&mut wait);
        let time_left = wait.cut(Duration::MAX);
        // In WAL mode a commit meets no lock, and the time that it takes is the disk's.
        if !shared.is_wal {
            wait.finish(Instant::now());
        }
        committed.inspect(|()| self.connection.checkpoint_if_due(time_left))
    }

    fn end(mut self) {
        self.connection.roll_back();
        self.holding.shared.counters.ran(self.began.elapsed());
        // In this order, so that the next process and the next thread each find the way clear.
        self.checkout.put_back(self.connection);
        drop(self.permit);
        drop(self.checkout);
        self.holding.shared.close_idle_if_stopped();
    }
}

/// The connection is opened last: under a rollback journal, even that waits for the writer.
fn take_locks(
    shared: &Shared,
    mode: Mode,
    wait: &mut Wait<'_>,
) -> Result<(Box<Connection>, Option<WriterPermit>, Checkout)> {
    let mut checkout = shared.pool(mode).check_out(wait)?;
    let permit = match &shared.writer_queue {
        _ if mode == Mode::Read => None,
        // The write is going to fail, and must not leave side files where the database was.
        Some(queue) if queue.is_unopened() && !shared.connector.is_file_in_place() => None,
        Some(queue) => queue.acquire(wait, || is_free(shared, &mut checkout))?,
        None => None,
    };
    let mut connection = checkout.take(wait)?;
    match connection.begin(mode, wait) {
        Ok(()) => Ok((connection, permit, checkout)),
        Err(error) => {
            checkout.put_back(connection);
            Err(error)
        }
    }
}

/// Whether nobody holds the write lock. Other failures count as free, so that they are reported.
fn is_free(shared: &Shared, checkout: &mut Checkout) -> bool {
    let mut once = Wait::never(&shared.connector.settings);
    let probe = checkout.take(&mut once).and_then(|mut connection| {
        let begun = connection.begin(Mode::Write, &mut once);
        connection.roll_back();
        checkout.put_back(connection);
        begun
    });
    !probe.is_err_and(|error| error.kind() == storage_core::ErrorKind::Busy)
}

impl Drop for Transaction {
    fn drop(&mut self) {
        match self.0.take() {
            // The transaction is the parent's, and a rollback from here would damage it.
            Some(open) if open.holding.shared.is_inherited() => std::mem::forget(open),
            Some(open) => open.end(),
            None => {}
        }
    }
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").finish_non_exhaustive()
    }
}

/// An open transaction's thread and mode.
pub(super) type Holder = (ThreadId, Mode);

/// An entry among a handle's [`Holders`], until it is dropped.
struct Holding {
    shared: Arc<Shared>,
    holder: Holder,
}

impl Holding {
    fn new(shared: &Arc<Shared>, mode: Mode) -> Result<Self> {
        let holder = (std::thread::current().id(), mode);
        shared.check_reentry(holder)?;
        lock(&shared.holders.0).push(holder);
        let shared = Arc::clone(shared);
        Ok(Self { shared, holder })
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        let mut holders = lock(&self.shared.holders.0);
        if let Some(index) = holders.iter().position(|other| *other == self.holder) {
            holders.swap_remove(index);
        }
    }
}

/// The transactions that are open or waiting on one handle.
#[derive(Debug, Default)]
pub(super) struct Holders(Mutex<Vec<Holder>>);

impl Holders {
    /// How many reads and how many writes `thread` has open.
    pub(super) fn count(&self, thread: ThreadId) -> (u32, u32) {
        let holders = lock(&self.0);
        let own = holders.iter().filter(|(holder, _)| *holder == thread);
        own.fold((0, 0), |(reads, writes), (_, mode)| match mode {
            Mode::Read => (reads + 1, writes),
            Mode::Write | Mode::Exclusive => (reads, writes + 1),
        })
    }
}
