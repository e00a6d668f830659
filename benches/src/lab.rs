//! The options that every section shares, and the tasks made from them.

use std::path::PathBuf;

use anyhow::Result;
use bench_harness::{Batch, Shape, Task, Workload};

use crate::contender::Contender;

#[derive(clap::Args)]
pub(crate) struct Lab {
    /// Runs of each contender
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    pub(crate) runs: u16,
    /// Divides every number of jobs, for a quick look
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    shrink: u16,
    /// A file with a payload on each line, for the `payloads` section
    #[arg(long, value_name = "FILE")]
    pub(crate) payloads: Option<PathBuf>,
    /// The directory of the peers' programs; without it they are left out
    #[arg(long, value_name = "DIRECTORY")]
    peers: Option<PathBuf>,
    /// Where the `mix` section draws its chart
    #[arg(long, value_name = "FILE")]
    pub(crate) chart: Option<PathBuf>,
}

impl Lab {
    pub(crate) fn jobs(&self, full_size: usize) -> usize {
        full_size.div_ceil(self.shrink.into())
    }

    pub(crate) fn is_full_size(&self) -> bool {
        self.shrink == 1
    }

    /// A task of plain jobs that still needs its database.
    pub(crate) fn task(&self, workload: Workload, jobs: usize, batch: Batch) -> Task {
        Task {
            workload,
            db: PathBuf::new(),
            jobs: self.jobs(jobs),
            batch,
            shape: Shape::Plain,
            full_sync: false,
            payloads: None,
        }
    }

    /// The program of the peer `name`, if the peers were built.
    pub(crate) fn peer(&self, name: &str) -> Option<Contender> {
        let program = format!("bench-{}", name.to_lowercase());
        Some(Contender::Peer(self.peers.as_ref()?.join(program)))
    }
}

/// Gives `task` a database path for the length of `work`.
pub(crate) fn in_new_database<T>(task: &Task, work: impl FnOnce(&Task) -> Result<T>) -> Result<T> {
    let directory = tempfile::tempdir()?;
    work(&Task {
        db: directory.path().join("bench.db"),
        ..task.clone()
    })
}
