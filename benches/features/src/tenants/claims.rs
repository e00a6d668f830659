//! The time of one claim's transaction, among few and many groups and beside a large backlog.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use outbox::backend::Claimer;
use outbox::prelude::*;
use outbox::{Claim, Kind, LeaseTtl, LeasedJob, PolicyChange, Verdict};

use super::job;
use crate::site::{Engine, Site};
use crate::{NAME, median};

/// The outboxes take turns, one claim each.
const CLAIMS: usize = 101;
const SIZES: [usize; 2] = [1, 32];
/// Enough for all the claims.
const JOBS: usize = 10_000;
const CAP: u32 = 3;

struct Contender {
    label: &'static str,
    site: Site,
    claimer: Claimer,
    /// The first claim reads every due job once.
    first_claim: Duration,
}

impl Contender {
    /// `jobs` go in first, and then those of 100 groups.
    fn new(
        engine: Engine,
        label: &'static str,
        jobs: impl Iterator<Item = NewJob>,
    ) -> Result<Self> {
        let site = Site::new(engine)?;
        site.fill(jobs.chain((0..JOBS).map(|n| job(n % 100))))?;
        Ok(Self {
            label,
            site,
            claimer: Claimer::new(),
            first_claim: Duration::ZERO,
        })
    }

    fn claim(&mut self, jobs: usize) -> Result<(Vec<LeasedJob>, Duration)> {
        let claim = Claim::new(jobs, LeaseTtl::new(Duration::from_secs(3600))?)?;
        let claim = claim.with_kind(Kind::new(NAME, 1)?, jobs);
        let began = Instant::now();
        let taken = self.site.store.write(|tx| self.claimer.claim(tx, &claim))?;
        let time = began.elapsed();
        ensure!(taken.len() == jobs, "{}: {} jobs", self.label, taken.len());
        Ok((taken, time))
    }

    /// The large group's jobs are never finished, so it stays at its cap.
    fn claim_and_finish(&mut self, jobs: usize) -> Result<Duration> {
        let (mut taken, time) = self.claim(jobs)?;
        taken.retain(|it| {
            it.job
                .group
                .as_ref()
                .is_some_and(|it| it.as_str() != "tenant-large")
        });
        let done = Vec::from_iter(taken.iter().map(|it| it.lease().settle(Verdict::Done)));
        self.site.store.write(|tx| tx.settle(&done))?;
        Ok(time)
    }
}

pub(crate) fn run(engine: Engine) -> Result<()> {
    let later = |n| job(n + 100).due(Duration::from_secs(86_400));
    let large = || (0..1_000_000).map(|_| job("large"));
    let many = (0..200_000).map(|n| job(n % 100_000));
    let both = large().chain((0..100_000).map(later));
    let mut contenders = [
        Contender::new(engine, "100 groups", std::iter::empty())?,
        Contender::new(engine, "100,000 groups with due jobs", many)?,
        Contender::new(
            engine,
            "and 100,000 with nothing due",
            (0..100_000).map(later),
        )?,
        Contender::new(engine, "and one at its cap, with 1,000,000", large())?,
        Contender::new(engine, "and both of those", both)?,
    ];
    for is_fair in [true, false] {
        let policy = PolicyChange::new(NAME).group_concurrency(CAP).fair(is_fair);
        for it in &mut contenders {
            it.site.store.set_policy(policy.clone())?;
            it.claimer = Claimer::new();
            it.first_claim = it.claim_and_finish(32)?;
            for _ in 0..20 {
                it.claim_and_finish(32)?;
            }
        }
        let mut times = vec![[Vec::new(), Vec::new()]; contenders.len()];
        for (column, size) in SIZES.into_iter().enumerate() {
            for _ in 0..CLAIMS {
                for (it, times) in contenders.iter_mut().zip(&mut times) {
                    times[column].push(it.claim_and_finish(size)?.as_secs_f64() * 1e6);
                }
            }
        }

        let order = if is_fair { "fair" } else { "oldest first" };
        println!("\n### Claims on {engine:?}, {order}\n");
        println!("| outbox | µs for 1 | ratio | µs for 32 | ratio | ms for the first |");
        println!("|---|--:|--:|--:|--:|--:|");
        let medians = Vec::from_iter(times.into_iter().map(|times| times.map(median)));
        for (it, [one, many]) in contenders.iter().zip(&medians) {
            let ratios = [one / medians[0][0], many / medians[0][1]];
            let first = it.first_claim.as_millis();
            println!(
                "| {} | {one:.0} | {:.2} | {many:.0} | {:.2} | {first} |",
                it.label, ratios[0], ratios[1]
            );
        }
    }
    Ok(())
}
