//! Running contenders in turn, each run in a process and a directory of its own.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use bench_harness::{RATE, Task};

use crate::contender::Contender;
use crate::lab::{Lab, in_new_database};
use crate::sample::Sample;

/// A peer whose runs have taken this long together is not run again.
const PEER_TIME: Duration = Duration::from_secs(6);
/// Nor is one that has less than this share of the best peer's rate: no ratio will use it.
const CLOSE_TO_BEST: f64 = 2.0 / 3.0;

/// Each figure of a contender, over all runs.
pub(crate) type Samples = BTreeMap<String, Sample>;

/// How many of the lab's runs an entry takes part in.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Repeat {
    Always,
    AtMost(u16),
    /// See [`PEER_TIME`] and [`CLOSE_TO_BEST`].
    WhileAmongBestPeers,
}

pub(crate) struct Entry {
    pub(crate) contender: Contender,
    pub(crate) task: Task,
    pub(crate) repeat: Repeat,
}

impl Entry {
    pub(crate) fn new(contender: Contender, task: &Task) -> Self {
        Self {
            contender,
            task: task.clone(),
            repeat: Repeat::Always,
        }
    }
}

#[derive(Clone, Default)]
struct Progress {
    samples: Samples,
    spent: Duration,
}

impl Progress {
    fn rate(&self) -> f64 {
        self.samples.get(RATE).map_or(0.0, Sample::median)
    }
}

/// Runs the entries in turn, again and again, so that the machine's moods fall on all alike.
pub(crate) fn take_turns(lab: &Lab, entries: &[Entry]) -> Result<Vec<Samples>> {
    let mut all = vec![Progress::default(); entries.len()];
    for run in 0..lab.runs {
        let best_peer = (entries.iter().zip(&all))
            .filter(|(entry, _)| entry.repeat == Repeat::WhileAmongBestPeers)
            .map(|(_, progress)| progress.rate())
            .fold(0.0, f64::max);
        for (entry, progress) in entries.iter().zip(&mut all) {
            let takes_part = match entry.repeat {
                Repeat::Always => true,
                Repeat::AtMost(runs) => run < runs,
                Repeat::WhileAmongBestPeers => {
                    progress.spent < PEER_TIME && progress.rate() >= CLOSE_TO_BEST * best_peer
                }
            };
            if takes_part {
                run_once(entry, progress)?;
            }
        }
    }
    Ok(all.into_iter().map(|progress| progress.samples).collect())
}

fn run_once(entry: &Entry, progress: &mut Progress) -> Result<()> {
    let start = Instant::now();
    let figures = in_new_database(&entry.task, |task| entry.contender.start(task)?.finish())?;
    for (name, value) in figures {
        progress.samples.entry(name).or_default().push(value);
    }
    progress.spent += start.elapsed();
    Ok(())
}

/// The jobs a second of each entry.
pub(crate) fn rates(lab: &Lab, entries: &[Entry]) -> Result<Vec<Sample>> {
    let all = take_turns(lab, entries)?;
    Ok(all.iter().map(|samples| samples[RATE].clone()).collect())
}
