//! The workloads, so that every queue is timed by the same code.
//!
//! A contender is a program that takes a [`Task`] as its last argument and prints [`Figures`], both
//! as JSON. Each run has a process and a database of its own.

#![forbid(unsafe_code)]
#![allow(clippy::missing_errors_doc, reason = "any error ends the run")]

mod throughput;
mod wake;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub use throughput::{RATE, fill, on_job, payloads};

/// What a run measured, by name.
pub type Figures = BTreeMap<String, f64>;

/// Makes [`Figures`].
pub fn figures<const N: usize>(pairs: [(&str, f64); N]) -> Figures {
    pairs.map(|(name, value)| (name.to_owned(), value)).into()
}

/// What to time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Workload {
    /// Putting jobs into an empty queue.
    Put,
    /// From the start of a worker until a backlog is handled and every outcome is committed.
    Drain,
    /// From just before a put until a handler starts in another process.
    Wake,
    /// The other process of `Wake`.
    Serve,
}

/// One run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    /// What to time.
    pub workload: Workload,
    /// Where to make the database.
    pub db: PathBuf,
    /// How many jobs.
    pub jobs: usize,
    /// Jobs per put or per claim; `None` for whatever suits the queue best.
    pub batch: Option<usize>,
    /// `synchronous=FULL` in place of `NORMAL`.
    pub full_sync: bool,
    /// A file with a payload on each line, in place of 100-byte ones.
    pub payloads: Option<PathBuf>,
}

/// A queue under test.
pub trait Queue: Sized {
    /// Opens the task's database in WAL mode, and makes it if it is missing.
    fn open(task: &Task) -> Result<Self>;
    /// One job in one transaction, committed on return.
    fn put(&mut self, payload: String) -> Result<()>;
    /// Many jobs in one transaction, committed on return.
    fn put_batch(&mut self, payloads: Vec<String>) -> Result<()>;
    /// Starts a worker in the background, whose handler calls [`on_job`].
    fn start_worker(&mut self, task: &Task) -> Result<()>;
    /// How many jobs are not yet finished, as committed.
    fn unfinished(&mut self) -> Result<usize>;
}

/// Runs the task that is the program's last argument, prints its figures, and exits.
pub fn contend<Q: Queue>() -> Result<()> {
    let task: Task = serde_json::from_str(&std::env::args().next_back().unwrap_or_default())?;
    let mut queue = Q::open(&task)?;
    let figures = match task.workload {
        Workload::Put => throughput::put(&mut queue, &task)?,
        Workload::Drain => throughput::drain(&mut queue, &task)?,
        Workload::Wake => wake::measure(&mut queue, &task)?,
        Workload::Serve => wake::serve(&mut queue, &task)?,
    };
    println!("{}", serde_json::to_string(&figures)?);
    // Workers are still running, and some queues would wait for them when dropped.
    std::process::exit(0)
}
