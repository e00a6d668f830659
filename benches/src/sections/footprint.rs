//! Memory and disk, which must not follow the number of jobs.

use anyhow::{Context, Result, ensure};
use bench_harness::{Batch, Figures, Task, Workload, figures};
use storage_core::worker::Until;

use crate::contender::{Contender, Role};
use crate::lab::{Lab, in_new_database};
use crate::ours::{self, NAME, fill, open_sqlite, small_job};
use crate::sample::{rounded, row, table};

pub(super) const PEAK: &str = "peak memory, MiB";

/// This process's peak resident memory in MiB. Linux only.
pub(super) fn peak_memory() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kib = line.context("no VmHWM")?.trim_end_matches("kB").trim();
    Ok(kib.parse::<f64>()? / 1024.0)
}

pub(super) fn run(lab: &Lab) -> Result<()> {
    table(
        "A worker that drains a backlog, batch 1,000",
        &["jobs", PEAK],
    );
    for jobs in [1000, 200_000, 1_000_000] {
        let task = lab.task(Workload::Drain, jobs, Batch::Best);
        let figures = in_new_database(&task, |task| {
            fill(&open_sqlite(task)?, task.jobs, |_| small_job(NAME))?;
            Contender::Ours(Role::WeighedWorker).start(task)?.finish()
        })?;
        row(&task.jobs.to_string(), [rounded(figures[PEAK])]);
    }
    let columns = ["jobs so far", "database, MiB", "WAL, MiB"];
    table("Jobs that pass through a queue of 1,000", &columns);
    in_new_database(&lab.task(Workload::Drain, 1000, Batch::Best), pass_through)
}

pub(crate) fn work_off(task: &Task) -> Result<Figures> {
    let worker = ours::worker(open_sqlite(task)?, 1000).until(Until::Empty);
    let report = worker.build()?.run()?;
    ensure!(report.done == task.jobs as u64, "{report:?}");
    Ok(figures([(PEAK, peak_memory()?)]))
}

fn pass_through(task: &Task) -> Result<()> {
    let store = open_sqlite(task)?;
    let mut worker = ours::worker(store.clone(), 1000).build()?;
    for lap in 1..=1000 {
        fill(&store, task.jobs, |_| small_job(NAME))?;
        worker.run_due()?;
        if [100, 500, 1000].contains(&lap) {
            let size = |extension| {
                let bytes = std::fs::metadata(task.db.with_extension(extension))?.len();
                anyhow::Ok(rounded(bytes as f64 / f64::from(1 << 20)))
            };
            row(
                &(lap * task.jobs).to_string(),
                [size("db")?, size("db-wal")?],
            );
        }
    }
    Ok(())
}
