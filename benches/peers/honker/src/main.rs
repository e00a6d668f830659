//! honker, with the fastest settings that we found.
//!
//! It has no kinds, groups or headers, so they go in the payload. But a claim reads all of its
//! queue, so drains at a small batch are faster with a queue for each kind, taken in turn. That gives
//! up the order across kinds. At a large batch one queue is the faster.

#![forbid(unsafe_code)]

use std::time::Duration;

use anyhow::Result;
use bench_harness::{Batch, Job, KINDS, Queue, Task, Workload, on_job};
use honker::{Database, QueueOpts};

/// Prepared once, this is faster than `enqueue` and `enqueue_tx`.
const ENQUEUE: &str = "SELECT honker_enqueue(?1, ?2, NULL, NULL, 0, 3, NULL)";
const BEST_BATCH: usize = 5000;
const SMALL_BATCH: usize = 32;

#[derive(Clone)]
struct Honker {
    db: Database,
    queues: Vec<honker::Queue>,
}

impl Honker {
    /// The queue and the payload of `job`.
    fn values(&self, job: Job) -> Result<(&'static str, String)> {
        let kind = KINDS[job.kind];
        if job.labels.is_none() || self.queues.len() > 1 {
            return Ok((kind, job.into_envelope()?));
        }
        let mut payload = job.into_envelope()?;
        payload.insert_str(1, &format!(r#""kind":"{kind}","#));
        Ok((KINDS[0], payload))
    }

    fn work_singly(&self) -> Result<()> {
        let waker = self.queues[0].claim_waker();
        while let Some(job) = waker.next("worker")? {
            on_job(&job.payload);
            job.ack()?;
        }
        Ok(())
    }

    fn work_in_batches(&self, batch: usize) -> Result<()> {
        let updates = self.db.update_events();
        loop {
            let mut claimed = 0;
            for queue in &self.queues {
                claimed += work_once(queue, batch)?;
            }
            if claimed == 0 {
                updates.recv_timeout(Duration::from_secs(1))?;
            }
        }
    }
}

/// Claims, handles and acks one batch, and returns its size.
fn work_once(queue: &honker::Queue, batch: usize) -> Result<usize> {
    let jobs = queue.claim_batch("worker", batch as i64)?;
    jobs.iter().for_each(|job| on_job(&job.payload));
    match &jobs[..] {
        [] => {}
        [job] => {
            job.ack()?;
        }
        _ => {
            let ids: Vec<_> = jobs.iter().map(|job| job.id).collect();
            queue.ack_batch(&ids, "worker")?;
        }
    }
    Ok(jobs.len())
}

impl Queue for Honker {
    fn open(task: &Task) -> Result<Self> {
        let db = Database::open(&task.db)?;
        let names = match (task.workload, task.batch) {
            (Workload::Drain, Batch::Of(..=SMALL_BATCH)) => task.shape.busy_kinds(),
            _ => &KINDS[..1],
        };
        let queues = names
            .iter()
            .map(|name| db.queue(name, QueueOpts::default()))
            .collect();
        Ok(Self { db, queues })
    }

    fn put(&mut self, job: Job) -> Result<()> {
        let values = self.values(job)?;
        self.db
            .with_conn(|conn| conn.prepare_cached(ENQUEUE)?.query_row(values, |_| Ok(())))?;
        Ok(())
    }

    fn put_batch(&mut self, jobs: Vec<Job>) -> Result<()> {
        let tx = self.db.transaction()?;
        let mut enqueue = tx.conn().prepare_cached(ENQUEUE)?;
        for job in jobs {
            enqueue.query_row(self.values(job)?, |_| Ok(()))?;
        }
        drop(enqueue);
        Ok(tx.commit()?)
    }

    fn start_worker(&mut self, task: &Task) -> Result<()> {
        let (this, batch) = (self.clone(), task.batch.size_or(BEST_BATCH));
        let singly = self.queues.len() == 1 && (batch == 1 || task.workload == Workload::Serve);
        std::thread::spawn(move || {
            let ended = match singly {
                true => this.work_singly(),
                false => this.work_in_batches(batch),
            };
            eprintln!("honker's worker ended: {ended:?}");
        });
        Ok(())
    }

    fn unfinished(&mut self) -> Result<usize> {
        let count = "SELECT (SELECT count(*) FROM _honker_live) + count(*) FROM _honker_dead";
        let jobs: u32 = self
            .db
            .with_conn(|conn| conn.query_row(count, [], |row| row.get(0)))?;
        Ok(jobs as usize)
    }
}

fn main() -> Result<()> {
    bench_harness::contend::<Honker>()
}
