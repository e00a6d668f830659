//! effectum, with the fastest settings that we found.
//!
//! A kind is a job type. It has no metadata, so the group and the header go in the payload.

#![forbid(unsafe_code)]

use anyhow::Result;
use bench_harness::{KINDS, Queue, Task, on_job};
use effectum::{Job, JobRunner, RunningJob, Worker};
use rusqlite::Connection;
use tokio::runtime::{Builder, Runtime};

const BEST_BATCH: usize = 1000;

struct Effectum {
    worker: Option<Worker>,
    queue: effectum::Queue,
    runtime: Runtime,
    conn: Connection,
}

async fn handle(job: RunningJob, _: ()) -> Result<(), String> {
    on_job(&job.payload);
    Ok(())
}

fn new_job(job: bench_harness::Job) -> Result<Job> {
    let builder = Job::builder(KINDS[job.kind]);
    Ok(builder.payload(job.into_envelope()?.into_bytes()).build())
}

impl Queue for Effectum {
    fn open(task: &Task) -> Result<Self> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()?;
        // effectum leaves a new file with a rollback journal. WAL stays set in the file.
        let conn = Connection::open(&task.db)?;
        conn.query_row("PRAGMA journal_mode = WAL", [], |_| Ok(()))?;
        Ok(Self {
            worker: None,
            queue: runtime.block_on(effectum::Queue::new(&task.db))?,
            runtime,
            conn,
        })
    }

    fn put(&mut self, job: bench_harness::Job) -> Result<()> {
        self.runtime.block_on(self.queue.add_job(new_job(job)?))?;
        Ok(())
    }

    fn put_batch(&mut self, jobs: Vec<bench_harness::Job>) -> Result<()> {
        let jobs = jobs.into_iter().map(new_job).collect::<Result<_>>()?;
        self.runtime.block_on(self.queue.add_jobs(jobs))?;
        Ok(())
    }

    /// It claims up to its highest concurrency whenever it falls below its lowest.
    fn start_worker(&mut self, task: &Task) -> Result<()> {
        let batch = u16::try_from(task.batch.size_or(BEST_BATCH))?;
        let runner = |&kind: &&str| JobRunner::builder(kind, handle).build();
        let worker = Worker::builder(&self.queue, ())
            .max_concurrency(batch)
            .min_concurrency(batch.div_ceil(2))
            .jobs(
                task.shape
                    .busy_kinds()
                    .iter()
                    .map(runner)
                    .collect::<Vec<_>>(),
            );
        self.worker = Some(self.runtime.block_on(worker.build())?);
        Ok(())
    }

    fn unfinished(&mut self) -> Result<usize> {
        let count = "SELECT count(*) FROM jobs WHERE status IS NOT 'succeeded'";
        Ok(self.conn.query_row(count, [], |row| row.get(0))?)
    }
}

fn main() -> Result<()> {
    bench_harness::contend::<Effectum>()
}
