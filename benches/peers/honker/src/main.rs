//! honker, with the fastest settings that we found.

#![forbid(unsafe_code)]

use std::time::Duration;

use anyhow::Result;
use bench_harness::{Queue, Task, Workload, on_job};
use honker::{Database, EnqueueOpts, QueueOpts};

/// Prepared once, this is faster in a batch than `enqueue_tx`.
const ENQUEUE: &str = "SELECT honker_enqueue('q', ?1, NULL, NULL, 0, 3, NULL)";
const BEST_BATCH: usize = 5000;

#[derive(Clone)]
struct Honker {
    db: Database,
    queue: honker::Queue,
}

impl Honker {
    fn work_singly(&self) -> Result<()> {
        let waker = self.queue.claim_waker();
        while let Some(job) = waker.next("worker")? {
            on_job(&job.payload);
            job.ack()?;
        }
        Ok(())
    }

    fn work_in_batches(&self, batch: usize) -> Result<()> {
        let updates = self.db.update_events();
        loop {
            let jobs = self.queue.claim_batch("worker", batch as i64)?;
            if jobs.is_empty() {
                updates.recv_timeout(Duration::from_secs(1))?;
                continue;
            }
            jobs.iter().for_each(|job| on_job(&job.payload));
            let ids: Vec<_> = jobs.iter().map(|job| job.id).collect();
            self.queue.ack_batch(&ids, "worker")?;
        }
    }
}

impl Queue for Honker {
    fn open(task: &Task) -> Result<Self> {
        let db = Database::open(&task.db)?;
        let queue = db.queue("q", QueueOpts::default());
        Ok(Self { db, queue })
    }

    fn put(&mut self, payload: String) -> Result<()> {
        self.queue.enqueue(&payload, EnqueueOpts::default())?;
        Ok(())
    }

    fn put_batch(&mut self, payloads: Vec<String>) -> Result<()> {
        let tx = self.db.transaction()?;
        let mut enqueue = tx.conn().prepare_cached(ENQUEUE)?;
        for payload in &payloads {
            enqueue.query_row([serde_json::to_string(payload)?], |_| Ok(()))?;
        }
        drop(enqueue);
        Ok(tx.commit()?)
    }

    fn start_worker(&mut self, task: &Task) -> Result<()> {
        let (this, batch) = (self.clone(), task.batch.unwrap_or(BEST_BATCH));
        let singly = batch == 1 || task.workload == Workload::Serve;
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
