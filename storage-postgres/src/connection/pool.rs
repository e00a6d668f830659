//! The store's own connections.
//!
//! r2d2 hands out slots, and the thread that gets an empty one connects. Left to r2d2, a failure to
//! connect would be retried for the whole wait, and its cause lost.

use std::convert::Infallible;
use std::fmt;
use std::panic::catch_unwind;
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, ThreadId};
use std::time::Duration;

use diesel::PgConnection;
use diesel::connection::{AnsiTransactionManager, SimpleConnection, TransactionManager};
use scheduled_thread_pool::ScheduledThreadPool;
use storage_core::{Error, ErrorKind, Result};

use super::recorder::record_failures;
use super::{Url, lock};

const YEAR: Duration = Duration::from_secs(365 * 86_400);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
}

type Holders = Arc<Mutex<Vec<(ThreadId, Access)>>>;

struct Slots;

impl r2d2::ManageConnection for Slots {
    type Connection = Option<PgConnection>;
    type Error = Infallible;

    fn connect(&self) -> Result<Self::Connection, Infallible> {
        Ok(None)
    }

    fn is_valid(&self, _: &mut Self::Connection) -> Result<(), Infallible> {
        Ok(())
    }

    fn has_broken(&self, _: &mut Self::Connection) -> bool {
        false
    }
}

/// Makes every slot now, then holds r2d2's thread asleep on a channel until the sender is dropped.
///
/// Left to itself it would sleep in `parking_lot`'s process-wide table, and a forked child that
/// inherits such an entry hangs or crashes once it has a pool of its own.
fn empty_slots(size: u32) -> Result<(r2d2::Pool<Slots>, mpsc::Sender<Infallible>)> {
    let no_thread = || {
        let message = "the pool's thread cannot be started; raise the limit on threads";
        Error::new(ErrorKind::Unavailable, message)
    };
    let builder = ScheduledThreadPool::builder().num_threads(1);
    // The library panics if the system refuses it the thread.
    let thread = catch_unwind(|| builder.thread_name_pattern("outbox-pool").build());
    let thread = Arc::new(thread.map_err(|_| no_thread())?);
    let slots = r2d2::Pool::builder()
        .max_size(size)
        .idle_timeout(None)
        .max_lifetime(None)
        .thread_pool(Arc::clone(&thread))
        .build(Slots)
        .map_err(|_| no_thread())?;
    let (hold, held) = mpsc::channel();
    thread.execute(move || {
        let Err(mpsc::RecvError) = held.recv();
    });
    Ok((slots, hold))
}

pub(crate) struct Pool {
    url: Url,
    slots: r2d2::Pool<Slots>,
    _hold: mpsc::Sender<Infallible>,
    timeout: Duration,
    holders: Holders,
    process: u32,
}

impl Pool {
    pub(crate) fn new(url: Url, size: u32, timeout: Duration) -> Result<Self> {
        if !(1..=10_000).contains(&size) {
            let message = format!("the pool size is {size}; give 1 to 10000");
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        if timeout.is_zero() {
            let message = "the pool timeout is zero; give a longer one";
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let (slots, hold) = empty_slots(size)?;
        Ok(Self {
            url,
            slots,
            _hold: hold,
            timeout: timeout.min(YEAR),
            holders: Holders::default(),
            process: std::process::id(),
        })
    }

    pub(crate) fn get(&self, access: Access) -> Result<Checkout> {
        let holder = (thread::current().id(), access);
        self.check_caller(holder)?;
        let mut slot = self.slots.get_timeout(self.timeout).map_err(|_| {
            let (size, timeout) = (self.slots.max_size(), self.timeout);
            let message = format!(
                "all {size} connections of the pool were in use for {timeout:?}; \
                 try again, or raise `pool_size`"
            );
            Error::new(ErrorKind::TimedOut, message)
        })?;
        let idle = slot.take().and_then(still_open);
        let connection = idle.map_or_else(|| self.connect(), Ok)?;
        lock(&self.holders).push(holder);
        Ok(Checkout {
            connection: Some(connection),
            slot,
            holder,
            holders: self.holders.clone(),
            suspect: false,
        })
    }

    fn connect(&self) -> Result<PgConnection> {
        let mut connection = self.url.connect()?;
        record_failures(&mut connection);
        Ok(connection)
    }

    fn check_caller(&self, holder: (ThreadId, Access)) -> Result<()> {
        let misuse = |message| Err(Error::new(ErrorKind::Misuse, message));
        if self.process != std::process::id() {
            return misuse("this store was opened before a fork; open a new one in the child");
        }
        let holders = lock(&self.holders);
        // The inner write could wait for a row that the outer has locked, unseen by the server.
        if holder.1 == Access::Write && holders.contains(&holder) {
            return misuse("this thread is already writing to the store; use that transaction");
        }
        let held = holders.iter().filter(|(thread, _)| *thread == holder.0);
        if held.count() >= self.slots.max_size() as usize {
            return misuse("this thread holds every connection of the pool; use its transaction");
        }
        Ok(())
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // Closing an inherited connection would end the parent's session.
        if self.process != std::process::id() {
            std::mem::forget(self.slots.clone());
        }
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool")
            .field("size", &self.slots.max_size())
            .finish_non_exhaustive()
    }
}

/// Reads what the server has sent, without a round trip: first its farewell, then the stream's end.
fn still_open(mut connection: PgConnection) -> Option<PgConnection> {
    let open = (0..2).all(|_| connection.notifications_iter().all(|read| read.is_ok()));
    open.then_some(connection)
}

/// A connection on loan. Dropping it rolls back whatever is open.
pub(crate) struct Checkout {
    /// `None` only while it is dropped.
    connection: Option<PgConnection>,
    slot: r2d2::PooledConnection<Slots>,
    holder: (ThreadId, Access),
    holders: Holders,
    suspect: bool,
}

impl Checkout {
    pub(crate) fn connection(&mut self) -> &mut PgConnection {
        self.connection
            .as_mut()
            .expect("the connection is taken only on drop")
    }

    /// Closes the connection afterwards.
    pub(crate) fn discard(&mut self) {
        self.suspect = true;
    }

    /// Closes the connection afterwards if `error` says that its server may be the wrong one.
    pub(crate) fn note(&mut self, error: &Error) {
        self.suspect |= matches!(
            error.kind(),
            ErrorKind::Unavailable | ErrorKind::CommitUnknown
        );
    }
}

impl Drop for Checkout {
    fn drop(&mut self) {
        if let Some(mut connection) = self.connection.take() {
            let status = AnsiTransactionManager::transaction_manager_status_mut(&mut connection);
            let clean = matches!(status.transaction_depth(), Ok(None))
                || connection.batch_execute("ROLLBACK").is_ok();
            *self.slot = (clean && !self.suspect).then_some(connection);
        }
        let mut holders = lock(&self.holders);
        if let Some(index) = holders.iter().position(|holder| *holder == self.holder) {
            holders.swap_remove(index);
        }
    }
}

impl fmt::Debug for Checkout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Checkout").finish_non_exhaustive()
    }
}
