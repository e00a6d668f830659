//! graphile_worker, with its local queue and batched completion. The first settings are those of
//! its own throughput benchmark.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use graphile_worker::{
    IntoTaskHandlerResult, JobSpec, LocalQueueConfig, TaskHandler, Worker, WorkerContext,
    WorkerOptions, WorkerUtils,
};
use sqlx::PgPool;
use sqlx::postgres::PgPoolOptions;
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

use super::{Message, OpenQueue, Queue, Tuning};
use crate::database::Database;

pub struct Graphile;

struct Open {
    pool: PgPool,
    worker: Arc<Worker>,
    utils: WorkerUtils,
    running: Option<JoinHandle<Result<()>>>,
    runtime: Runtime,
}

impl TaskHandler for Message {
    const IDENTIFIER: &'static str = "message";

    async fn run(self, _: WorkerContext) -> impl IntoTaskHandlerResult {
        self.handle();
    }
}

impl Queue for Graphile {
    fn name(&self) -> &'static str {
        "graphile_worker 0.14.1"
    }

    fn tunings(&self) -> Vec<Tuning> {
        vec![
            Tuning::new(1, 5000, 500).analyzed(),
            Tuning::new(1, 5000, 24).analyzed(),
            Tuning::new(4, 1250, 500).analyzed(),
            Tuning::new(2, 1000, 24).analyzed(),
            Tuning::new(1, 5000, 24),
        ]
    }

    fn with_batch(&self, batch: usize) -> Tuning {
        Tuning::new(1, batch, batch.min(24)).analyzed()
    }

    fn open(&self, database: &mut Database, tuning: Tuning) -> Result<Box<dyn OpenQueue>> {
        let runtime = Runtime::new()?;
        let pool = PgPoolOptions::new().max_connections(20);
        let pool = runtime.block_on(pool.test_before_acquire(false).connect(&database.url))?;
        let local_queue = LocalQueueConfig::default()
            .with_size(tuning.batch)
            .with_queue_count(tuning.claimers);
        let options = WorkerOptions::default()
            .pg_pool(pool.clone())
            .concurrency(tuning.handlers)
            .local_queue(local_queue)
            .poll_interval(Duration::from_millis(5))
            .complete_job_batch_delay(Duration::from_millis(5))
            .listen_os_shutdown_signals(false)
            .define_job::<Message>();
        let worker = Arc::new(runtime.block_on(options.init())?);
        Ok(Box::new(Open {
            utils: worker.create_utils(),
            running: None,
            pool,
            worker,
            runtime,
        }))
    }
}

impl OpenQueue for Open {
    fn put(&mut self, messages: &[Message]) -> Result<()> {
        let spec = JobSpec::default();
        let jobs: Vec<_> = messages
            .iter()
            .map(|message| (message.clone(), &spec))
            .collect();
        self.runtime.block_on(self.utils.add_jobs(&jobs))?;
        Ok(())
    }

    fn start(&mut self) -> Result<()> {
        let worker = self.worker.clone();
        self.running = Some(self.runtime.spawn(async move { Ok(worker.run().await?) }));
        Ok(())
    }

    fn is_empty(&mut self, database: &mut Database) -> Result<bool> {
        database.holds("NOT EXISTS (SELECT FROM graphile_worker._private_jobs)")
    }

    fn stop(self: Box<Self>) -> Result<()> {
        let Self {
            pool,
            worker,
            utils,
            running,
            runtime,
        } = *self;
        runtime.block_on(async move {
            worker.request_shutdown();
            if let Some(running) = running {
                running.await??;
            }
            drop((worker, utils));
            pool.close().await;
            Ok(())
        })
    }
}
