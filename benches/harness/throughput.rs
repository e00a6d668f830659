//! Putting and draining.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::{Figures, Queue, Task, figures, wake};

/// The name of the figure for jobs a second.
pub const RATE: &str = "jobs/s";

const LONGEST_DRAIN: Duration = Duration::from_secs(300);

static HANDLED: AtomicUsize = AtomicUsize::new(0);

/// Every queue's handler.
pub fn on_job(payload: &[u8]) {
    HANDLED.fetch_add(1, Relaxed);
    wake::report_start(payload);
}

/// A payload for each job of `task`. 98 digits are 100 bytes once a peer has made them JSON.
pub fn payloads(task: &Task) -> Result<Vec<String>> {
    let Some(path) = &task.payloads else {
        return Ok((0..task.jobs).map(|job| format!("{job:098}")).collect());
    };
    let text = std::fs::read_to_string(path).with_context(|| path.display().to_string())?;
    let lines = text.lines().filter(|line| !line.trim().is_empty());
    let payloads: Vec<_> = lines.cycle().take(task.jobs).map(String::from).collect();
    ensure!(!payloads.is_empty(), "{} is empty", path.display());
    Ok(payloads)
}

/// Puts `payloads`, `batch` in each transaction.
pub fn fill(queue: &mut impl Queue, payloads: Vec<String>, batch: usize) -> Result<()> {
    let mut payloads = payloads.into_iter();
    if batch == 1 {
        return payloads.try_for_each(|payload| queue.put(payload));
    }
    while payloads.len() > 0 {
        queue.put_batch(payloads.by_ref().take(batch).collect())?;
    }
    Ok(())
}

fn rate(task: &Task, took: Duration) -> Figures {
    figures([(RATE, task.jobs as f64 / took.as_secs_f64())])
}

pub(crate) fn put(queue: &mut impl Queue, task: &Task) -> Result<Figures> {
    let (payloads, start) = (payloads(task)?, Instant::now());
    fill(queue, payloads, task.batch.unwrap_or(1000))?;
    let took = start.elapsed();
    ensure!(queue.unfinished()? == task.jobs, "a job was lost");
    Ok(rate(task, took))
}

pub(crate) fn drain(queue: &mut impl Queue, task: &Task) -> Result<Figures> {
    fill(queue, payloads(task)?, 1000)?;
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
