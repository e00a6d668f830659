//! apalis with apalis-sqlite, with the fastest settings that we found.
//!
//! A worker claims from one queue, so all kinds share one. The kind, the group and the header go in
//! a task's metadata.

#![forbid(unsafe_code)]

use std::task::Poll;
use std::time::Duration;

use anyhow::Result;
use apalis::prelude::*;
use apalis_sqlite::{Config, SqliteStorage, SqliteTask, queries::push_tasks};
use bench_harness::{Job, KINDS, Workload, as_json, on_job};
use serde_json::value::RawValue;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};
use sqlx::{Connection, SqliteConnection, SqlitePool};
use tokio::runtime::{Builder, Runtime};

const BEST_BATCH: usize = 1000;

struct Apalis {
    runtime: Runtime,
    conn: SqliteConnection,
}

fn runtime() -> Result<Runtime> {
    Ok(Builder::new_current_thread().enable_all().build()?)
}

/// The pragmas of `SqliteStorage::setup`, which is not used because it turns `synchronous` off.
fn options(task: &bench_harness::Task) -> SqliteConnectOptions {
    SqliteConnectOptions::new()
        .filename(&task.db)
        .create_if_missing(true)
        .journal_mode(SqliteJournalMode::Wal)
        .synchronous(SqliteSynchronous::Normal)
        .pragma("temp_store", "MEMORY")
        .pragma("cache_size", "64000")
        .pragma("wal_autocheckpoint", "10000")
}

async fn pool(task: &bench_harness::Task) -> Result<SqlitePool> {
    let pool = SqlitePoolOptions::new()
        .max_connections(1)
        .test_before_acquire(false);
    Ok(pool.connect_with(options(task)).await?)
}

/// Wakes the worker every `period`. `poll_with_interval` stalls at short periods.
fn ticker(period: Duration) -> impl futures::Stream<Item = ()> + Unpin + Send + Sync {
    let mut timer = tokio::time::interval(period);
    timer.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
    futures::stream::poll_fn(move |context| {
        while timer.poll_tick(context).is_ready() {}
        Poll::Pending
    })
}

fn new_task(job: Job) -> Result<SqliteTask> {
    let task = TaskBuilder::new(as_json(job.payload)?.into_bytes());
    let Some(labels) = job.labels else {
        return Ok(task.build());
    };
    let mut metadata = MetadataStore::new();
    metadata.insert("kind", KINDS[job.kind])?;
    metadata.insert("group", labels.group)?;
    metadata.insert("traceparent", labels.traceparent)?;
    Ok(task.with_metadata(metadata).build())
}

async fn handle(payload: Box<RawValue>) -> Result<(), BoxDynError> {
    on_job(payload.get().as_bytes());
    Ok(())
}

async fn work(task: bench_harness::Task) -> Result<()> {
    let (batch, period) = match task.workload {
        Workload::Serve => (10, 1),
        _ => (task.batch.size_or(BEST_BATCH), 100),
    };
    let pool = pool(&task).await?;
    // Without statistics taken while the backlog is there, a drain is quadratic.
    sqlx::query("PRAGMA optimize").execute(&pool).await?;
    let config = Config::default()
        .queue("q")
        .batch_size(batch)
        .lock_tasks(false);
    let storage = SqliteStorage::<Box<RawValue>>::new(&pool)
        .with_config(config)
        .poll_with_stream(ticker(Duration::from_millis(period)));
    let worker = WorkerBuilder::new("worker").backend(storage).build(handle);
    Ok(worker.run().await?)
}

impl bench_harness::Queue for Apalis {
    fn open(task: &bench_harness::Task) -> Result<Self> {
        let runtime = runtime()?;
        let conn = runtime.block_on(async {
            SqliteStorage::migrations().run(&pool(task).await?).await?;
            anyhow::Ok(SqliteConnection::connect_with(&options(task)).await?)
        })?;
        Ok(Self { runtime, conn })
    }

    fn put(&mut self, job: Job) -> Result<()> {
        let tasks = [new_task(job)?];
        self.runtime
            .block_on(push_tasks(&mut self.conn, "q", &tasks))?;
        Ok(())
    }

    fn put_batch(&mut self, jobs: Vec<Job>) -> Result<()> {
        let tasks = jobs.into_iter().map(new_task).collect::<Result<Vec<_>>>()?;
        self.runtime.block_on(async {
            let mut tx = self.conn.begin().await?;
            push_tasks(&mut *tx, "q", &tasks).await?;
            Ok(tx.commit().await?)
        })
    }

    fn start_worker(&mut self, task: &bench_harness::Task) -> Result<()> {
        let (runtime, task) = (runtime()?, task.clone());
        std::thread::spawn(move || {
            eprintln!("apalis's worker ended: {:?}", runtime.block_on(work(task)));
        });
        Ok(())
    }

    fn unfinished(&mut self) -> Result<usize> {
        let count = sqlx::query_scalar("SELECT count(*) FROM Jobs WHERE status != 'Done'");
        let jobs: u32 = self.runtime.block_on(count.fetch_one(&mut self.conn))?;
        Ok(jobs as usize)
    }
}

fn main() -> Result<()> {
    bench_harness::contend::<Apalis>()
}
