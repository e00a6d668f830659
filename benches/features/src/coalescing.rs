//! A put with a coalescing key or an expiry, against a plain one. Each is a commit of its own.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use outbox::OnWaiting;
use outbox::prelude::*;

use crate::site::{Engine, Site};
use crate::{NAME, median, ratio};

const TURNS: usize = 7;
const PUTS: usize = 2000;
const KEYS: usize = 100;

type Shape = fn(NewJob, usize) -> NewJob;

/// With how many jobs each leaves.
const ROWS: [(&str, Shape, usize); 6] = [
    ("plain", |job, _| job, PUTS),
    (
        "a new key",
        |job, n| job.coalesce(n.to_string(), OnWaiting::Replace),
        PUTS,
    ),
    (
        "keep",
        |job, n| job.coalesce((n % KEYS).to_string(), OnWaiting::Keep),
        KEYS,
    ),
    (
        "update",
        |job, n| job.coalesce((n % KEYS).to_string(), OnWaiting::Update),
        KEYS,
    ),
    (
        "debounce",
        |job, n| job.debounce((n % KEYS).to_string(), Duration::from_secs(60)),
        KEYS,
    ),
    (
        "an expiry",
        |job, _| job.expires(Duration::from_secs(300)),
        PUTS,
    ),
];

#[derive(Clone, Copy)]
enum Way {
    Alone,
    InTransaction,
}

pub(crate) fn run(engine: Engine) -> Result<()> {
    let mut costs = vec![[Vec::new(), Vec::new()]; ROWS.len()];
    for _ in 0..TURNS {
        for ((_, shape, jobs), costs) in ROWS.into_iter().zip(&mut costs) {
            costs[0].push(micros(engine, shape, jobs, Way::Alone)?);
            costs[1].push(micros(engine, shape, jobs, Way::InTransaction)?);
        }
    }
    println!("\n### Puts on {engine:?}\n");
    println!("| put | µs by `put` | ÷ plain | µs in `write` | ÷ plain |\n|---|--:|--:|--:|--:|");
    for ((label, ..), own) in ROWS.iter().zip(&costs) {
        let cells = |way: usize| {
            format!(
                "{:.0} | {:.2}",
                median(own[way].clone()),
                ratio(&own[way], &costs[0][way])
            )
        };
        println!("| {label} | {} | {} |", cells(0), cells(1));
    }
    Ok(())
}

fn micros(engine: Engine, shape: Shape, jobs: usize, way: Way) -> Result<f64> {
    let site = Site::new(engine)?;
    let began = Instant::now();
    for n in 0..PUTS {
        let job = shape(NewJob::new(NAME, format!("{n:0100}")), n);
        match way {
            Way::Alone => site.store.put(job)?,
            Way::InTransaction => site.store.write(|tx| tx.put(job))?,
        };
    }
    let micros = began.elapsed().as_secs_f64() * 1e6 / PUTS as f64;
    ensure!(site.store.stats()?.counts.total() == jobs as u64);
    Ok(micros)
}
