//! A database file for one test, and short ways to look at and work on a store.

use std::path::PathBuf;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;

use anyhow::{Result, anyhow};
use diesel::{Connection, RunQueryDsl, SqliteConnection};
use storage_core::prelude::*;
use storage_core::worker::{Control, Observer, Report, Worker, WorkerBuilder};
use storage_core::{Claim, Error, ErrorKind, JobFilter, Kind, LeaseTtl, Paging};
use storage_sqlite::SqliteStore;
use storage_sqlite::database::{Builder, Database};
use tempfile::TempDir;

use crate::support::{HOUR, PATIENCE, Sql};

/// The name of every [`job`].
pub(crate) const NAME: &str = "email.send";

const FATAL: &str = "INSERT OR ROLLBACK INTO orders VALUES (1)";

/// Each way to run a statement that makes SQLite end the transaction, if there is an order 1.
pub(crate) const ROLLBACKS: [fn(&mut SqliteConnection) -> Result<()>; 3] = [
    |conn| Ok(diesel::sql_query(FATAL).execute(conn).map(drop)?),
    |conn| conn.integers(&format!("{FATAL} RETURNING id")).map(drop),
    |conn| conn.run(FATAL),
];

pub(crate) struct Site(TempDir);

impl Site {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self(tempfile::tempdir()?))
    }

    /// With a store, and the application's table `orders`.
    pub(crate) fn shop() -> Result<(Self, SqliteStore)> {
        let site = Self::new()?;
        let store = site.store()?;
        let schema = "CREATE TABLE orders (id INTEGER PRIMARY KEY)";
        store.database().migrate(&[(1, schema)])?;
        Ok((site, store))
    }

    pub(crate) fn beside(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.beside("shop.db")
    }

    pub(crate) fn database(&self) -> Builder {
        Database::builder(self.path())
    }

    /// A handle of its own, as another process would have.
    pub(crate) fn store(&self) -> Result<SqliteStore> {
        Ok(SqliteStore::builder(self.path()).migrate()?)
    }

    /// A connection that this crate has not set up.
    pub(crate) fn connect(&self) -> Result<SqliteConnection> {
        let mut conn = SqliteConnection::establish(&self.path().to_string_lossy())?;
        conn.set_busy_timeout(PATIENCE);
        Ok(conn)
    }

    pub(crate) fn orders(&self) -> Result<Vec<i64>> {
        self.connect()?.integers("SELECT id FROM orders")
    }
}

pub(crate) fn job(payload: impl ToString) -> NewJob {
    NewJob::new(NAME, payload.to_string())
}

/// Takes up to `jobs` of [`NAME`] for an hour.
pub(crate) fn claim(jobs: usize) -> Result<Claim> {
    Ok(Claim::new(jobs, LeaseTtl::new(HOUR)?)?.with_kind(Kind::new(NAME, 1)?, jobs))
}

/// The payloads of a short queue, sorted.
pub(crate) fn payloads(store: &SqliteStore) -> Result<Vec<String>> {
    let rows = store.jobs(JobFilter::all(), Paging::limit(1000))?.rows;
    let texts = rows.into_iter().map(|it| String::from_utf8(it.job.payload));
    let mut texts = texts.collect::<Result<Vec<_>, _>>()?;
    texts.sort();
    Ok(texts)
}

/// The kind of the error, if there is one.
pub(crate) fn failure<T>(result: Result<T, Error>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

/// Runs the due jobs of [`NAME`] on this thread, and says how many there were.
pub(crate) fn finish_due(store: &SqliteStore) -> Result<usize> {
    let worker = Worker::builder(store.clone()).handle(NAME, |_, _| Ok(()));
    Ok(worker.batch(100).build()?.run_due()?.done.try_into()?)
}

/// A worker on a thread of its own.
pub(crate) struct Running {
    pub(crate) control: Control,
    pub(crate) errors: Receiver<Error>,
    thread: JoinHandle<Result<Report, Error>>,
}

struct Errors(Sender<Error>);

impl Observer for Errors {
    fn store_error(&self, error: &Error) {
        self.0.send(error.clone()).ok();
    }
}

impl Running {
    pub(crate) fn start(worker: WorkerBuilder<SqliteStore>) -> Result<Self> {
        let (sender, errors) = channel();
        let worker = worker.observer(Errors(sender)).build()?;
        Ok(Self {
            control: worker.control(),
            errors,
            thread: std::thread::spawn(move || worker.run()),
        })
    }

    /// Waits for the run to end by itself.
    pub(crate) fn join(self) -> Result<Result<Report, Error>> {
        crate::support::wait_until("the worker ends", || Ok(self.thread.is_finished()))?;
        self.thread.join().map_err(|_| anyhow!("it panicked"))
    }

    pub(crate) fn drain(self) -> Result<Report> {
        self.control.drain_within(PATIENCE);
        Ok(self.join()??)
    }

    /// Drains, and checks that the worker met no store error and lost no lease.
    pub(crate) fn drain_untroubled(self) -> Result<Report> {
        if let Ok(error) = self.errors.try_recv() {
            return Err(error.into());
        }
        let report = self.drain()?;
        assert_eq!((report.lost, &report.unsaved[..]), (0, &[][..]));
        Ok(report)
    }
}
