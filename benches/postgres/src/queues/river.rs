//! River's Rust client, with its shortest pauses, and no timeouts or maintenance.

use std::convert::Infallible;

use anyhow::Result;
use riverqueue::migrate::PostgresMigrator;
use riverqueue::{
    Client, FETCH_COOLDOWN_MIN, FETCH_POLL_INTERVAL_MIN, Job, JobArgs, QueueConfig, RunHandle,
    WorkContext, WorkOutcome, Workers,
};
use serde::{Deserialize, Serialize};
use sqlx::PgPool;
use sqlx::postgres::PgPoolOptions;
use tokio::runtime::Runtime;

use super::{Message, OpenQueue, Queue, Tuning};
use crate::database::Database;

pub struct River;

#[derive(Clone, Deserialize, Serialize, JobArgs)]
#[river(kind = "message")]
struct Arguments {
    #[serde(flatten)]
    message: Message,
}

struct Open {
    pool: PgPool,
    clients: Vec<Client>,
    running: Vec<RunHandle>,
    runtime: Runtime,
}

async fn handle(_: WorkContext, job: Job<Arguments>) -> Result<WorkOutcome, Infallible> {
    job.args.message.handle();
    Ok(WorkOutcome::Complete)
}

impl Queue for River {
    fn name(&self) -> &'static str {
        "River 0.5.0"
    }

    /// A client claims as many jobs as it has free handlers.
    fn tunings(&self) -> Vec<Tuning> {
        vec![
            Tuning::new(1, 2000, 2000).analyzed(),
            Tuning::new(1, 2000, 2000),
            Tuning::new(1, 10_000, 10_000).analyzed(),
            Tuning::new(2, 2000, 4000).analyzed(),
            Tuning::new(2, 500, 1000).analyzed(),
        ]
    }

    fn with_batch(&self, batch: usize) -> Tuning {
        Tuning::new(1, batch, batch).analyzed()
    }

    fn open(&self, database: &mut Database, tuning: Tuning) -> Result<Box<dyn OpenQueue>> {
        let runtime = Runtime::new()?;
        let pool = PgPoolOptions::new().max_connections(20);
        let pool = runtime.block_on(pool.test_before_acquire(false).connect(&database.url))?;
        runtime.block_on(PostgresMigrator::new(pool.clone()).migrate_up())?;
        let client = |_| {
            let mut workers = Workers::new();
            workers.add_fn(handle)?;
            let queue = QueueConfig::new(tuning.batch);
            let client = Client::builder(pool.clone())
                .queue(
                    "default",
                    queue.with_fetch_poll_interval(FETCH_POLL_INTERVAL_MIN),
                )
                .fetch_cooldown(FETCH_COOLDOWN_MIN)
                .without_job_timeout()
                .without_leader_election()
                .workers(workers);
            Ok(client.build()?)
        };
        Ok(Box::new(Open {
            clients: (0..tuning.claimers).map(client).collect::<Result<_>>()?,
            running: Vec::new(),
            pool,
            runtime,
        }))
    }
}

impl OpenQueue for Open {
    fn put(&mut self, messages: &[Message]) -> Result<()> {
        let jobs = messages
            .iter()
            .cloned()
            .map(|message| Arguments { message });
        let insert = self.clients[0].insert_many(jobs);
        self.runtime.block_on(insert.into_future())?;
        Ok(())
    }

    fn start(&mut self) -> Result<()> {
        let _inside = self.runtime.enter();
        for client in &self.clients {
            self.running.push(client.start()?);
        }
        Ok(())
    }

    fn is_empty(&mut self, database: &mut Database) -> Result<bool> {
        database.holds("NOT EXISTS (SELECT FROM river_job WHERE state IN ('available', 'running'))")
    }

    fn stop(mut self: Box<Self>) -> Result<()> {
        for running in &mut self.running {
            self.runtime.block_on(running.stop())?;
        }
        self.runtime.block_on(self.pool.close());
        Ok(())
    }
}
