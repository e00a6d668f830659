//! Statements that lease or delete many neighbours at once touch no other job.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use diesel::Connection;
use diesel::connection::{InstrumentationEvent, SimpleConnection};
use storage_core::prelude::*;
use storage_core::{
    Fenced, JobFilter, JobId, JobState, Kind, LeasedJob, ManualClock, Paging, Verdict,
};
use storage_sqlite::SqliteStore;

use crate::site::{NAME, Site, claim, job, payloads};

const OTHER: &str = "other";

struct Counted {
    store: SqliteStore,
    clock: ManualClock,
    statements: Arc<AtomicUsize>,
    site: Site,
}

impl Counted {
    fn new() -> Result<Self> {
        let (site, clock) = (Site::new()?, ManualClock::default());
        let statements = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&statements);
        let database = site.database().on_open(move |conn| {
            let counter = Arc::clone(&counter);
            conn.set_instrumentation(move |event: InstrumentationEvent<'_>| {
                let is_start = matches!(event, InstrumentationEvent::StartQuery { .. });
                counter.fetch_add(is_start.into(), Relaxed);
            });
            Ok(())
        });
        let builder = SqliteStore::builder(database).clock(clock.clone());
        Ok(Self {
            store: builder.migrate()?,
            clock,
            statements,
            site,
        })
    }

    /// Puts jobs of two kinds in turn, `at_once` in each millisecond.
    fn put(&self, jobs: usize, at_once: usize) -> Result<()> {
        self.store.write(|tx| {
            for number in 0..jobs {
                tx.put(NewJob::new([NAME, OTHER][number % 2], number.to_string()))?;
                if (number + 1) % at_once == 0 {
                    self.clock.advance(Duration::from_millis(1));
                }
            }
            Ok(())
        })
    }

    fn claim(&self, jobs: usize) -> Result<Vec<LeasedJob>> {
        let claim = claim(jobs)?.with_kind(Kind::new(OTHER, 1)?, jobs);
        Ok(self.store.write(|tx| tx.claim(&claim))?)
    }

    fn finish<'a>(&self, jobs: impl IntoIterator<Item = &'a LeasedJob>) -> Result<Vec<Fenced>> {
        let done = Vec::from_iter(jobs.into_iter().map(|it| it.lease().settle(Verdict::Done)));
        Ok(self.store.write(|tx| tx.settle(&done))?)
    }

    fn leased(&self) -> Result<Vec<JobId>> {
        let filter = JobFilter::all().state(JobState::Processing);
        let rows = self.store.jobs(filter, Paging::limit(1000))?.rows;
        Ok(rows.iter().rev().map(|it| it.job.id).collect())
    }
}

fn ids(jobs: &[LeasedJob]) -> Vec<JobId> {
    jobs.iter().map(|it| it.job.id).collect()
}

#[test]
fn a_batch_is_leased_and_finished_in_a_fixed_number_of_statements() -> Result<()> {
    for at_once in [1, 10, 2000] {
        let cost_of = |jobs| {
            let counted = Counted::new()?;
            counted.put(jobs + 10, at_once)?;
            counted.statements.store(0, Relaxed);
            counted.finish(counted.claim(jobs)?.iter().rev())?;
            let cost = counted.statements.load(Relaxed);
            assert_eq!(payloads(&counted.store)?.len(), 10);
            anyhow::Ok(cost)
        };
        let (few, many) = (cost_of(40)?, cost_of(1000)?);
        assert!(few > 0 && many == few, "{few}, then {many}");
    }
    Ok(())
}

#[test]
fn a_claim_that_ends_inside_a_millisecond_leaves_the_rest_of_it() -> Result<()> {
    let counted = Counted::new()?;
    counted.put(200, 12)?;
    let mut taken = Vec::new();
    for jobs in [5, 50, 13, 24, 70] {
        taken.extend(ids(&counted.claim(jobs)?));
        assert_eq!(counted.leased()?, taken);
    }
    assert_eq!(taken.len(), 162);
    Ok(())
}

#[test]
fn a_job_that_a_damaged_one_frees_is_not_leased_with_those_around_it() -> Result<()> {
    let counted = Counted::new()?;
    for number in 0..12 {
        counted.store.put(match number {
            0 | 6 => job(number).ordering_key("line"),
            _ => job(number),
        })?;
        counted.clock.advance(Duration::from_millis(1));
    }
    let damage = "UPDATE outbox_jobs SET headers = x'ff' WHERE payload = CAST('0' AS BLOB)";
    counted.site.connect()?.batch_execute(damage)?;

    let taken = ids(&counted.claim(100)?);
    assert_eq!((taken.len(), counted.leased()?), (10, taken));
    assert_eq!(counted.claim(100)?[0].job.payload, b"6");
    Ok(())
}

#[test]
fn jobs_that_still_run_outlast_their_finished_neighbours() -> Result<()> {
    let counted = Counted::new()?;
    counted.put(60, 1)?;
    let mut done = counted.claim(60)?;
    let mut running = [59, 31, 30, 12].map(|index| done.remove(index));
    running.reverse();

    assert_eq!(counted.finish(&done)?, [Fenced::Applied; 56]);
    assert_eq!(counted.leased()?, ids(&running));
    Ok(())
}

#[test]
fn a_repeated_or_made_up_lease_in_a_batch_is_lost() -> Result<()> {
    let counted = Counted::new()?;
    counted.put(20, 1)?;
    let mut jobs = counted.claim(20)?;
    let spared = jobs[9].job.id;
    jobs[9].job.id = JobId::from_u128(spared.as_u128() ^ 1);
    jobs.push(jobs[4].clone());

    let mut expected = [Fenced::Applied; 21];
    (expected[9], expected[20]) = (Fenced::LeaseLost, Fenced::LeaseLost);
    assert_eq!(counted.finish(&jobs)?, expected);
    assert_eq!(counted.leased()?, [spared]);
    Ok(())
}
