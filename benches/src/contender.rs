//! The programs that can run a task, and how each is started.

use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use bench_harness::{Figures, Task};
use clap::ValueEnum;

use crate::ours;

/// What this program does as a child process.
#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum Role {
    Sqlite,
    SqliteWithHistory,
    Memory,
    PuttingThreads,
    SleepingTasks,
    Producer,
    Consumer,
    WeighedWorker,
}

/// A program that can run a task.
#[derive(Clone, Debug)]
pub(crate) enum Contender {
    Ours(Role),
    OwnFloor,
    LeanFloor,
    Peer(PathBuf),
}

pub(crate) const SQLITE: Contender = Contender::Ours(Role::Sqlite);
pub(crate) const MEMORY: Contender = Contender::Ours(Role::Memory);

impl Contender {
    pub(crate) fn start(&self, task: &Task) -> Result<Running> {
        let (this, json) = (std::env::current_exe()?, serde_json::to_string(task)?);
        let floor = |schema| {
            let mut command = Command::new(this.with_file_name("floor"));
            command.arg(schema).arg(&task.db).args([
                format!("{:?}", task.workload).to_lowercase(),
                task.jobs.to_string(),
                task.batch.size_or(1000).to_string(),
                if task.full_sync { "FULL" } else { "NORMAL" }.to_owned(),
                format!("{:?}", task.shape).to_lowercase(),
            ]);
            command.args(&task.payloads);
            command
        };
        let mut command = match self {
            Self::Ours(role) => {
                let role = role.to_possible_value().context("a role has no name")?;
                let mut command = Command::new(&this);
                command.args(["--role", role.get_name(), "--task", &json]);
                command
            }
            Self::OwnFloor => ours::open_sqlite(task).map(|_| floor("own"))?,
            Self::LeanFloor => floor("lean"),
            Self::Peer(program) => {
                let mut command = Command::new(program);
                command.arg(json);
                command
            }
        };
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let fix = || format!("{self:?} cannot start; `benches/run` builds every program");
        Ok(Running(child.with_context(fix)?))
    }
}

/// A contender at work.
pub(crate) struct Running(Child);

impl Running {
    /// Closes its standard input, and waits for its figures.
    pub(crate) fn finish(self) -> Result<Figures> {
        let output = self.0.wait_with_output()?;
        ensure!(
            output.status.success(),
            "a run ended with {}",
            output.status
        );
        Ok(serde_json::from_slice(&output.stdout)?)
    }
}
