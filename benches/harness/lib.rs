//! The workloads, so that every queue is timed by the same code.
//!
//! A contender is a program that takes a [`Task`] as its last argument and prints [`Figures`], both
//! as JSON. Each run has a process and a database of its own.

#![forbid(unsafe_code)]
#![allow(clippy::missing_errors_doc, reason = "any error ends the run")]

mod job;
mod queue;
mod shape;
mod task;
mod throughput;
mod wake;

use anyhow::Result;

pub use job::{Job, as_json, jobs};
pub use queue::{Queue, fill};
pub use shape::{KINDS, Labels, Shape};
pub use task::{Batch, Figures, Task, Workload, figures};
pub use throughput::{RATE, on_job};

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
