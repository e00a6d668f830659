//! Async handlers that only wait, as those that call other services mostly do.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bench_harness::{Batch, Figures, RATE, Task, Workload, figures};
use storage_core::worker::{Until, Worker};

use super::footprint::{PEAK, peak_memory};
use crate::contender::{Contender, Role};
use crate::lab::Lab;
use crate::ours::{NAME, fill, open_sqlite, small_job};
use crate::sample::{row, table};
use crate::turns::{Entry, take_turns};

const CONCURRENCY: usize = 1000;
const SLEEP: Duration = Duration::from_millis(100);
const SHARE: &str = "% of the ideal";

pub(super) fn run(lab: &Lab) -> Result<()> {
    let task = lab.task(Workload::Drain, 10_000, Batch::Best);
    let sleepers = Entry::new(Contender::Ours(Role::SleepingTasks), &task);
    let all = take_turns(lab, &[sleepers])?;
    let title = "Async jobs that sleep 100 ms, at concurrency 1,000";
    table(title, &["jobs", RATE, SHARE, PEAK]);
    row(
        &task.jobs.to_string(),
        [RATE, SHARE, PEAK].map(|it| &all[0][it]),
    );
    Ok(())
}

pub(crate) fn run_sleepers(task: &Task) -> Result<Figures> {
    let store = open_sqlite(task)?;
    fill(&store, task.jobs, |_| small_job(NAME))?;
    let worker = Worker::builder(store)
        .concurrency(CONCURRENCY)
        .handle_async(NAME, |_, _| async {
            tokio::time::sleep(SLEEP).await;
            Ok(())
        })
        .until(Until::Empty)
        .build()?;
    let (runtime, start) = (tokio::runtime::Runtime::new()?, Instant::now());
    let report = runtime.block_on(worker.run_async(std::future::pending()))?;
    let took = start.elapsed();
    ensure!(report.done == task.jobs as u64, "{report:?}");
    let ideal = SLEEP * u32::try_from(task.jobs.div_ceil(CONCURRENCY))?;
    Ok(figures([
        (RATE, task.jobs as f64 / took.as_secs_f64()),
        (SHARE, 100.0 * ideal.div_duration_f64(took)),
        (PEAK, peak_memory()?),
    ]))
}
