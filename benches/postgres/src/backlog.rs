//! Putting a backlog into a new database, and draining it.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bench_harness::Shape;

use crate::database::Database;
use crate::message::{Message, handled};
use crate::queues::Queue;
use crate::tuning::Tuning;

pub const PUT_BATCH: usize = 1000;
const PATIENCE: Duration = Duration::from_secs(300);

/// Jobs a second.
pub struct Rates {
    pub put: f64,
    pub drain: f64,
}

pub fn measure(queue: &dyn Queue, tuning: Tuning, shape: Shape, jobs: usize) -> Result<Rates> {
    let rate = |began: Instant| jobs as f64 / began.elapsed().as_secs_f64();
    let messages: Vec<_> = (0..jobs).map(Message::new).collect();
    let mut database = Database::create("throughput")?;
    let mut open = queue.open(&mut database, tuning, shape)?;

    database.checkpoint()?;
    let began = Instant::now();
    for batch in messages.chunks(PUT_BATCH) {
        open.put(batch)?;
    }
    let put = rate(began);

    if tuning.analyzed {
        database.analyze()?;
    }
    database.checkpoint()?;
    let (began, before) = (Instant::now(), handled());
    open.start()?;
    // A job counts once its outcome is committed, not when its handler returns.
    while handled() - before < jobs || !open.is_empty(&mut database)? {
        ensure!(began.elapsed() < PATIENCE, "{} is stuck", queue.name());
        thread::sleep(Duration::from_millis(2));
    }
    let drain = rate(began);

    open.stop()?;
    let ran = handled() - before;
    ensure!(ran == jobs, "{} ran {ran} of {jobs} jobs", queue.name());
    Ok(Rates { put, drain })
}
