//! awa, on its queue storage engine, with its `COPY` enqueue and no deadlines.
//!
//! The kinds of the mix share one queue. The group and the header go in a job's metadata.

use std::time::Duration;

use anyhow::{Result, ensure};
use awa::model::insert::insert_with;
use awa::{
    Client, ClientBuilder, InsertOpts, InsertParams, JobArgs, JobResult, QueueConfig, QueueStorage,
    QueueStorageConfig,
};
use bench_harness::{KINDS, Shape, for_each_kind};
use sqlx_08::PgPool;
use sqlx_08::postgres::PgPoolOptions;
use tokio::runtime::Runtime;

use super::queue::{OpenQueue, Queue};
use crate::database::Database;
use crate::message::{Message, OfKind};
use crate::tuning::Tuning;

const QUEUE: &str = "default";

pub struct Awa;

struct Open {
    shape: Shape,
    pool: PgPool,
    storage: QueueStorage,
    client: Client,
    runtime: Runtime,
}

impl<const N: usize> JobArgs for OfKind<N> {
    fn kind() -> &'static str {
        KINDS[N]
    }
}

fn register<const N: usize>(client: ClientBuilder) -> ClientBuilder {
    client.register(|message: OfKind<N>, _| async move {
        message.0.handle();
        Ok(JobResult::Completed)
    })
}

impl Queue for Awa {
    fn name(&self) -> &'static str {
        "awa 0.6.9"
    }

    fn tunings(&self) -> Vec<Tuning> {
        vec![
            Tuning::new(1, 512, 1024).analyzed(),
            Tuning::new(1, 512, 1024),
            Tuning::new(1, 256, 256),
            Tuning::new(2, 1024, 2048),
        ]
    }

    fn with_batch(&self, batch: usize) -> Tuning {
        Tuning::new(1, batch, 2 * batch).analyzed()
    }

    /// With more handlers, a claim does not wait for earlier outcomes to be committed.
    fn tunings_with_batch(&self, batch: usize) -> Vec<Tuning> {
        match batch {
            ..512 => vec![
                self.with_batch(batch),
                Tuning::new(1, batch, 1024).analyzed(),
            ],
            _ => vec![self.with_batch(batch)],
        }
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
        runtime.block_on(awa::migrations::run(&pool))?;
        database.holds("awa.storage_auto_finalize_if_fresh('awa')")?;
        let switched = database.holds("awa.active_queue_storage_schema() IS NOT NULL")?;
        ensure!(switched, "awa did not switch to queue storage");
        let config = QueueConfig {
            max_workers: tuning.handlers.try_into()?,
            claimers: tuning.claimers.try_into()?,
            claim_batch_size: tuning.batch,
            poll_interval: tuning.poll_interval(Duration::from_millis(5)),
            deadline_duration: Duration::ZERO,
            ..QueueConfig::default()
        };
        let mut client = Client::builder(pool.clone()).queue(QUEUE, config);
        for register in for_each_kind!(register) {
            client = register(client);
        }
        let client = client.build()?;
        let storage = QueueStorage::new(QueueStorageConfig::default())?;
        Ok(Box::new(Open {
            shape,
            pool,
            storage,
            client,
            runtime,
        }))
    }
}

impl OpenQueue for Open {
    fn put(&mut self, messages: &[Message]) -> Result<()> {
        let mut jobs = Vec::new();
        for message in messages {
            let mut opts = InsertOpts::default();
            if let Some(labels) = self.shape.labels(message.id) {
                opts.metadata = labels.to_json().parse()?;
            }
            jobs.push(InsertParams {
                kind: KINDS[self.shape.kind(message.id)].to_owned(),
                args: serde_json::to_value(message)?,
                opts,
            });
        }
        self.runtime
            .block_on(self.storage.enqueue_params_copy(&self.pool, &jobs))?;
        Ok(())
    }

    /// One statement, where the storage engine's own calls take several.
    fn put_one(&mut self, message: Message) -> Result<()> {
        let job = OfKind::<0>(message);
        self.runtime
            .block_on(insert_with(&self.pool, &job, InsertOpts::default()))?;
        Ok(())
    }

    fn start(&mut self) -> Result<()> {
        Ok(self.runtime.block_on(self.client.start())?)
    }

    fn is_empty(&mut self, _: &mut Database) -> Result<bool> {
        let counts = self
            .runtime
            .block_on(self.storage.queue_counts(&self.pool, QUEUE))?;
        Ok(counts.available + counts.running == 0)
    }

    fn stop(self: Box<Self>) -> Result<()> {
        self.runtime.block_on(async {
            self.client.shutdown(Duration::from_secs(5)).await;
            self.pool.close().await;
        });
        Ok(())
    }
}
