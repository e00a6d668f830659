//! One event to many targets, while another handle keeps writing.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use bench_harness::{Batch, Task, Workload};
use storage_core::backend::dispatch_step;
use storage_core::prelude::*;
use storage_core::{Event, Target};

use crate::lab::{Lab, in_new_database};
use crate::ours::{NAME, open_sqlite, small_job};
use crate::sample::{Sample, row, table};

pub(super) fn run(lab: &Lab) -> Result<()> {
    let columns = ["targets", "publish, ms", "dispatch, ms", "µs a target"];
    let longest = ["longest step, ms", "longest put beside it, ms"];
    table("Fan-out of one event", &[&columns[..], &longest].concat());
    for targets in [1000, 10_000, 100_000] {
        let task = lab.task(Workload::Drain, targets, Batch::Best);
        let mut samples = <[Sample; 5]>::default();
        for _ in 0..lab.runs {
            let figures = in_new_database(&task, fan_out)?;
            samples
                .iter_mut()
                .zip(figures)
                .for_each(|(sample, it)| sample.push(it));
        }
        row(&task.jobs.to_string(), samples);
    }
    Ok(())
}

fn fan_out(task: &Task) -> Result<[f64; 5]> {
    let (store, other) = (open_sqlite(task)?, open_sqlite(task)?);
    let target = |number| Target::new("webhook", format!("customer-{number}")).snapshot([0; 50]);
    let event = Event::new("event", "order.paid", [0; 100]).targets((0..task.jobs).map(target));
    let [mut publish, mut steps, mut puts] = <[Sample; 3]>::default();
    publish.time(|| Ok(store.publish(event)?))?;

    let dispatch = || {
        let (start, mut made) = (Instant::now(), 0);
        while let Some(jobs) = steps.time(|| Ok(store.write(dispatch_step)?))? {
            made += jobs;
        }
        ensure!(made == task.jobs, "{made} deliveries were made");
        Ok(start.elapsed().as_secs_f64() * 1e6)
    };
    let micros = std::thread::scope(|scope| {
        let dispatcher = scope.spawn(dispatch);
        loop {
            puts.time(|| Ok(other.put(small_job(NAME))?))?;
            if dispatcher.is_finished() {
                return dispatcher.join().map_err(|_| anyhow!("it panicked"))?;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    })?;
    let each = micros / task.jobs as f64;
    Ok([
        publish.max() / 1e3,
        micros / 1e3,
        each,
        steps.max() / 1e3,
        puts.max() / 1e3,
    ])
}
