//! The outbox as a contender, with its default settings.

use std::time::Duration;

use anyhow::{Result, bail};
use bench_harness::{Batch, Job, KINDS, Queue, Task, Workload, on_job};
use storage_core::limits::CLAIM_JOBS;
use storage_core::prelude::*;
use storage_core::worker::{Worker, WorkerBuilder};
use storage_core::{Clock, ManualClock, PolicyChange, SystemClock, Timestamp};
use storage_memory::MemoryStore;
use storage_sqlite::SqliteStore;
use storage_sqlite::database::{Database, Synchronous};

pub(crate) const NAME: &str = KINDS[0];

pub(crate) fn open_sqlite(task: &Task) -> Result<SqliteStore> {
    open_sqlite_at(task, SystemClock)
}

fn open_sqlite_at(task: &Task, clock: impl Clock) -> Result<SqliteStore> {
    let synchronous = match task.full_sync {
        true => Synchronous::Full,
        false => Synchronous::Normal,
    };
    let database = Database::builder(task.db.as_path()).synchronous(synchronous);
    Ok(SqliteStore::builder(database).clock(clock).migrate()?)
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

fn new_job(job: Job) -> NewJob {
    let new = NewJob::new(KINDS[job.kind], job.payload);
    let Some(labels) = job.labels else {
        return new;
    };
    let new = new
        .group(labels.group)
        .header("traceparent", labels.traceparent);
    match labels.ordering_key {
        Some(key) => new.ordering_key(key),
        None => new,
    }
}

/// Puts each job 1 ms after the one before, on a clock that lies in the past.
fn put_spaced<D: Backend>(task: &Task, jobs: &[Job]) -> Result<()> {
    let start = SystemClock.now().as_millis() - i64::try_from(jobs.len())? - 1000;
    let clock = ManualClock::new(Timestamp::from_millis(start)?);
    let store = D::reopen(task, clock.clone())?;
    for batch in jobs.chunks(1000) {
        store.write(|tx| {
            for job in batch {
                clock.advance(Duration::from_millis(1));
                tx.put(new_job(job.clone()))?;
            }
            anyhow::Ok(())
        })?;
    }
    Ok(())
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
    /// Another handle on the task's outbox, with a clock of its own.
    fn reopen(task: &Task, clock: ManualClock) -> Result<Self>;
}

impl Backend for SqliteStore {
    fn open(task: &Task) -> Result<Self> {
        open_sqlite(task)
    }

    fn reopen(task: &Task, clock: ManualClock) -> Result<Self> {
        open_sqlite_at(task, clock)
    }
}

impl Backend for MemoryStore {
    fn open(_: &Task) -> Result<Self> {
        Ok(Self::new())
    }

    fn reopen(_: &Task, _: ManualClock) -> Result<Self> {
        bail!("an outbox in memory has only one clock")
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

    fn put(&mut self, job: Job) -> Result<()> {
        self.0.put(new_job(job))?;
        Ok(())
    }

    fn put_batch(&mut self, jobs: Vec<Job>) -> Result<()> {
        self.0.put_all(jobs.into_iter().map(new_job))?;
        Ok(())
    }

    fn put_backlog(&mut self, task: &Task, jobs: Vec<Job>) -> Result<()> {
        if task.shape.is_mixed() {
            return put_spaced::<D>(task, &jobs);
        }
        bench_harness::fill(self, jobs, 1000)
    }

    fn start_worker(&mut self, task: &Task) -> Result<()> {
        let mut worker = Worker::builder(self.0.clone());
        worker = match (task.workload, task.batch) {
            (Workload::Serve, _) => worker,
            (_, Batch::Automatic) => worker.auto_batch(),
            (_, batch) => worker.batch(batch.size_or(CLAIM_JOBS)),
        };
        for kind in task.shape.handled_kinds() {
            worker = worker.handle(kind.as_str(), |payload, _| {
                on_job(&payload);
                Ok(())
            });
        }
        let worker = worker.build()?;
        std::thread::spawn(|| eprintln!("the worker ended: {:?}", worker.run()));
        Ok(())
    }

    fn unfinished(&mut self) -> Result<usize> {
        let counts = self.0.stats()?.counts;
        Ok(usize::try_from(counts.total() + counts.dead)?)
    }
}
