//! Jobs shaped like an application's, against plain ones.

use anyhow::Result;
use bench_harness::Batch::{self, Automatic, Of};
use bench_harness::Workload::{self, Drain, Put};
use bench_harness::{Shape, Task};

use crate::chart::{self, Panel};
use crate::contender::{Contender, SQLITE};
use crate::lab::Lab;
use crate::peers::SlowPeers::{self, GetAQuarter, GetAll};
use crate::peers::{self, Peers};
use crate::sample::{Sample, row, table};
use crate::turns::{Entry, rates};

#[rustfmt::skip]
const WORKLOADS: [(&str, Workload, usize, Batch, SlowPeers); 6] = [
    ("put, one a transaction", Put, 10_000, Of(1), GetAQuarter),
    ("put, 1,000 a transaction", Put, 50_000, Of(1000), GetAQuarter),
    ("drain 20,000, automatic or best batch", Drain, 20_000, Automatic, GetAll),
    ("drain 20,000, batch 1,000", Drain, 20_000, Of(1000), GetAll),
    ("drain 20,000, batch 32", Drain, 20_000, Of(32), GetAll),
    ("drain 10,000, batch 1", Drain, 10_000, Of(1), GetAQuarter),
];

pub(super) fn run(lab: &Lab) -> Result<()> {
    beside_peers(lab)?;
    against_plain(
        lab,
        "Jobs a second: the mix with 5,000 ordering keys",
        &[("with keys", Shape::MixWithKeys)],
    )?;
    against_plain(
        lab,
        "Jobs a second: one busy kind among many handlers",
        &[
            ("100 handlers", Shape::OneBusyKind { handlers: 100 }),
            ("1,000 handlers", Shape::OneBusyKind { handlers: 1000 }),
        ],
    )?;
    automatic_batch(lab)
}

fn shaped(task: &Task, shape: Shape) -> Task {
    Task {
        shape,
        ..task.clone()
    }
}

fn beside_peers(lab: &Lab) -> Result<()> {
    let peers = Peers::new(lab, &peers::ALL);
    let columns = [
        &["workload", "SQLite", "plain", "floor"],
        &peers.names()[..],
        &["÷ plain", "÷ best peer", "÷ floor"],
    ];
    let title = "Jobs a second: a mix of 10 kinds, 500 groups and a header";
    table(title, &columns.concat());

    let mut panels = Vec::new();
    for (title, workload, jobs, batch, slow_peers) in WORKLOADS {
        let plain = lab.task(workload, jobs, batch);
        let mix = shaped(&plain, Shape::Mix);
        let entries = [
            Entry::new(SQLITE, &mix),
            Entry::new(SQLITE, &plain),
            Entry::new(Contender::OwnFloor, &mix),
        ];
        let rates = peers.measure(lab, entries, &mix, slow_peers)?;
        let ratios = [rates.over(1), rates.over_best_peer(), rates.over(2)];
        row(title, rates.cells.iter().chain(&ratios));

        let mut bars = vec![("this outbox", rates.own[0].median())];
        let medians = rates.peers.iter().map(Sample::median);
        bars.extend(peers.names().into_iter().zip(medians));
        bars.push(("floor", rates.own[2].median()));
        panels.push(Panel { title, bars });
    }
    if let Some(path) = &lab.chart
        && lab.is_full_size()
    {
        std::fs::write(path, chart::draw(&panels)?)?;
    }
    Ok(())
}

/// Our drains of `shapes`, at each fixed batch.
fn against_plain(lab: &Lab, title: &str, shapes: &[(&str, Shape)]) -> Result<()> {
    let mut columns = vec!["workload", "plain"];
    columns.extend(shapes.iter().flat_map(|&(name, _)| [name, "÷ plain"]));
    table(title, &columns);
    for (title, workload, jobs, batch, _) in WORKLOADS {
        if workload == Put || batch == Automatic {
            continue;
        }
        let plain = lab.task(workload, jobs, batch);
        let mut entries = vec![Entry::new(SQLITE, &plain)];
        for &(_, shape) in shapes {
            entries.push(Entry::new(SQLITE, &shaped(&plain, shape)));
        }
        let rates = rates(lab, &entries)?;
        let mut cells = vec![rates[0].to_string()];
        for rate in &rates[1..] {
            cells.extend([rate.to_string(), rate.over(&rates[0])]);
        }
        row(title, cells);
    }
    Ok(())
}

fn automatic_batch(lab: &Lab) -> Result<()> {
    let columns = [
        "drain 50,000",
        "automatic",
        "batch 32",
        "batch 100",
        "batch 1,000",
        "÷ best fixed",
    ];
    table("Jobs a second: the automatic batch", &columns);
    for (title, shape) in [("plain", Shape::Plain), ("the mix", Shape::Mix)] {
        let entry = |batch| Entry::new(SQLITE, &shaped(&lab.task(Drain, 50_000, batch), shape));
        let rates = rates(lab, &[Automatic, Of(32), Of(100), Of(1000)].map(entry))?;
        let best = rates[1..].iter().map(Sample::median).fold(0.0, f64::max);
        let ratio = format!("{:.2}×", rates[0].median() / best);
        row(title, rates.iter().map(Sample::to_string).chain([ratio]));
    }
    Ok(())
}
