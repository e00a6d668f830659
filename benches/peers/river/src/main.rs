//! River's Rust client, with the fastest settings that we found.

#![forbid(unsafe_code)]

use std::convert::Infallible;

use anyhow::Result;
use bench_harness::{Queue, Task, on_job};
use riverqueue::migrate::SqliteMigrator;
use riverqueue::sqlx::{self, SqlitePool, sqlite};
use riverqueue::{
    Client, FETCH_COOLDOWN_MIN, FETCH_POLL_INTERVAL_MIN, Job, JobArgs, QueueConfig, WorkContext,
    WorkOutcome, Workers,
};
use serde::{Deserialize, Serialize};
use tokio::runtime::Runtime;

const BEST_BATCH: usize = 2000;

#[derive(Clone, Debug, Deserialize, Serialize, JobArgs)]
#[river(kind = "message")]
struct Message {
    text: String,
}

struct River {
    client: Client,
    pool: SqlitePool,
    runtime: Runtime,
}

async fn handle(_: WorkContext, job: Job<Message>) -> Result<WorkOutcome, Infallible> {
    on_job(job.args.text.as_bytes());
    Ok(WorkOutcome::Complete)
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
            .pragma("cache_size", "-16000");
        let pool = sqlite::SqlitePoolOptions::new()
            .max_connections(1)
            .test_before_acquire(false)
            .connect_lazy_with(file);
        runtime.block_on(SqliteMigrator::new(pool.clone()).migrate_up())?;

        // It claims as many jobs as it has free handlers.
        let queue = QueueConfig::new(task.batch.unwrap_or(BEST_BATCH))
            .with_fetch_poll_interval(FETCH_POLL_INTERVAL_MIN);
        let mut workers = Workers::new();
        workers.add_fn(handle)?;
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

    fn put(&mut self, text: String) -> Result<()> {
        let insert = self.client.insert(Message { text });
        self.runtime.block_on(insert.into_future())?;
        Ok(())
    }

    fn put_batch(&mut self, payloads: Vec<String>) -> Result<()> {
        let messages = payloads.into_iter().map(|text| Message { text });
        let insert = self.client.insert_many(messages);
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
