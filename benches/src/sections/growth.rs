//! The same steps on a small table and on a large one.

use std::time::Duration;

use anyhow::{Result, ensure};
use diesel::RunQueryDsl;
use diesel::dsl::sql;
use diesel::sql_types::{BigInt, Text};
use storage_core::prelude::*;
use storage_core::{Claim, ErrorText, JobFilter, Kind, LeaseTtl, Paging, Verdict};
use storage_sqlite::SqliteStore;
use tempfile::TempDir;

use crate::lab::Lab;
use crate::ours::{NAME, fill, small_job};
use crate::sample::{Sample, row, table};

const HOUR: Duration = Duration::from_secs(3600);
const ROUNDS: usize = 200;

/// What is in the table beside the jobs that are timed.
#[derive(Clone, Copy, PartialEq)]
enum Backlog {
    Due,
    Scheduled,
    OtherKind,
    Blocked,
    Dead,
    HundredKinds,
    LeasesHeld,
}

struct Table {
    store: SqliteStore,
    kinds: Vec<Kind>,
    _directory: TempDir,
}

impl Table {
    fn new(backlog: Backlog, jobs: usize) -> Result<Self> {
        let (directory, mut kinds) = (tempfile::tempdir()?, vec![Kind::new(NAME, 1)?]);
        for number in (1..100).filter(|_| backlog == Backlog::HundredKinds) {
            kinds.push(Kind::new(format!("{NAME}.{number}"), 1)?);
        }
        let table = Self {
            store: SqliteStore::builder(directory.path().join("bench.db")).migrate()?,
            kinds,
            _directory: directory,
        };
        fill(&table.store, jobs, |number| match backlog {
            Backlog::Scheduled => table.job(number).due(HOUR),
            Backlog::OtherKind => small_job("other"),
            Backlog::Blocked => table.job(number).ordering_key("one"),
            _ => table.job(number),
        })?;
        let (mut to_claim, verdict) = match backlog {
            Backlog::Blocked => (1, None),
            Backlog::LeasesHeld => (jobs / 100, None),
            Backlog::Dead => (jobs, Some(Verdict::Dead(ErrorText::new("refused")))),
            _ => (0, None),
        };
        while to_claim > 0 {
            to_claim -= table.round(&table.claim(to_claim.min(1000))?, verdict.as_ref())?;
        }
        Ok(table)
    }

    fn job(&self, number: usize) -> NewJob {
        small_job(self.kinds[number % self.kinds.len()].name().as_str())
    }

    fn claim(&self, batch: usize) -> Result<Claim> {
        let add = |claim: Claim, kind: &Kind| claim.with_kind(kind.clone(), batch);
        let claim = Claim::new(batch, LeaseTtl::new(HOUR)?)?;
        Ok(self.kinds.iter().fold(claim, add))
    }

    /// Claims in one transaction, and settles in another if there is a verdict.
    fn round(&self, claim: &Claim, verdict: Option<&Verdict>) -> Result<usize> {
        let jobs = self.store.write(|tx| tx.claim(claim))?;
        ensure!(jobs.len() == claim.total(), "a claim came short");
        if let Some(verdict) = verdict {
            let settle = |job: &storage_core::LeasedJob| job.lease().settle(verdict.clone());
            let settlements: Vec<_> = jobs.iter().map(settle).collect();
            self.store.write(|tx| tx.settle(&settlements))?;
        }
        Ok(jobs.len())
    }

    /// The median microseconds of a round. As many jobs are put as are taken.
    fn time_rounds(&self, batch: usize, rounds: usize) -> Result<f64> {
        let (claim, mut micros) = (self.claim(batch)?, Sample::default());
        for round in 0..rounds {
            fill(&self.store, batch, |job| self.job(round * batch + job))?;
            micros.time(|| self.round(&claim, Some(&Verdict::Done)))?;
        }
        Ok(micros.median())
    }
}

pub(super) fn run(lab: &Lab) -> Result<()> {
    let columns = ["the table holds", "1,000 jobs", "1,000,000 jobs", "ratio"];
    table("Microseconds to claim 32 jobs and settle them", &columns);
    let mut all_due = None;
    for (title, backlog) in [
        ("due jobs", Backlog::Due),
        ("scheduled jobs", Backlog::Scheduled),
        ("jobs of another kind", Backlog::OtherKind),
        ("jobs blocked by one key", Backlog::Blocked),
        ("dead letters", Backlog::Dead),
        ("due jobs of 100 kinds, all claimed", Backlog::HundredKinds),
        ("due jobs, 1% of them leased", Backlog::LeasesHeld),
    ] {
        let small = Table::new(backlog, lab.jobs(1000))?;
        let large = Table::new(backlog, lab.jobs(1_000_000))?;
        let (mut few, mut many) = (Sample::default(), Sample::default());
        for _ in 0..lab.runs {
            few.push(small.time_rounds(32, lab.jobs(ROUNDS))?);
            many.push(large.time_rounds(32, lab.jobs(ROUNDS))?);
        }
        compare(title, &few, &many);
        all_due.get_or_insert(large);
    }
    all_due.map_or(Ok(()), |table| look(lab, &table.store))
}

fn compare(title: &str, base: &Sample, other: &Sample) {
    row(
        title,
        [base.to_string(), other.to_string(), other.over(base)],
    );
}

fn look(lab: &Lab, store: &SqliteStore) -> Result<()> {
    let page = |after| Ok(store.jobs(JobFilter::all(), Paging::limit(100).after(after))?);
    let mut deepest = None;
    while let Some(next) = page(deepest)?.next {
        deepest = Some(next);
    }
    let count = "SELECT name, version, count(*) FROM outbox_jobs GROUP BY name, version";
    let count = |conn: &mut _| {
        anyhow::Ok(sql::<(Text, BigInt, BigInt)>(count).load::<(String, i64, i64)>(conn)?)
    };
    let [mut first, mut last, mut bare, mut stats] = <[Sample; 4]>::default();
    for _ in 0..lab.runs {
        for (sample, after) in [(&mut first, None), (&mut last, deepest)] {
            let mut micros = Sample::default();
            (0..20).try_for_each(|_| micros.time(|| page(after)).map(drop))?;
            sample.push(micros.median());
        }
        bare.time(|| store.database().read(count))?;
        stats.time(|| Ok(store.stats()?))?;
    }
    let columns = ["A against B", "A", "B", "ratio"];
    table("Microseconds to look at 1,000,000 jobs", &columns);
    compare("the first page of 100 against the last", &first, &last);
    compare("a bare grouped count against stats", &bare, &stats);
    Ok(())
}
