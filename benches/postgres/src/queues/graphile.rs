//! graphile_worker, with its local queue and batched completion. The first settings are those of
//! its own throughput benchmark.
//!
//! A kind of the mix is a task. It has no metadata, and a named queue runs one job at a time, so the
//! group and the header go in the payload.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bench_harness::{KINDS, Shape, for_each_kind};
use graphile_worker::{
    IntoTaskHandlerResult, JobSpec, LocalQueueConfig, RawJobSpec, TaskHandler, Worker,
    WorkerContext, WorkerOptions, WorkerUtils,
};
use sqlx::PgPool;
use sqlx::postgres::PgPoolOptions;
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

use super::queue::{OpenQueue, Queue};
use crate::database::Database;
use crate::message::{Message, OfKind};
use crate::tuning::{LocalQueue, Tuning};

pub struct Graphile;

struct Open {
    shape: Shape,
    pool: PgPool,
    worker: Arc<Worker>,
    utils: WorkerUtils,
    running: Option<JoinHandle<Result<()>>>,
    runtime: Runtime,
}

impl<const N: usize> TaskHandler for OfKind<N> {
    const IDENTIFIER: &'static str = KINDS[N];

    async fn run(self, _: WorkerContext) -> impl IntoTaskHandlerResult {
        self.0.handle();
    }
}

fn register<const N: usize>(options: WorkerOptions) -> WorkerOptions {
    options.define_job::<OfKind<N>>()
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

    fn tunings_with_batch(&self, batch: usize) -> Vec<Tuning> {
        let other = match batch {
            1 => self.with_batch(1).without_local_queue(),
            _ => Tuning::new(1, batch, batch.min(500)).analyzed(),
        };
        vec![self.with_batch(batch), other]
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
        let local_queue = LocalQueueConfig::default()
            .with_size(tuning.batch)
            .with_queue_count(tuning.claimers);
        let mut options = WorkerOptions::default()
            .pg_pool(pool.clone())
            .concurrency(tuning.handlers)
            .poll_interval(tuning.poll_interval(Duration::from_millis(5)))
            .complete_job_batch_delay(Duration::from_millis(5))
            .listen_os_shutdown_signals(false);
        if tuning.local_queue == LocalQueue::On {
            options = options.local_queue(local_queue);
        }
        for register in &for_each_kind!(register)[..shape.busy_kinds().len()] {
            options = register(options);
        }
        let worker = Arc::new(runtime.block_on(options.init())?);
        Ok(Box::new(Open {
            shape,
            utils: worker.create_utils(),
            running: None,
            pool,
            worker,
            runtime,
        }))
    }
}

impl Open {
    fn put_plain(&self, messages: &[Message]) -> Result<()> {
        let spec = JobSpec::default();
        let job = |message: &Message| (OfKind::<0>(message.clone()), &spec);
        let jobs: Vec<_> = messages.iter().map(job).collect();
        self.runtime.block_on(self.utils.add_jobs(&jobs))?;
        Ok(())
    }

    fn put_mix(&self, messages: &[Message]) -> Result<()> {
        let mut jobs = Vec::new();
        for message in messages {
            let mut payload = serde_json::to_value(message)?;
            if let Some(labels) = self.shape.labels(message.id) {
                payload["labels"] = labels.to_json().parse()?;
            }
            jobs.push(RawJobSpec {
                identifier: KINDS[self.shape.kind(message.id)].to_owned(),
                payload,
                spec: JobSpec::default(),
            });
        }
        self.runtime.block_on(self.utils.add_raw_jobs(&jobs))?;
        Ok(())
    }
}

impl OpenQueue for Open {
    fn put(&mut self, messages: &[Message]) -> Result<()> {
        if self.shape.is_mixed() {
            return self.put_mix(messages);
        }
        self.put_plain(messages)
    }

    fn put_one(&mut self, message: Message) -> Result<()> {
        let add = self.utils.add_job(OfKind::<0>(message), JobSpec::default());
        self.runtime.block_on(add)?;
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
            ..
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
