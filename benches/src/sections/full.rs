//! A sync at every commit.

use std::io::Write;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use bench_harness::Workload::{Drain, Put};
use bench_harness::{Batch, Figures, RATE, Task, figures};
use storage_core::prelude::*;

use crate::contender::{Contender, Role, SQLITE};
use crate::lab::Lab;
use crate::ours::{NAME, open_sqlite, small_job};
use crate::sample::{Sample, rounded, row, table};
use crate::turns::{Entry, rates};

const THREADS: usize = 32;

pub(super) fn run(lab: &Lab) -> Result<()> {
    let full = |workload, jobs, batch| Task {
        full_sync: true,
        ..lab.task(workload, jobs, Batch::Of(batch))
    };
    let title = format!("Jobs a second at FULL; a sync takes {} µs", sync_time()?);
    table(&title, &["workload", "SQLite", "floor", "÷ floor"]);
    for (title, task) in [
        ("put, one a transaction", full(Put, 1000, 1)),
        ("put, 1,000 a transaction", full(Put, 100_000, 1000)),
        ("drain 20,000, batch 1,000", full(Drain, 20_000, 1000)),
        ("drain 20,000, batch 32", full(Drain, 20_000, 32)),
    ] {
        let entries = [SQLITE, Contender::OwnFloor].map(|it| Entry::new(it, &task));
        let rates = rates(lab, &entries)?;
        let ratio = rates[0].over(&rates[1]);
        row(title, rates.iter().map(Sample::to_string).chain([ratio]));
    }

    let entries = [
        Entry::new(SQLITE, &full(Put, 1000, 1)),
        Entry::new(Contender::Ours(Role::PuttingThreads), &full(Put, 500, 1)),
    ];
    let rates = rates(lab, &entries)?;
    let (one, many) = (&rates[0], &rates[1]);
    let columns = ["workload", "1 thread", "32 threads", "ratio"];
    table("Group commit at FULL, jobs a second", &columns);
    row(
        "single puts",
        [one.to_string(), many.to_string(), many.over(one)],
    );
    Ok(())
}

fn sync_time() -> Result<String> {
    let (mut file, mut micros) = (tempfile::tempfile()?, Sample::default());
    for _ in 0..50 {
        file.write_all(&[0; 4096])?;
        micros.time(|| Ok(file.sync_data()?))?;
    }
    Ok(rounded(micros.median()))
}

/// Each thread puts the task's jobs, one at a time.
pub(crate) fn put_from_threads(task: &Task) -> Result<Figures> {
    let (store, start) = (open_sqlite(task)?, Instant::now());
    let put = || (0..task.jobs).try_for_each(|_| store.put(small_job(NAME)).map(drop));
    std::thread::scope(|scope| {
        for thread in [(); THREADS].map(|()| scope.spawn(put)) {
            thread.join().map_err(|_| anyhow!("a thread panicked"))??;
        }
        anyhow::Ok(())
    })?;
    let (took, jobs) = (start.elapsed(), THREADS * task.jobs);
    ensure!(
        store.stats()?.counts.total() == jobs as u64,
        "a job was lost"
    );
    Ok(figures([(RATE, jobs as f64 / took.as_secs_f64())]))
}
