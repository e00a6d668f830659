//! Producers and workers that share one file.

use std::io::Read;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bench_harness::{Batch, Figures, Queue, Task, Workload, figures, fill, jobs};
use storage_core::prelude::*;
use storage_sqlite::SqliteStore;

use crate::contender::{Contender, Role};
use crate::lab::{Lab, in_new_database};
use crate::ours::{self, Ours, open_sqlite};
use crate::sample::{Sample, row, table};

const EACH: usize = 4;

pub(super) fn run(lab: &Lab) -> Result<()> {
    let title = "4 producer and 4 worker processes (batch 100), from the first put to the last ack";
    table(title, &["producers put", "jobs a second"]);
    for (title, jobs, batch) in [("one at a time", 10_000, 1), ("100 at a time", 50_000, 100)] {
        let (task, mut rates) = (
            lab.task(Workload::Put, jobs, Batch::Of(batch)),
            Sample::default(),
        );
        for _ in 0..lab.runs {
            rates.push(in_new_database(&task, race)?);
        }
        row(title, [rates]);
    }
    Ok(())
}

fn race(task: &Task) -> Result<f64> {
    let store = open_sqlite(task)?;
    let start_all = |role| [(); EACH].map(|()| Contender::Ours(role).start(task));
    let (workers, start) = (start_all(Role::Consumer), Instant::now());
    for producer in start_all(Role::Producer) {
        producer?.finish()?;
    }
    while store.stats()?.counts.total() > 0 {
        std::thread::sleep(Duration::from_millis(5));
    }
    let (took, mut done) = (start.elapsed(), 0.0);
    for worker in workers {
        done += worker?.finish()?["done"];
    }
    ensure!(done == (EACH * task.jobs) as f64, "{done} jobs were done");
    Ok(done / took.as_secs_f64())
}

pub(crate) fn produce(task: &Task) -> Result<Figures> {
    let mut queue = Ours::<SqliteStore>::open(task)?;
    fill(&mut queue, jobs(task)?, task.batch.size_or(1))?;
    Ok(Figures::new())
}

/// Works until standard input closes.
pub(crate) fn consume(task: &Task) -> Result<Figures> {
    let worker = ours::worker(open_sqlite(task)?, 100).build()?;
    let control = worker.control();
    std::thread::spawn(move || {
        std::io::stdin().read_to_end(&mut Vec::new()).ok();
        control.drain();
    });
    Ok(figures([("done", worker.run()?.done as f64)]))
}
