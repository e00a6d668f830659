//! Putting and draining.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::job::jobs;
use crate::queue::{Queue, fill};
use crate::task::{Figures, Task, figures};
use crate::wake;

/// The name of the figure for jobs a second.
pub const RATE: &str = "jobs/s";

const LONGEST_DRAIN: Duration = Duration::from_secs(300);

static HANDLED: AtomicUsize = AtomicUsize::new(0);

/// Every queue's handler.
pub fn on_job(payload: &[u8]) {
    HANDLED.fetch_add(1, Relaxed);
    wake::report_start(payload);
}

fn rate(task: &Task, took: Duration) -> Figures {
    figures([(RATE, task.jobs as f64 / took.as_secs_f64())])
}

pub(crate) fn put(queue: &mut impl Queue, task: &Task) -> Result<Figures> {
    let (jobs, start) = (jobs(task)?, Instant::now());
    fill(queue, jobs, task.batch.size_or(1000))?;
    let took = start.elapsed();
    ensure!(queue.unfinished()? == task.jobs, "a job was lost");
    Ok(rate(task, took))
}

pub(crate) fn drain(queue: &mut impl Queue, task: &Task) -> Result<Figures> {
    queue.put_backlog(task, jobs(task)?)?;
    let start = Instant::now();
    queue.start_worker(task)?;
    // The database is asked only once every handler has run, to keep out of the worker's way.
    while HANDLED.load(Relaxed) < task.jobs || queue.unfinished()? > 0 {
        ensure!(start.elapsed() < LONGEST_DRAIN, "the drain does not end");
        std::thread::sleep(Duration::from_millis(1));
    }
    let took = start.elapsed();
    ensure!(HANDLED.load(Relaxed) == task.jobs, "a job ran twice");
    Ok(rate(task, took))
}
