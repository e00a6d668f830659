//! effectum, with the fastest settings that we found.

#![forbid(unsafe_code)]

use anyhow::Result;
use bench_harness::{Queue, Task, on_job};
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

fn job(payload: String) -> Result<Job> {
    Ok(Job::builder("q").json_payload(&payload)?.build())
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

    fn put(&mut self, payload: String) -> Result<()> {
        self.runtime.block_on(self.queue.add_job(job(payload)?))?;
        Ok(())
    }

    fn put_batch(&mut self, payloads: Vec<String>) -> Result<()> {
        let jobs = payloads.into_iter().map(job).collect::<Result<_>>()?;
        self.runtime.block_on(self.queue.add_jobs(jobs))?;
        Ok(())
    }

    /// It claims up to its highest concurrency whenever it falls below its lowest.
    fn start_worker(&mut self, task: &Task) -> Result<()> {
        let batch = u16::try_from(task.batch.unwrap_or(BEST_BATCH))?;
        let worker = Worker::builder(&self.queue, ())
            .max_concurrency(batch)
            .min_concurrency(batch.div_ceil(2))
            .jobs([JobRunner::builder("q", handle).build()]);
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
