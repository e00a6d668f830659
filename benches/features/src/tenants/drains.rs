//! A worker at batch 32 drains the same jobs under each policy.

use std::time::Instant;

use anyhow::{Result, ensure};
use outbox::PolicyChange;
use outbox::prelude::*;
use outbox::worker::{Until, Worker};

use super::job;
use crate::site::{Engine, Site};
use crate::{NAME, median, ratio};

/// In each turn every row runs once. The median of the turns' ratios counts.
const TURNS: usize = 7;
const GROUPS: usize = 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Jobs {
    /// Each job is in another group than the one before it.
    Mixed,
    /// Each group's jobs are put together.
    Runs,
    Ungrouped,
}

pub(crate) fn run(engine: Engine) -> Result<()> {
    let own = || PolicyChange::new(NAME);
    let other = PolicyChange::new("other").fair(true).concurrency(10);
    let rows = [
        ("1,000 groups mixed, no policy", Jobs::Mixed, None),
        ("fair", Jobs::Mixed, Some(own().fair(true))),
        ("a cap of 100", Jobs::Mixed, Some(own().concurrency(100))),
        (
            "a group cap of 100",
            Jobs::Mixed,
            Some(own().group_concurrency(100)),
        ),
        (
            "a group cap of 3",
            Jobs::Mixed,
            Some(own().group_concurrency(3)),
        ),
        ("1,000 groups in runs, no policy", Jobs::Runs, None),
        ("fair", Jobs::Runs, Some(own().fair(true))),
        ("no groups, no policy", Jobs::Ungrouped, None),
        (
            "a cap of 100",
            Jobs::Ungrouped,
            Some(own().concurrency(100)),
        ),
        ("a policy on another name", Jobs::Ungrouped, Some(other)),
    ];
    let mut rates = vec![Vec::new(); rows.len()];
    for _ in 0..TURNS {
        for ((_, jobs, policy), rates) in rows.iter().zip(&mut rates) {
            rates.push(drain(engine, *jobs, policy.clone())?);
        }
    }

    println!(
        "\n### Drains on {engine:?}\n\n| jobs and policy | jobs/s | ÷ no policy |\n|---|--:|--:|"
    );
    let mut plain = &rates[0];
    for ((label, _, policy), own) in rows.iter().zip(&rates) {
        if policy.is_none() {
            plain = own;
        }
        let ratio = ratio(own, plain);
        println!("| {label} | {:.0} | {ratio:.2} |", median(own.clone()));
    }
    Ok(())
}

fn drain(engine: Engine, jobs: Jobs, policy: Option<PolicyChange>) -> Result<f64> {
    let count = match engine {
        Engine::Sqlite => 20_000,
        Engine::Postgres => 10_000,
    };
    let site = Site::new(engine)?;
    site.fill((0..count).map(|n| match jobs {
        Jobs::Mixed => job(n % GROUPS),
        Jobs::Runs => job(n / (count / GROUPS)),
        Jobs::Ungrouped => NewJob::new(NAME, [b'x'; 100]),
    }))?;
    if let Some(policy) = policy {
        site.store.set_policy(policy)?;
    }
    let worker = Worker::builder(site.store.clone()).batch(32);
    let worker = worker.handle(NAME, |_, _| Ok(())).until(Until::Empty);

    let began = Instant::now();
    let report = worker.build()?.run()?;
    let rate = count as f64 / began.elapsed().as_secs_f64();
    ensure!(
        report.done == count as u64,
        "{} jobs were done",
        report.done
    );
    Ok(rate)
}
