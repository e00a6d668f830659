//! The handle.

use std::sync::{Arc, Mutex};

use diesel::PgConnection;
use diesel::connection::SimpleConnection;
use storage_core::backend::{Changes, CheckedJob};
use storage_core::{Error, Owner, Receipt, Result, Store, Transactor, Watch};

use crate::calls::{Settings, put};
use crate::connection::{Access, OwnConnection, Pool};
use crate::ledger::Ledger;
use crate::places::SharedPlaces;
use crate::upkeep::Upkeep;
use crate::{Borrowed, PostgresBuilder, PostgresReadTx, PostgresTx};

/// An outbox in a PostgreSQL database. Clones share one pool.
///
/// Its write transactions are `READ COMMITTED`, whatever the server's default. For another level,
/// begin the transaction on a connection of your own and use [`on`](Self::on).
#[derive(Clone, Debug)]
pub struct PostgresStore(pub(crate) Arc<Shared>);

#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) id: u64,
    pub(crate) settings: Settings,
    pub(crate) pool: Pool,
    pub(crate) changes: Changes,
    /// As it was last read.
    pub(crate) ledger: Mutex<Ledger>,
    pub(crate) places: SharedPlaces,
    pub(crate) upkeep: Upkeep,
}

impl Shared {
    /// Wakes the workers once the connection's next statement has committed. A `NOTIFY` inside the
    /// transaction would hold a lock that the whole server shares until the commit is on disk.
    pub(crate) fn announce_next(&self, connection: &mut OwnConnection) {
        let (changes, settings) = (self.changes.clone(), &self.settings);
        let notify =
            (settings.notifications).then(|| settings.prefix.apply("NOTIFY outbox_new_work"));
        connection.after_next(move |connection| {
            changes.notify();
            if let Some(notify) = notify
                && let Err(error) = connection.batch_execute(&notify)
            {
                tracing::warn!(%error, "cannot notify; other processes will find the work by polling");
            }
        });
    }
}

impl PostgresStore {
    pub(crate) fn new(shared: Shared) -> Self {
        Self(Arc::new(shared))
    }

    /// Connects, with the default settings, to an outbox that is already migrated.
    ///
    /// # Errors
    ///
    /// As [`PostgresBuilder::open`].
    pub fn open(url: impl AsRef<str>) -> Result<Self> {
        Self::builder(url).open()
    }

    /// Settings for the outbox at `url`, a `postgres://` or `postgresql://` URL as libpq reads it.
    pub fn builder(url: impl AsRef<str>) -> PostgresBuilder {
        PostgresBuilder::new(url.as_ref())
    }

    /// The outbox, on the application's own connection and inside its open transaction.
    ///
    /// ```no_run
    /// use diesel::{Connection, PgConnection};
    /// use storage_core::prelude::*;
    ///
    /// let store = storage_postgres::PostgresStore::open("postgres://localhost/shop")?;
    /// let mut connection = PgConnection::establish("postgres://localhost/shop")?;
    /// connection.transaction(|connection| {
    ///     store.on(connection).put(NewJob::new("receipt.send", "order 17"))?;
    ///     anyhow::Ok(())
    /// })?;
    /// # anyhow::Ok(())
    /// ```
    pub fn on<'a>(&'a self, connection: &'a mut PgConnection) -> Borrowed<'a> {
        Borrowed::new(&self.0, connection)
    }

    /// Like [`on`](Self::on), for puts on a diesel-async connection.
    #[cfg(feature = "diesel-async")]
    pub fn on_async<'a>(
        &'a self,
        connection: &'a mut diesel_async::AsyncPgConnection,
    ) -> crate::AsyncBorrowed<'a> {
        crate::AsyncBorrowed::new(&self.0.settings, connection)
    }
}

impl Transactor for PostgresStore {
    type Tx = PostgresTx;
    type ReadTx = PostgresReadTx;

    fn write<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&mut PostgresTx) -> Result<T, E>,
    ) -> Result<T, E> {
        self.write_as(Owner::Application, work)
    }

    fn read<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&mut PostgresReadTx) -> Result<T, E>,
    ) -> Result<T, E> {
        self.read_as(Owner::Application, work)
    }

    fn write_as<T, E: From<Error>>(
        &self,
        owner: Owner,
        work: impl FnOnce(&mut PostgresTx) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut tx = PostgresTx(PostgresReadTx::new(&self.0, Access::Write, owner)?);
        tx.0.begin(Access::Write)?;
        let value = work(&mut tx)?;
        tx.0.commit()?;
        Ok(value)
    }

    fn read_as<T, E: From<Error>>(
        &self,
        owner: Owner,
        work: impl FnOnce(&mut PostgresReadTx) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut tx = PostgresReadTx::new(&self.0, Access::Read, owner)?;
        tx.begin(Access::Read)?;
        work(&mut tx)
    }

    fn watch(&self) -> Watch {
        if self.0.settings.notifications {
            self.0.pool.listener.watch()
        } else {
            self.0.changes.watch()
        }
    }

    fn commit_jobs(&self, jobs: Vec<CheckedJob>) -> Result<Vec<Receipt>> {
        // Racing unique puts need `READ COMMITTED`. One statement is atomic with no `BEGIN`.
        if jobs.iter().any(|job| job.unique.is_some())
            || put::chunks(&jobs, put::CHUNK_BYTES).len() > 1
        {
            return self.write_as(Owner::Call, |tx| tx.insert(&jobs));
        }
        let mut tx = PostgresTx(PostgresReadTx::new(&self.0, Access::Write, Owner::Call)?);
        if !jobs.is_empty() {
            tx.0.announce_next();
        }
        tx.insert(&jobs)
    }
}
