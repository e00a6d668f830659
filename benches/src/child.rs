//! This program as a child process of itself.

use anyhow::Result;
use bench_harness::{Task, contend};
use storage_memory::MemoryStore;
use storage_sqlite::SqliteStore;

use crate::contender::Role;
use crate::ours::Ours;
use crate::sections::{footprint, full, processes, tasks};

/// Runs `task` in `role`, and prints its figures.
pub(crate) fn play(role: Role, task: &Task) -> Result<()> {
    let figures = match role {
        Role::Sqlite => return contend::<Ours<SqliteStore>>(),
        Role::SqliteWithHistory => return contend::<Ours<SqliteStore, true>>(),
        Role::Memory => return contend::<Ours<MemoryStore>>(),
        Role::PuttingThreads => full::put_from_threads(task),
        Role::SleepingTasks => tasks::run_sleepers(task),
        Role::Producer => processes::produce(task),
        Role::Consumer => processes::consume(task),
        Role::WeighedWorker => footprint::work_off(task),
    };
    println!("{}", serde_json::to_string(&figures?)?);
    Ok(())
}
