//! The store's own connections.
//!
//! r2d2 hands out slots, and the thread that gets an empty one connects. Left to r2d2, a failure to
//! connect would be retried for the whole wait, and its cause lost.

use std::convert::Infallible;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};
use std::time::Duration;

use diesel::PgConnection;
use diesel::connection::{AnsiTransactionManager, SimpleConnection, TransactionManager};
use storage_core::{Error, ErrorKind, Result};

use super::{Url, lock};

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

pub(crate) struct Pool {
    url: Url,
    slots: r2d2::Pool<Slots>,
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
        const YEAR: Duration = Duration::from_secs(365 * 86_400);
        let slots = r2d2::Pool::builder()
            .max_size(size)
            .min_idle(Some(0))
            .connection_timeout(timeout.min(YEAR))
            .idle_timeout(None)
            .max_lifetime(None)
            .build_unchecked(Slots);
        Ok(Self {
            url,
            slots,
            holders: Holders::default(),
            process: std::process::id(),
        })
    }

    pub(crate) fn get(&self, access: Access) -> Result<Checkout> {
        let holder = (thread::current().id(), access);
        self.check_caller(holder)?;
        let mut slot = self.slots.get().map_err(|_| {
            let (size, timeout) = (self.slots.max_size(), self.slots.connection_timeout());
            let message = format!(
                "all {size} connections of the pool were in use for {timeout:?}; \
                 try again, or raise `pool_size`"
            );
            Error::new(ErrorKind::TimedOut, message)
        })?;
        let idle = slot.take().and_then(still_open);
        let connection = idle.map_or_else(|| self.url.connect(), Ok)?;
        lock(&self.holders).push(holder);
        Ok(Checkout {
            connection: Some(connection),
            slot,
            holder,
            holders: self.holders.clone(),
            suspect: false,
        })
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
