//! Puts and drains with payloads from a file.

use anyhow::Result;
use bench_harness::Workload::{Drain, Put};
use bench_harness::{Batch, Task};

use crate::contender::{Contender, MEMORY, SQLITE};
use crate::lab::Lab;
use crate::peers::SlowPeers::{GetAQuarter, GetAll};
use crate::peers::{self, Peers};
use crate::sample::{row, table};
use crate::turns::Entry;

pub(super) fn run(lab: &Lab) -> Result<()> {
    if lab.payloads.is_none() {
        println!("\nThe `payloads` section is skipped: it needs --payloads FILE.");
        return Ok(());
    }
    let peers = Peers::new(lab, &peers::ALL);
    let columns = [
        &["workload", "SQLite", "memory", "floor"],
        &peers.names()[..],
        &["÷ best peer", "÷ floor"],
    ];
    table("Jobs a second, with the payloads given", &columns.concat());
    for (title, workload, batch, slow_peers) in [
        ("put, one a transaction", Put, 1, GetAQuarter),
        ("put, 1,000 a transaction", Put, 1000, GetAQuarter),
        ("drain, batch 1,000", Drain, 1000, GetAll),
        ("drain, batch 32", Drain, 32, GetAll),
    ] {
        let task = Task {
            payloads: lab.payloads.clone(),
            ..lab.task(workload, 10_000, Batch::Of(batch))
        };
        let entries = [SQLITE, MEMORY, Contender::OwnFloor].map(|it| Entry::new(it, &task));
        let rates = peers.measure(lab, entries, &task, slow_peers)?;
        let ratios = [rates.over_best_peer(), rates.over(2)];
        row(title, rates.cells.iter().chain(&ratios));
    }
    Ok(())
}
