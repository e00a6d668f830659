//! River's Rust client, with its shortest pauses, and no timeouts or maintenance.
//!
//! The kinds of the mix share one queue. The group and the header go in a job's metadata.

use std::convert::Infallible;

use anyhow::Result;
use bench_harness::{KINDS, Shape, for_each_kind};
use riverqueue::migrate::PostgresMigrator;
use riverqueue::{
    Client, FETCH_COOLDOWN_MIN, FETCH_POLL_INTERVAL_MIN, InsertBatch, InsertOpts, Job, JobArgs,
    JobMetadata, QueueConfig, RunHandle, WorkContext, WorkOutcome, Workers,
};
use sqlx::PgPool;
use sqlx::postgres::PgPoolOptions;
use tokio::runtime::Runtime;

use super::queue::{OpenQueue, Queue};
use crate::database::Database;
use crate::message::{Message, OfKind};
use crate::tuning::Tuning;

pub struct River;

impl<const N: usize> JobArgs for OfKind<N> {
    const KIND: &'static str = KINDS[N];
}

struct Open {
    shape: Shape,
    pool: PgPool,
    clients: Vec<Client>,
    running: Vec<RunHandle>,
    runtime: Runtime,
}

fn register<const N: usize>(workers: &mut Workers) -> Result<()> {
    workers.add_fn(|_: WorkContext, job: Job<OfKind<N>>| async move {
        job.args.0.handle();
        Ok::<_, Infallible>(WorkOutcome::Complete)
    })?;
    Ok(())
}

fn push<const N: usize>(batch: &mut InsertBatch, message: Message, options: InsertOpts) {
    batch.push_with(OfKind::<N>(message), options);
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

    fn open(
        &self,
        database: &mut Database,
        tuning: Tuning,
        shape: Shape,
    ) -> Result<Box<dyn OpenQueue>> {
        let runtime = Runtime::new()?;
        let pool = PgPoolOptions::new().max_connections(20);
        let pool = runtime.block_on(pool.test_before_acquire(false).connect(&database.url))?;
        runtime.block_on(PostgresMigrator::new(pool.clone()).migrate_up())?;
        let client = |_| {
            let mut workers = Workers::new();
            for register in for_each_kind!(register) {
                register(&mut workers)?;
            }
            let queue = QueueConfig::new(tuning.batch);
            let client = Client::builder(pool.clone())
                .queue(
                    "default",
                    queue.with_fetch_poll_interval(tuning.poll_interval(FETCH_POLL_INTERVAL_MIN)),
                )
                .fetch_cooldown(FETCH_COOLDOWN_MIN)
                .without_job_timeout()
                .without_leader_election()
                .workers(workers);
            Ok(client.build()?)
        };
        Ok(Box::new(Open {
            shape,
            clients: (0..tuning.claimers).map(client).collect::<Result<_>>()?,
            running: Vec::new(),
            pool,
            runtime,
        }))
    }
}

impl OpenQueue for Open {
    fn put(&mut self, messages: &[Message]) -> Result<()> {
        let mut batch = InsertBatch::default();
        for message in messages {
            let mut options = InsertOpts::default();
            if let Some(labels) = self.shape.labels(message.id) {
                options = options.with_metadata(labels.to_json().parse::<JobMetadata>()?);
            }
            let push = for_each_kind!(push)[self.shape.kind(message.id)];
            push(&mut batch, message.clone(), options);
        }
        let insert = self.clients[0].insert_batch(batch);
        self.runtime.block_on(insert.into_future())?;
        Ok(())
    }

    /// `insert` is also a batch of one, and then decodes the arguments again.
    fn put_one(&mut self, message: Message) -> Result<()> {
        self.put(&[message])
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
