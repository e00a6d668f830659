//! The handle that applications hold.

use std::sync::Arc;
use std::time::Instant;

use diesel::SqliteConnection;
use storage_core::backend::CheckedJob;
use storage_core::{Error, Receipt, Result, Transactor, Watch};

use super::group_commit::GroupCommit;
use super::tables::TableSet;
use super::{Borrowed, Source, SqliteReadTx, SqliteTx, StoreBuilder};
use crate::database::{Database, Mode};

/// An outbox in a SQLite database. Clones are the same handle.
#[derive(Clone, Debug)]
pub struct SqliteStore(pub(super) Arc<Shared>);

#[derive(Debug)]
pub(super) struct Shared {
    pub(super) database: Database,
    pub(super) table_set: TableSet,
    puts: GroupCommit,
}

impl SqliteStore {
    /// Opens a migrated outbox with the default settings.
    ///
    /// # Errors
    ///
    /// As [`StoreBuilder::open`].
    pub fn open(source: impl Into<Source>) -> Result<Self> {
        Self::builder(source).open()
    }

    /// Starts to set up a store at a path, or on any other [`Source`].
    pub fn builder(source: impl Into<Source>) -> StoreBuilder {
        StoreBuilder::new(source.into())
    }

    pub(super) fn new(database: Database, table_set: TableSet) -> Self {
        Self(Arc::new(Shared {
            database,
            table_set,
            puts: GroupCommit::default(),
        }))
    }

    /// The database under the store, for the application's own tables.
    pub fn database(&self) -> &Database {
        &self.0.database
    }

    /// Puts and steers through a connection of the application's own, in the transaction that it has open.
    ///
    /// That transaction is never committed, rolled back or retried here, and the connection is not
    /// reconfigured. With no transaction open, each call gets its own. Begin with
    /// `immediate_transaction`: one that reads first can find that it may not write.
    ///
    /// ```
    /// use diesel::prelude::*;
    /// use storage_core::prelude::*;
    /// use storage_sqlite::SqliteStore;
    ///
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("shop.db").display().to_string();
    /// let store = SqliteStore::builder(path.as_str()).migrate()?;
    /// let mut conn = SqliteConnection::establish(&path)?;
    /// conn.immediate_transaction(|conn| {
    ///     diesel::sql_query("CREATE TABLE orders (id INTEGER)").execute(conn)?;
    ///     store.on(conn).put(NewJob::new("receipt.send", "order 17"))?;
    ///     anyhow::Ok(())
    /// })?;
    /// assert_eq!(store.stats()?.counts.available, 1);
    /// # anyhow::Ok(())
    /// ```
    pub fn on<'a>(&'a self, conn: &'a mut SqliteConnection) -> Borrowed<'a> {
        Borrowed::new(&self.0, conn)
    }

    /// Begins a write transaction whose deadline counts from `since`.
    pub(super) fn begin(&self, since: Instant) -> Result<SqliteTx> {
        Ok(SqliteTx::new(
            self.0.database.begin(Mode::Write, since)?,
            Arc::clone(&self.0),
        ))
    }
}

impl Transactor for SqliteStore {
    type Tx = SqliteTx;
    type ReadTx = SqliteReadTx;

    fn write<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&mut SqliteTx) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut tx = self.begin(Instant::now())?;
        let value = work(&mut tx)?;
        tx.commit()?;
        Ok(value)
    }

    fn read<T, E: From<Error>>(
        &self,
        work: impl FnOnce(&mut SqliteReadTx) -> Result<T, E>,
    ) -> Result<T, E> {
        let transaction = self.0.database.begin(Mode::Read, Instant::now())?;
        work(&mut SqliteReadTx::new(transaction, Arc::clone(&self.0)))
    }

    fn watch(&self) -> Watch {
        self.0.database.watch()
    }

    fn commit_jobs(&self, jobs: Vec<CheckedJob>) -> Result<Vec<Receipt>> {
        self.0.puts.commit(self, jobs)
    }
}
