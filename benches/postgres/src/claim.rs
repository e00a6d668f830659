//! The time of a claim beside a million jobs that it cannot take, and beside none.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use storage_core::prelude::*;
use storage_core::{Claim, Kind, LeaseTtl, Verdict};
use storage_postgres::PostgresStore;

use crate::database::Database;
use crate::samples::Samples;

const BYSTANDERS: usize = 1_000_000;
const PUT_BATCH: usize = 10_000;
const CLAIMS: usize = 500;
const CLAIM_JOBS: usize = 10;

pub fn run() -> Result<()> {
    let job = |name| NewJob::new(name, [b'x'; 100]);
    let tomorrow = Duration::from_secs(86_400);
    let backlogs = [
        ("none", None),
        ("scheduled", Some(job("work").due(tomorrow))),
        ("other_kind", Some(job("other"))),
    ];
    let mut outboxes = Vec::new();
    for (name, bystander) in backlogs {
        let mut database = Database::create(name)?;
        let store = PostgresStore::builder(&database.url).migrate()?;
        if let Some(bystander) = bystander {
            for _ in 0..BYSTANDERS / PUT_BATCH {
                store.put_all(vec![bystander.clone(); PUT_BATCH])?;
            }
        }
        store.put_all(vec![job("work"); CLAIMS * CLAIM_JOBS])?;
        database.analyze()?;
        database.checkpoint()?;
        outboxes.push((name, database, store, Samples::default()));
    }

    for _ in 0..CLAIMS {
        for (.., store, times) in &mut outboxes {
            times.add(claim_and_finish(store)?.as_secs_f64() * 1000.0);
        }
    }

    println!(
        "A claim of {CLAIM_JOBS} beside {BYSTANDERS} other jobs, without its commit; \
         ms, median (10th to 90th percentile) of {CLAIMS}\n"
    );
    println!("| other jobs | claim | ÷ none |\n|---|--:|--:|");
    for (name, .., times) in &outboxes {
        let ratio = times.median() / outboxes[0].3.median();
        println!("| {name} | {} | {ratio:.2} |", times.summary(3, 0.1));
    }
    Ok(())
}

/// The commit costs the same everywhere and would hide a difference, so it is left out.
fn claim_and_finish(store: &PostgresStore) -> Result<Duration> {
    let claim = Claim::new(CLAIM_JOBS, LeaseTtl::new(Duration::from_secs(300))?)?
        .with_kind(Kind::new("work", 1)?, CLAIM_JOBS);
    let (jobs, time) = store.write(|tx| {
        let began = Instant::now();
        anyhow::Ok((tx.claim(&claim)?, began.elapsed()))
    })?;
    ensure!(jobs.len() == CLAIM_JOBS, "claimed {} jobs", jobs.len());
    let done: Vec<_> = jobs
        .iter()
        .map(|job| job.lease().settle(Verdict::Done))
        .collect();
    store.write(|tx| tx.settle(&done))?;
    Ok(time)
}
