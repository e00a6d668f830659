//! Puts and drains of plain jobs, run by every contender.

use anyhow::Result;
use bench_harness::Batch::{self, Best, Of};
use bench_harness::Workload::{self, Drain, Put};

use crate::contender::{Contender, MEMORY, Role, SQLITE};
use crate::lab::Lab;
use crate::peers::SlowPeers::{self, GetAQuarter, GetAll};
use crate::peers::{self, Peers};
use crate::sample::{row, table};
use crate::turns::Entry;

#[rustfmt::skip]
const WORKLOADS: [(&str, Workload, usize, Batch, SlowPeers); 6] = [
    ("put, one a transaction", Put, 20_000, Of(1), GetAQuarter),
    ("put, 1,000 a transaction", Put, 200_000, Of(1000), GetAQuarter),
    ("drain 20,000, best batch", Drain, 20_000, Best, GetAll),
    ("drain 200,000, batch 1,000", Drain, 200_000, Of(1000), GetAQuarter),
    ("drain 20,000, batch 32", Drain, 20_000, Of(32), GetAll),
    ("drain 20,000, batch 1", Drain, 20_000, Of(1), GetAQuarter),
];

pub(super) fn beside_peers(lab: &Lab) -> Result<()> {
    let peers = Peers::new(lab, &peers::ALL);
    let columns = ["workload", "SQLite", "memory", "floor", "lean floor"];
    let ratios = ["÷ best peer", "÷ floor", "÷ lean floor"];
    table(
        "Jobs a second",
        &[&columns[..], &peers.names(), &ratios].concat(),
    );
    for (title, workload, jobs, batch, slow_peers) in WORKLOADS {
        let task = lab.task(workload, jobs, batch);
        let entries = [SQLITE, MEMORY, Contender::OwnFloor, Contender::LeanFloor]
            .map(|contender| Entry::new(contender, &task));
        let rates = peers.measure(lab, entries, &task, slow_peers)?;
        let ratios = [rates.over_best_peer(), rates.over(2), rates.over(3)];
        row(title, rates.cells.iter().chain(&ratios));
    }
    Ok(())
}

pub(super) fn with_history(lab: &Lab) -> Result<()> {
    let peers = Peers::new(lab, &["effectum", "River"]);
    let columns = [
        &["workload", "with history", "plain"],
        &peers.names()[..],
        &["÷ plain", "÷ best peer"],
    ];
    table("Jobs a second, with a history", &columns.concat());
    for (title, workload, jobs, batch, slow_peers) in WORKLOADS {
        if workload == Drain {
            let task = lab.task(workload, jobs, batch);
            let entries = [Contender::Ours(Role::SqliteWithHistory), SQLITE]
                .map(|contender| Entry::new(contender, &task));
            let rates = peers.measure(lab, entries, &task, slow_peers)?;
            let ratios = [rates.over(1), rates.over_best_peer()];
            row(title, rates.cells.iter().chain(&ratios));
        }
    }
    Ok(())
}
