//! The outbox as a contender, with its default settings.

use std::time::Duration;

use anyhow::Result;
use bench_harness::{Queue, Task, Workload, on_job};
use storage_core::PolicyChange;
use storage_core::limits::CLAIM_JOBS;
use storage_core::prelude::*;
use storage_core::worker::{Worker, WorkerBuilder};
use storage_memory::MemoryStore;
use storage_sqlite::SqliteStore;
use storage_sqlite::database::{Database, Synchronous};

pub(crate) const NAME: &str = "email.send";

pub(crate) fn open_sqlite(task: &Task) -> Result<SqliteStore> {
    let synchronous = match task.full_sync {
        true => Synchronous::Full,
        false => Synchronous::Normal,
    };
    let database = Database::builder(task.db.as_path()).synchronous(synchronous);
    Ok(SqliteStore::builder(database).migrate()?)
}

/// Puts `count` jobs, which `job` makes from their numbers.
pub(crate) fn fill(store: &impl Outbox, count: usize, job: impl Fn(usize) -> NewJob) -> Result<()> {
    for first in (0..count).step_by(1000) {
        store.put_all((first..count.min(first + 1000)).map(&job))?;
    }
    Ok(())
}

pub(crate) fn small_job(name: &str) -> NewJob {
    NewJob::new(name, [b'0'; 98])
}

/// A worker whose handler does nothing but count.
pub(crate) fn worker<D: Transactor>(store: D, batch: usize) -> WorkerBuilder<D> {
    Worker::builder(store)
        .batch(batch)
        .handle(NAME, |payload, _| {
            on_job(&payload);
            Ok(())
        })
}

pub(crate) trait Backend: Transactor {
    fn open(task: &Task) -> Result<Self>;
}

impl Backend for SqliteStore {
    fn open(task: &Task) -> Result<Self> {
        open_sqlite(task)
    }
}

impl Backend for MemoryStore {
    fn open(_: &Task) -> Result<Self> {
        Ok(Self::new())
    }
}

pub(crate) struct Ours<D, const HAS_HISTORY: bool = false>(D);

impl<D: Backend, const HAS_HISTORY: bool> Queue for Ours<D, HAS_HISTORY> {
    fn open(task: &Task) -> Result<Self> {
        let store = D::open(task)?;
        if HAS_HISTORY {
            // With the payloads, since the peers keep theirs.
            let policy = PolicyChange::new(NAME).history(Duration::from_secs(86_400));
            store.set_policy(policy.history_payload(true))?;
        }
        Ok(Self(store))
    }

    fn put(&mut self, payload: String) -> Result<()> {
        self.0.put(NewJob::new(NAME, payload))?;
        Ok(())
    }

    fn put_batch(&mut self, payloads: Vec<String>) -> Result<()> {
        let jobs = payloads.into_iter().map(|it| NewJob::new(NAME, it));
        self.0.put_all(jobs)?;
        Ok(())
    }

    fn start_worker(&mut self, task: &Task) -> Result<()> {
        let batch = match task.workload {
            Workload::Serve => 1,
            _ => task.batch.unwrap_or(CLAIM_JOBS),
        };
        let worker = worker(self.0.clone(), batch).build()?;
        std::thread::spawn(|| eprintln!("the worker ended: {:?}", worker.run()));
        Ok(())
    }

    fn unfinished(&mut self) -> Result<usize> {
        let counts = self.0.stats()?.counts;
        Ok(usize::try_from(counts.total() + counts.dead)?)
    }
}
