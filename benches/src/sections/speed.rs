//! The harness's workloads, run by every contender.

use anyhow::Result;
use bench_harness::Workload::{self, Drain, Put, Wake};
use bench_harness::{RATE, Task};

use crate::chart::{self, Panel};
use crate::contender::{Contender, Role};
use crate::lab::Lab;
use crate::sample::{Sample, row, table};

const WORKLOADS: [(&str, Workload, usize, Option<usize>); 6] = [
    ("put, one a transaction", Put, 20_000, Some(1)),
    ("put, 1,000 a transaction", Put, 200_000, Some(1000)),
    ("drain 20,000, best batch", Drain, 20_000, None),
    ("drain 200,000, batch 1,000", Drain, 200_000, Some(1000)),
    ("drain 20,000, batch 32", Drain, 20_000, Some(32)),
    ("drain 20,000, batch 1", Drain, 20_000, Some(1)),
];

const SQLITE: Contender = Contender::Ours(Role::Sqlite);
const MEMORY: Contender = Contender::Ours(Role::Memory);

/// The jobs a second of each contender.
pub(super) fn rates(lab: &Lab, contenders: &[&Contender], task: &Task) -> Result<Vec<Sample>> {
    let entries: Vec<_> = contenders.iter().map(|&it| (it, task)).collect();
    let all = lab.interleave(&entries)?;
    Ok(all.iter().map(|samples| samples[RATE].clone()).collect())
}

fn over_best(ours: &Sample, peers: &[Sample]) -> String {
    let best = (peers.iter()).max_by(|a, b| a.median().total_cmp(&b.median()));
    best.map_or("not run".to_owned(), |best| ours.over(best))
}

pub(super) fn beside_peers(lab: &Lab) -> Result<()> {
    let (names, peers): (Vec<_>, Vec<_>) = lab
        .peers(&["honker", "apalis", "effectum"])
        .into_iter()
        .unzip();
    let mut contenders = vec![
        &SQLITE,
        &MEMORY,
        &Contender::OwnFloor,
        &Contender::LeanFloor,
    ];
    contenders.extend(&peers);
    let columns = ["workload", "SQLite", "memory", "floor", "lean floor"];
    let ratios = ["÷ best peer", "÷ floor", "÷ lean floor"];
    table("Jobs a second", &[&columns[..], &names, &ratios].concat());

    let mut panels = Vec::new();
    for (title, workload, jobs, batch) in WORKLOADS {
        let rates = rates(lab, &contenders, &lab.task(workload, jobs, batch))?;
        let (ours, floor, lean, peers) = (&rates[0], &rates[2], &rates[3], &rates[4..]);
        let ratios = [over_best(ours, peers), ours.over(floor), ours.over(lean)];
        row(title, rates.iter().map(Sample::to_string).chain(ratios));

        let mut bars = vec![("this outbox", ours.median())];
        bars.extend(names.iter().copied().zip(peers.iter().map(Sample::median)));
        bars.push(("floor", floor.median()));
        panels.push(Panel { title, bars });
    }
    if let Some(path) = lab.chart.as_ref().filter(|_| lab.is_full_size()) {
        std::fs::write(path, chart::draw(&panels)?)?;
    }
    Ok(())
}

pub(super) fn with_history(lab: &Lab) -> Result<()> {
    let (names, peers): (Vec<_>, Vec<_>) = lab.peers(&["effectum", "river"]).into_iter().unzip();
    let mut contenders = vec![&Contender::Ours(Role::SqliteWithHistory), &SQLITE];
    contenders.extend(&peers);
    let columns = [
        &["workload", "with history", "plain"],
        &names[..],
        &["÷ plain", "÷ best peer"],
    ];
    table("Jobs a second, with a history", &columns.concat());
    for (title, workload, jobs, batch) in WORKLOADS {
        if workload == Drain {
            let rates = rates(lab, &contenders, &lab.task(workload, jobs, batch))?;
            let ratios = [rates[0].over(&rates[1]), over_best(&rates[0], &rates[2..])];
            row(title, rates.iter().map(Sample::to_string).chain(ratios));
        }
    }
    Ok(())
}

/// effectum is left out: its worker never hears of another process's jobs.
pub(super) fn wake(lab: &Lab) -> Result<()> {
    let mut contenders = vec![("SQLite", SQLITE)];
    contenders.extend(lab.peers(&["honker", "apalis"]));
    let task = lab.task(Wake, 200, None);
    let entries: Vec<_> = contenders.iter().map(|(_, it)| (it, &task)).collect();
    let all = lab.interleave(&entries)?;
    let columns: Vec<_> = all[0].keys().map(String::as_str).collect();
    let title = "From a put to its handler in another process";
    table(title, &[&["queue"], &columns[..]].concat());
    for ((name, _), samples) in contenders.iter().zip(&all) {
        row(name, samples.values());
    }
    Ok(())
}

pub(super) fn with_payloads(lab: &Lab) -> Result<()> {
    if lab.payloads.is_none() {
        println!("\nThe `payloads` section is skipped: it needs --payloads FILE.");
        return Ok(());
    }
    let title = "Jobs a second, with the payloads given";
    table(title, &["workload", "SQLite", "memory"]);
    for (title, workload, batch) in [
        ("put, one a transaction", Put, 1),
        ("put, 1,000 a transaction", Put, 1000),
        ("drain, batch 1,000", Drain, 1000),
        ("drain, batch 32", Drain, 32),
    ] {
        let task = Task {
            payloads: lab.payloads.clone(),
            ..lab.task(workload, 10_000, Some(batch))
        };
        row(title, rates(lab, &[&SQLITE, &MEMORY], &task)?);
    }
    Ok(())
}
