//! A store and its worker from one configuration.

use std::time::Duration;

use storage_core::worker::{Worker, WorkerBuilder};
use storage_core::{Prefix, Result};

use crate::SqliteStore;
use crate::database::{Database, Location, Synchronous};

/// The settings of a [`Runtime`]. Start from [`new`](Self::new), and set fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RuntimeConfig {
    /// Where the database is.
    pub location: Location,
    /// What the outbox's table names start with.
    pub prefix: Prefix,
    /// When SQLite waits for the disk.
    pub synchronous: Synchronous,
    /// How many handlers run at once.
    pub concurrency: usize,
    /// How many jobs the worker reserves at a time; 0 means 1.
    pub batch: usize,
    /// The length of a lease, if not the worker's default.
    pub lease: Option<Duration>,
}

impl RuntimeConfig {
    /// The defaults, for the database at `location`.
    pub fn new(location: impl Into<Location>) -> Self {
        Self {
            location: location.into(),
            prefix: Prefix::default(),
            synchronous: Synchronous::Normal,
            concurrency: 1,
            batch: 1,
            lease: None,
        }
    }
}

/// A store whose transactions all use one connection, and a worker on it.
///
/// ```
/// use storage_core::prelude::*;
/// use storage_sqlite::database::Synchronous;
/// use storage_sqlite::{Runtime, RuntimeConfig, SqliteStore};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("shop.db");
/// # SqliteStore::builder(&path).migrate()?;
/// let mut config = RuntimeConfig::new(&path);
/// config.synchronous = Synchronous::Full;
/// let runtime = Runtime::open(config)?;
///
/// runtime.store().put(NewJob::new("email.send", "hello"))?;
/// let mut worker = runtime.worker().handle("email.send", |_payload, _context| Ok(())).build()?;
/// assert_eq!(worker.run_due()?.done, 1);
/// # anyhow::Ok(())
/// ```
#[derive(Clone, Debug)]
pub struct Runtime {
    store: SqliteStore,
    config: RuntimeConfig,
}

impl Runtime {
    /// Opens the store. It does not migrate.
    ///
    /// # Errors
    ///
    /// As [`StoreBuilder::open`](crate::StoreBuilder::open).
    pub fn open(config: RuntimeConfig) -> Result<Self> {
        let database = Database::builder(config.location.clone()).synchronous(config.synchronous);
        let store = SqliteStore::builder(database.pool_size(1))
            .prefix(config.prefix.clone())
            .open()?;
        Ok(Self { store, config })
    }

    /// The store.
    pub fn store(&self) -> &SqliteStore {
        &self.store
    }

    /// A worker with the configured settings, ready for its handlers.
    pub fn worker(&self) -> WorkerBuilder<SqliteStore> {
        let RuntimeConfig {
            concurrency,
            batch,
            lease,
            ..
        } = self.config;
        let worker = Worker::builder(self.store.clone())
            .concurrency(concurrency)
            .batch(batch);
        lease.into_iter().fold(worker, WorkerBuilder::lease)
    }
}
