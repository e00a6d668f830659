//! The time of a claim, and of an idle worker's look, beside many jobs that it cannot take and
//! beside none.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use storage_core::backend::Search;
use storage_core::prelude::*;
use storage_core::{Claim, Kind, LeaseTtl, Verdict};
use storage_postgres::PostgresStore;

use crate::database::Database;
use crate::samples::Samples;

const PUT_BATCH: usize = 10_000;
const CLAIMS: usize = 500;
const CLAIM_JOBS: usize = 10;
const DAY: Duration = Duration::from_secs(86_400);

#[derive(Clone, Copy, Debug)]
enum Bystanders {
    None,
    Scheduled,
    OtherKind,
    Leased,
    ScheduledWithKeys,
    OtherKindWithKeys,
}

impl Bystanders {
    const ALL: [(Self, usize, &str); 6] = [
        (Self::None, 0, "none"),
        (Self::Scheduled, 1_000_000, "scheduled"),
        (Self::OtherKind, 1_000_000, "of another kind"),
        (Self::Leased, 10_000, "leased"),
        (Self::ScheduledWithKeys, 100_000, "scheduled, with keys"),
        (
            Self::OtherKindWithKeys,
            100_000,
            "of another kind, with keys",
        ),
    ];

    fn add(self, store: &PostgresStore, count: usize) -> Result<()> {
        let bystander = |n: usize| match self {
            Self::None | Self::Leased => job("work"),
            Self::Scheduled => job("work").due(DAY),
            Self::OtherKind => job("other"),
            Self::ScheduledWithKeys => job("work").due(DAY).ordering_key(n.to_string()),
            Self::OtherKindWithKeys => job("other").due(DAY).ordering_key(n.to_string()),
        };
        for first in (0..count).step_by(PUT_BATCH) {
            store.put_all((first..first + PUT_BATCH).map(bystander))?;
        }
        if let Self::Leased = self {
            let claim = Claim::new(1000, LeaseTtl::new(DAY)?)?.with_kind(kind()?, 1000);
            for _ in 0..count / 1000 {
                store.write(|tx| tx.claim(&claim))?;
            }
        }
        Ok(())
    }
}

struct Measured {
    name: String,
    store: PostgresStore,
    looks: Samples,
    claims: Samples,
    database: Database,
}

fn job(name: &str) -> NewJob {
    NewJob::new(name, [b'x'; 100])
}

fn kind() -> Result<Kind> {
    Ok(Kind::new("work", 1)?)
}

pub fn run() -> Result<()> {
    let mut outboxes = Vec::new();
    for (bystanders, count, name) in Bystanders::ALL {
        let mut database = Database::create(&format!("{bystanders:?}").to_lowercase())?;
        let store = PostgresStore::builder(&database.url).migrate()?;
        bystanders.add(&store, count)?;
        database.analyze()?;
        database.checkpoint()?;
        outboxes.push(Measured {
            name: format!("{count} {name}"),
            store,
            looks: Samples::default(),
            claims: Samples::default(),
            database,
        });
    }

    let millis = |time: Duration| time.as_secs_f64() * 1000.0;
    for _ in 0..CLAIMS {
        for outbox in &mut outboxes {
            outbox.looks.add(millis(look(&outbox.store)?));
        }
    }
    for outbox in &mut outboxes {
        outbox
            .store
            .put_all(vec![job("work"); CLAIMS * CLAIM_JOBS])?;
        outbox.database.checkpoint()?;
    }
    for _ in 0..CLAIMS {
        for outbox in &mut outboxes {
            outbox.claims.add(millis(claim_and_finish(&outbox.store)?));
        }
    }

    println!(
        "A claim of {CLAIM_JOBS} without its commit, and an idle look; \
         ms, median (10th to 90th percentile) of {CLAIMS}\n"
    );
    println!("| other jobs | claim | ÷ none | look | ÷ none |\n|---|--:|--:|--:|--:|");
    let cells = |times: &Samples, alone: &Samples| {
        let ratio = times.median() / alone.median();
        format!("{} | {ratio:.2}", times.summary(3, 0.1))
    };
    for outbox in &outboxes {
        let claims = cells(&outbox.claims, &outboxes[0].claims);
        let looks = cells(&outbox.looks, &outboxes[0].looks);
        println!("| {} | {claims} | {looks} |", outbox.name);
    }
    println!();
    Ok(())
}

fn look(store: &PostgresStore) -> Result<Duration> {
    let kinds = [kind()?];
    store.read(|tx| {
        let began = Instant::now();
        tx.search_due(&kinds, Search::Quick)?;
        Ok(began.elapsed())
    })
}

/// The commit costs the same everywhere and would hide a difference, so it is left out.
fn claim_and_finish(store: &PostgresStore) -> Result<Duration> {
    let claim = Claim::new(CLAIM_JOBS, LeaseTtl::new(Duration::from_secs(300))?)?
        .with_kind(kind()?, CLAIM_JOBS);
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
