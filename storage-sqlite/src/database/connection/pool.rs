//! An r2d2 pool behind a first-come queue.
//!
//! r2d2 serves its waiters in no order, and turns a failed open into text after a long wait. So
//! callers queue at a [`FifoSemaphore`] that admits no more than the pool can serve, and a
//! connection that failed to open is handed out empty, for its caller to open and to get the real
//! error.

use std::convert::Infallible;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use storage_core::{Error, ErrorKind, Result};

use super::opener::Opener;
use super::{Connection, Connector};
use crate::database::lock;
use crate::database::queue::{FifoSemaphore, Permit};
use crate::database::wait::Wait;

/// How long a caller waits for r2d2's one thread to open a connection, before it opens its own.
const OPEN_TIMEOUT: Duration = Duration::from_secs(5);

type Slot = Option<Box<Connection>>;

#[derive(Clone)]
pub(in crate::database) struct Pool(Arc<Inner>);

struct Inner {
    connector: Arc<Connector>,
    semaphore: FifoSemaphore,
    /// `None` if no connection is kept between transactions.
    kept: Option<Kept>,
    size: u32,
    max_idle: u32,
}

struct Kept {
    slots: r2d2::Pool<Manager>,
    opener: Arc<Opener>,
}

impl Pool {
    /// The writer's pool, which adopts `first`, and the readers' if `size` leaves room for one.
    pub(in crate::database) fn split(
        connector: &Arc<Connector>,
        size: u32,
        first: Connection,
    ) -> Result<(Self, Option<Self>)> {
        let max_idle = connector.settings.max_idle;
        let opener = (max_idle > 0)
            .then(Opener::start)
            .transpose()?
            .map(Arc::new);
        let pool = |size, max_idle, first: Slot| {
            let opener = if max_idle > 0 { opener.clone() } else { None };
            let kept = opener.map(|opener| {
                let manager = Manager {
                    connector: Arc::clone(connector),
                    first: Mutex::new(first),
                };
                let slots = r2d2::Pool::builder()
                    .max_size(size)
                    .min_idle(Some(0))
                    .idle_timeout(None)
                    .max_lifetime(None)
                    .test_on_check_out(false)
                    .thread_pool(opener.thread())
                    .connection_customizer(Box::new(Customizer(Arc::clone(connector))))
                    .build_unchecked(manager);
                Kept { slots, opener }
            });
            Self(Arc::new(Inner {
                connector: Arc::clone(connector),
                semaphore: FifoSemaphore::new(size),
                kept,
                size,
                max_idle,
            }))
        };
        let writer = pool(1, max_idle, Some(Box::new(first)));
        // Moves `first` in among the idle connections, where `close_idle` finds it.
        writer.0.slot(OPEN_TIMEOUT);
        // r2d2 reserves memory for the whole size, and no process can open this many files.
        let readers = (size - 1).min(1 << 16);
        let readers = (readers > 0).then(|| pool(readers, max_idle.saturating_sub(1), None));
        Ok((writer, readers))
    }

    pub(in crate::database) fn size(&self) -> u32 {
        self.0.size
    }

    /// Waits for the right to a connection.
    pub(in crate::database) fn check_out(&self, wait: &mut Wait<'_>) -> Result<Checkout> {
        self.0.check_open()?;
        let permit = self.0.semaphore.acquire(wait)?;
        self.0.check_open()?;
        Ok(Checkout {
            pooled: self.0.slot(wait.cut(OPEN_TIMEOUT)),
            own: None,
            pool: Arc::clone(&self.0),
            _permit: permit,
        })
    }

    /// Once the connector is closed, the others are closed as they come back.
    pub(in crate::database) fn close_idle(&self) {
        self.0.close_idle();
    }
}

impl Inner {
    fn check_open(&self) -> Result<()> {
        if self.connector.is_closed() {
            let message = "the database handle is closed; open a new one";
            return Err(Error::new(ErrorKind::Misuse, message));
        }
        self.connector.check_not_stopped()
    }

    fn slot(&self, timeout: Duration) -> Option<r2d2::PooledConnection<Manager>> {
        let Kept { slots, opener } = self.kept.as_ref()?;
        let open = || opener.lend(|| slots.get_timeout(timeout).ok());
        slots.try_get().or_else(open)
    }

    fn close_idle(&self) {
        while let Some(mut slot) = self.kept.as_ref().and_then(|kept| kept.slots.try_get()) {
            *slot = None;
        }
    }

    fn has_room(&self) -> bool {
        let idle = |kept: &Kept| kept.slots.state().idle_connections;
        self.max_idle >= self.size || self.kept.as_ref().map_or(0, idle) < self.max_idle
    }
}

/// The right to one connection. Dropping it returns or closes the connection.
pub(in crate::database) struct Checkout {
    pooled: Option<r2d2::PooledConnection<Manager>>,
    own: Slot,
    pool: Arc<Inner>,
    _permit: Permit,
}

impl Checkout {
    fn slot(&mut self) -> &mut Slot {
        self.pooled.as_deref_mut().unwrap_or(&mut self.own)
    }

    /// Takes the connection out, first opening it if there is none fit for use.
    pub(in crate::database) fn take(&mut self, wait: &mut Wait<'_>) -> Result<Box<Connection>> {
        let lifetime = self.pool.connector.settings.max_lifetime;
        let is_young = |connection: &Connection| {
            lifetime.is_none_or(|limit| connection.opened.elapsed() < limit)
        };
        match self.slot().take().filter(|connection| is_young(connection)) {
            Some(connection) => Ok(connection),
            None => self.pool.connector.open(wait).map(Box::new),
        }
    }

    /// Puts the connection back if it is worth keeping, and closes it if not.
    pub(in crate::database) fn put_back(&mut self, connection: Box<Connection>) {
        if connection.is_reusable && self.pool.has_room() {
            *self.slot() = Some(connection);
        }
    }
}

impl Drop for Checkout {
    fn drop(&mut self) {
        self.pooled = None;
        if self.pool.check_open().is_err() {
            self.pool.close_idle();
        }
    }
}

struct Manager {
    connector: Arc<Connector>,
    first: Mutex<Slot>,
}

impl r2d2::ManageConnection for Manager {
    type Connection = Slot;
    type Error = Infallible;

    fn connect(&self) -> Result<Slot, Infallible> {
        let first = lock(&self.first).take();
        Ok(first.or_else(|| self.connector.establish(false).ok().map(Box::new)))
    }

    fn is_valid(&self, _: &mut Slot) -> Result<(), Infallible> {
        Ok(())
    }

    fn has_broken(&self, slot: &mut Slot) -> bool {
        slot.is_none()
    }
}

#[derive(Debug)]
struct Customizer(Arc<Connector>);

impl r2d2::CustomizeConnection<Slot, Infallible> for Customizer {
    fn on_acquire(&self, slot: &mut Slot) -> Result<(), Infallible> {
        if let Some(connection) = slot.as_mut().filter(|connection| !connection.is_configured) {
            // A panic in the user's hook would cost r2d2 this slot for good.
            let configure = || {
                self.0
                    .configure(connection, &mut Wait::never(&self.0.settings))
            };
            if !matches!(catch_unwind(AssertUnwindSafe(configure)), Ok(Ok(_))) {
                *slot = None;
            }
        }
        // Whoever asked for it may have been served by another, and the handle closed since.
        slot.take_if(|_| self.0.is_closed() || self.0.check_not_stopped().is_err());
        Ok(())
    }
}
