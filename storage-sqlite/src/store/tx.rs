//! The store's own transactions.

use std::sync::Arc;

use diesel::SqliteConnection;
use diesel::connection::{AnsiTransactionManager as Savepoints, TransactionManager};
use storage_core::{Error, ErrorKind, Result};

use super::handle::Shared;
use super::tables::{Recording, Tables};
use crate::database::{Transaction, classify};

/// A read transaction on a [`SqliteStore`](crate::SqliteStore).
#[derive(Debug)]
pub struct SqliteReadTx {
    transaction: Transaction,
    shared: Arc<Shared>,
    is_schema_checked: bool,
}

impl SqliteReadTx {
    pub(super) fn new(transaction: Transaction, shared: Arc<Shared>) -> Self {
        Self {
            transaction,
            shared,
            is_schema_checked: false,
        }
    }

    /// The connection, for the application's own reads of the same snapshot.
    pub fn connection(&mut self) -> &mut SqliteConnection {
        self.transaction.connection()
    }

    pub(super) fn call<T>(&mut self, call: impl FnOnce(&mut Tables<'_>) -> Result<T>) -> Result<T> {
        let mut tables = self.shared.table_set.on(self.transaction.connection());
        if !self.is_schema_checked {
            tables.check_schema()?;
            self.is_schema_checked = true;
        }
        call(&mut tables)
    }
}

/// A write transaction on a [`SqliteStore`](crate::SqliteStore).
#[derive(Debug)]
pub struct SqliteTx {
    inner: SqliteReadTx,
    /// A call failed halfway, so the transaction must not commit.
    failure: Option<Error>,
    made_work: bool,
    recording: Recording,
}

impl SqliteTx {
    pub(super) fn new(transaction: Transaction, shared: Arc<Shared>) -> Self {
        // The last writer may have rolled back.
        shared.table_set.lapsed.undo();
        Self {
            inner: SqliteReadTx::new(transaction, shared),
            failure: None,
            made_work: false,
            recording: Recording::On,
        }
    }

    /// The connection, so that the application's Diesel queries share the transaction.
    ///
    /// ```
    /// use diesel::prelude::*;
    /// use storage_core::prelude::*;
    /// use storage_sqlite::{SqliteStore, database::Location};
    ///
    /// let store = SqliteStore::builder(Location::memory()).migrate()?;
    /// store.database().migrate(&[(1, "CREATE TABLE orders (id INTEGER PRIMARY KEY)")])?;
    /// store.write(|tx| {
    ///     diesel::sql_query("INSERT INTO orders VALUES (17)").execute(tx.connection())?;
    ///     tx.put(NewJob::new("receipt.send", "order 17"))?;
    ///
    ///     let upsell = tx.savepoint(|tx| {
    ///         tx.put(NewJob::new("coupon.send", "order 17"))?;
    ///         Err::<(), _>(anyhow::anyhow!("no coupons left"))
    ///     });
    ///     assert!(upsell.is_err());
    ///     anyhow::Ok(())
    /// })?;
    /// assert_eq!(store.stats()?.counts.total(), 1);
    /// # anyhow::Ok(())
    /// ```
    pub fn connection(&mut self) -> &mut SqliteConnection {
        // Whoever has it can roll back to a savepoint.
        self.inner.shared.table_set.lapsed.undo();
        self.inner.connection()
    }

    /// Runs `work` so that, if it fails, its rows and jobs are undone and the transaction goes on.
    /// A failure of the store itself, such as a full disk, still fails the whole transaction.
    ///
    /// # Errors
    ///
    /// That of `work`, or of the savepoint itself.
    pub fn savepoint<T, E: From<Error>>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        self.manage(Savepoints::begin_transaction)?;
        match work(self) {
            Ok(value) => Ok(self
                .manage(Savepoints::commit_transaction)
                .map(|()| value)?),
            Err(error) => {
                // A failure here keeps the transaction from committing, and must not hide `error`.
                self.manage(Savepoints::rollback_transaction).ok();
                Err(error)
            }
        }
    }

    fn manage(&mut self, step: fn(&mut SqliteConnection) -> diesel::QueryResult<()>) -> Result<()> {
        let conn = self.connection();
        let result = step(conn).map_err(|error| classify(conn, error));
        self.failure = self.failure.take().or(result.clone().err());
        result
    }

    pub(super) fn stop_recording(&mut self) {
        self.recording = Recording::Skipped;
    }

    pub(super) fn commit(self) -> Result<()> {
        if let Some(error) = self.failure {
            return Err(error);
        }
        let (transaction, shared) = (self.inner.transaction, self.inner.shared);
        shared.table_set.lapsed.commit(|| transaction.commit())?;
        if self.made_work {
            shared.database.changes().notify();
        }
        Ok(())
    }

    pub(super) fn call<T>(&mut self, call: impl FnOnce(&mut Tables<'_>) -> Result<T>) -> Result<T> {
        if let Some(error) = &self.failure {
            return Err(error.clone());
        }
        let mut made_work = false;
        let result = self.inner.call(|tables| {
            tables.recording = self.recording;
            call(tables).inspect(|_| made_work = tables.made_work())
        });
        self.made_work |= made_work;
        // These are found before anything is written.
        self.failure = result
            .as_ref()
            .err()
            .filter(|error| {
                !matches!(
                    error.kind(),
                    ErrorKind::Conflict | ErrorKind::Invalid | ErrorKind::NotMigrated
                )
            })
            .cloned();
        result
    }
}
