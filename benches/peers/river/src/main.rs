//! River's Rust client, with the fastest settings that we found.
//!
//! The kinds share one queue, and the group and the header go in a job's metadata. On SQLite its
//! notifications are rows that it reads every 100 ms, so polling for jobs wakes it sooner.

#![forbid(unsafe_code)]

use std::convert::Infallible;

use anyhow::Result;
use bench_harness::{KINDS, Queue, Task, as_json, for_each_kind, on_job};
use riverqueue::migrate::SqliteMigrator;
use riverqueue::sqlx::{self, SqlitePool, sqlite};
use riverqueue::{
    Client, FETCH_COOLDOWN_MIN, FETCH_POLL_INTERVAL_MIN, InsertBatch, InsertOpts, Job, JobArgs,
    JobMetadata, QueueConfig, WorkContext, WorkOutcome, Workers,
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::runtime::Runtime;

const BEST_BATCH: usize = 2000;

#[derive(Deserialize, Serialize)]
struct Message<const N: usize> {
    body: Box<RawValue>,
}

impl<const N: usize> JobArgs for Message<N> {
    const KIND: &'static str = KINDS[N];
}

struct River {
    client: Client,
    pool: SqlitePool,
    runtime: Runtime,
}

fn register<const N: usize>(workers: &mut Workers) -> Result<()> {
    workers.add_fn(|_: WorkContext, job: Job<Message<N>>| async move {
        on_job(job.args.body.get().as_bytes());
        Ok::<_, Infallible>(WorkOutcome::Complete)
    })?;
    Ok(())
}

fn push<const N: usize>(batch: &mut InsertBatch, job: bench_harness::Job) -> Result<()> {
    let mut options = InsertOpts::default();
    if let Some(labels) = job.labels {
        options = options.with_metadata(labels.to_json().parse::<JobMetadata>()?);
    }
    let body = RawValue::from_string(as_json(job.payload)?)?;
    batch.push_with(Message::<N> { body }, options);
    Ok(())
}

impl Queue for River {
    fn open(task: &Task) -> Result<Self> {
        let runtime = Runtime::new()?;
        let _inside = runtime.enter();
        let file = sqlite::SqliteConnectOptions::new()
            .filename(&task.db)
            .create_if_missing(true)
            .pragma("journal_mode", "WAL")
            .pragma("synchronous", "NORMAL")
            .pragma("cache_size", "-16000")
            .pragma("wal_autocheckpoint", "10000");
        let pool = sqlite::SqlitePoolOptions::new()
            .max_connections(1)
            .test_before_acquire(false)
            .connect_lazy_with(file);
        runtime.block_on(SqliteMigrator::new(pool.clone()).migrate_up())?;

        // It claims as many jobs as it has free handlers.
        let queue = QueueConfig::new(task.batch.size_or(BEST_BATCH))
            .with_fetch_poll_interval(FETCH_POLL_INTERVAL_MIN);
        let mut workers = Workers::new();
        for register in for_each_kind!(register) {
            register(&mut workers)?;
        }
        let client = Client::builder(pool.clone())
            .fetch_cooldown(FETCH_COOLDOWN_MIN)
            .workers(workers)
            .queue("default", queue)
            .without_job_timeout()
            .without_leader_election()
            .without_notifications()
            .build()?;
        Ok(Self {
            client,
            pool,
            runtime,
        })
    }

    /// `insert` is also a batch of one, and then decodes the arguments again.
    fn put(&mut self, job: bench_harness::Job) -> Result<()> {
        self.put_batch(vec![job])
    }

    fn put_batch(&mut self, jobs: Vec<bench_harness::Job>) -> Result<()> {
        let mut batch = InsertBatch::default();
        for job in jobs {
            for_each_kind!(push)[job.kind](&mut batch, job)?;
        }
        let insert = self.client.insert_batch(batch);
        self.runtime.block_on(insert.into_future())?;
        Ok(())
    }

    fn start_worker(&mut self, _: &Task) -> Result<()> {
        let _inside = self.runtime.enter();
        self.client.start()?.detach();
        Ok(())
    }

    fn unfinished(&mut self) -> Result<usize> {
        let sql = "SELECT count(*) FROM river_job WHERE state IN ('available', 'running')";
        let count = sqlx::query_scalar::<_, u32>(sql).fetch_one(&self.pool);
        Ok(self.runtime.block_on(count)?.try_into()?)
    }
}

fn main() -> Result<()> {
    bench_harness::contend::<River>()
}
