//! From a put to its handler in another process.

use anyhow::Result;
use bench_harness::{Batch, Workload};

use crate::contender::SQLITE;
use crate::lab::Lab;
use crate::sample::{row, table};
use crate::turns::{Entry, Repeat, take_turns};

/// A run takes over 20 s, so only the two that come close to each other are repeated.
const RUNS: u16 = 3;
/// effectum is left out: its worker never hears of another process's jobs.
const PEERS: [(&str, u16); 3] = [("honker", RUNS), ("apalis", 1), ("River", 1)];

pub(super) fn run(lab: &Lab) -> Result<()> {
    let task = lab.task(Workload::Wake, 2000, Batch::Best);
    let entry = |contender, runs| Entry {
        repeat: Repeat::AtMost(runs),
        ..Entry::new(contender, &task)
    };
    let (mut names, mut entries) = (vec!["SQLite"], vec![entry(SQLITE, RUNS)]);
    for (name, runs) in PEERS {
        if let Some(peer) = lab.peer(name) {
            names.push(name);
            entries.push(entry(peer, runs));
        }
    }
    let all = take_turns(lab, &entries)?;
    let columns: Vec<_> = all[0].keys().map(String::as_str).collect();
    let title = format!(
        "From a put to its handler in another process; puts: {}, runs: {}",
        task.jobs,
        RUNS.min(lab.runs)
    );
    table(&title, &[&["queue"], &columns[..]].concat());
    for (name, samples) in names.iter().zip(&all) {
        row(name, samples.values());
    }
    Ok(())
}
