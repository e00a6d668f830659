//! Workflows.

pub(crate) mod members;
pub(crate) mod sizes;
pub(crate) mod steps;

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use outbox::prelude::*;
use outbox::worker::{Until, Worker};
use outbox::{Step, Workflow, WorkflowState};

use crate::NAME;
use crate::site::Site;

const ID: &str = "export-17";

fn jobs(count: usize) -> impl Iterator<Item = NewJob> {
    (0..count).map(|_| NewJob::new(NAME, [b'x'; 100]))
}

/// Steps of these sizes, each after the one before it.
fn chain(sizes: &[usize]) -> Workflow {
    let step = |(number, &size): (usize, &usize)| {
        let step = Step::new(format!("step-{number}")).jobs(jobs(size));
        match number {
            0 => step,
            _ => step.after(format!("step-{}", number - 1)),
        }
    };
    sizes
        .iter()
        .enumerate()
        .map(step)
        .fold(Workflow::new(ID), Workflow::step)
}

fn seconds<T>(work: impl FnOnce() -> Result<T>) -> Result<f64> {
    let began = Instant::now();
    work().map(|_| began.elapsed().as_secs_f64())
}

/// The seconds in which `workers`, each on a store of its own, finish all `count` jobs.
fn drain(site: &Site, workers: usize, batch: usize, count: usize) -> Result<f64> {
    let worker = |_| {
        let worker = Worker::builder(outbox::open(&site.address)?).batch(batch);
        Ok(worker
            .handle(NAME, |_, _| Ok(()))
            .until(Until::Empty)
            .build()?)
    };
    let workers = (0..workers).map(worker).collect::<Result<Vec<_>>>()?;
    let controls = Vec::from_iter(workers.iter().map(Worker::control));
    // A worker that sees another's lease sleeps until its next poll, which is not the drain's time.
    let run = |worker: Worker| {
        let report = worker.run();
        controls.iter().for_each(|control| control.drain());
        report
    };
    let began = Instant::now();
    let reports = std::thread::scope(|scope| {
        let threads = Vec::from_iter(workers.into_iter().map(|it| scope.spawn(|| run(it))));
        threads
            .into_iter()
            .map(|it| Ok(it.join().ok().context("a worker panicked")??))
            .collect::<Result<Vec<_>>>()
    })?;
    let seconds = began.elapsed().as_secs_f64();

    let done = reports.iter().map(|report| report.done).sum::<u64>();
    ensure!(done == count as u64, "{done} jobs of {count} were done");
    let state = site.store.workflow(ID)?.map(|it| it.summary.state);
    ensure!(
        state.is_none_or(|state| state == WorkflowState::Done),
        "the workflow is {state:?}"
    );
    Ok(seconds)
}
