//! awa, on its queue storage engine, with its `COPY` enqueue and no deadlines.

use std::time::Duration;

use anyhow::{Result, ensure};
use awa::model::insert::params_with;
use awa::{Client, InsertOpts, JobArgs, JobResult, QueueConfig, QueueStorage, QueueStorageConfig};
use sqlx_08::PgPool;
use sqlx_08::postgres::PgPoolOptions;
use tokio::runtime::Runtime;

use super::{Message, OpenQueue, Queue, Tuning};
use crate::database::Database;

const QUEUE: &str = "default";

pub struct Awa;

struct Open {
    pool: PgPool,
    storage: QueueStorage,
    client: Client,
    runtime: Runtime,
}

impl JobArgs for Message {
    fn kind() -> &'static str {
        "message"
    }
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

    fn open(&self, database: &mut Database, tuning: Tuning) -> Result<Box<dyn OpenQueue>> {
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
            poll_interval: Duration::from_millis(5),
            deadline_duration: Duration::ZERO,
            ..QueueConfig::default()
        };
        let client = Client::builder(pool.clone())
            .queue(QUEUE, config)
            .register(|message: Message, _| async move {
                message.handle();
                Ok(JobResult::Completed)
            })
            .build()?;
        let storage = QueueStorage::new(QueueStorageConfig::default())?;
        Ok(Box::new(Open {
            pool,
            storage,
            client,
            runtime,
        }))
    }
}

impl OpenQueue for Open {
    fn put(&mut self, messages: &[Message]) -> Result<()> {
        let job = |message| params_with(message, InsertOpts::default());
        let jobs = messages.iter().map(job).collect::<Result<Vec<_>, _>>()?;
        self.runtime
            .block_on(self.storage.enqueue_params_copy(&self.pool, &jobs))?;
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
