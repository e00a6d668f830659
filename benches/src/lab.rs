//! Running contenders in turn, each run in a process and a directory of its own.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use bench_harness::{Task, Workload};

use crate::contender::Contender;
use crate::sample::Sample;

/// A contender whose first run takes longer than this is not run again.
const TOO_SLOW_TO_REPEAT: Duration = Duration::from_secs(10);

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
    /// Where the `speed` section draws its chart
    #[arg(long, value_name = "FILE")]
    pub(crate) chart: Option<PathBuf>,
}

/// Each figure of a contender, over all runs.
pub(crate) type Samples = BTreeMap<String, Sample>;

impl Lab {
    pub(crate) fn jobs(&self, full_size: usize) -> usize {
        full_size.div_ceil(self.shrink.into())
    }

    pub(crate) fn is_full_size(&self) -> bool {
        self.shrink == 1
    }

    /// A task that still needs its database.
    pub(crate) fn task(&self, workload: Workload, jobs: usize, batch: Option<usize>) -> Task {
        Task {
            workload,
            db: PathBuf::new(),
            jobs: self.jobs(jobs),
            batch,
            full_sync: false,
            payloads: None,
        }
    }

    /// Those of `names` that were built.
    pub(crate) fn peers(&self, names: &[&'static str]) -> Vec<(&'static str, Contender)> {
        let Some(directory) = &self.peers else {
            return Vec::new();
        };
        let peer = |name| Contender::Peer(directory.join(format!("bench-{name}")));
        names.iter().map(|&name| (name, peer(name))).collect()
    }

    /// Runs the entries in turn, again and again, so that the machine's moods fall on all alike.
    pub(crate) fn interleave(&self, entries: &[(&Contender, &Task)]) -> Result<Vec<Samples>> {
        let mut all = vec![(Samples::new(), false); entries.len()];
        for _ in 0..self.runs {
            for ((contender, task), (samples, is_slow)) in entries.iter().zip(&mut all) {
                if *is_slow {
                    continue;
                }
                let start = Instant::now();
                for (name, value) in in_new_database(task, |task| contender.start(task)?.finish())?
                {
                    samples.entry(name).or_default().push(value);
                }
                *is_slow = start.elapsed() > TOO_SLOW_TO_REPEAT;
            }
        }
        Ok(all.into_iter().map(|(samples, _)| samples).collect())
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
