//! What the steps cost, counted in SQLite's instructions, and in statements run and prepared.

use std::num::NonZeroU32;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use diesel::sqlite::{AuthorizerDecision, ProgressDecision};
use storage_core::backend::Search;
use storage_core::backend::dispatch_step;
use storage_core::prelude::*;
use storage_core::worker::{Failure, Worker};
use storage_core::{
    DeadFilter, ErrorText, Event, JobFilter, Key, Kind, LeaseTtl, LeasedJob, ManualClock, Paging,
    Priority, Target, Verdict,
};
use storage_sqlite::SqliteStore;

use crate::site::{NAME, Site, claim, job};
use crate::support::{HOUR, size};

/// A store that counts the instructions of SQLite's virtual machine.
pub(crate) struct Metered {
    pub(crate) store: SqliteStore,
    pub(crate) clock: ManualClock,
    instructions: Arc<AtomicUsize>,
    _site: Site,
}

impl Metered {
    pub(crate) fn new() -> Result<Self> {
        let (site, clock) = (Site::new()?, ManualClock::default());
        let instructions = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&instructions);
        let database = site.database().pool_size(1).on_open(move |conn| {
            let counter = Arc::clone(&counter);
            conn.on_progress(NonZeroU32::MIN, move || {
                counter.fetch_add(1, Relaxed);
                ProgressDecision::Continue
            });
            Ok(())
        });
        Ok(Self {
            store: SqliteStore::builder(database)
                .clock(clock.clone())
                .migrate()?,
            clock,
            instructions,
            _site: site,
        })
    }

    pub(crate) fn cost<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<(usize, T)> {
        let before = self.instructions.load(Relaxed);
        let value = work()?;
        Ok((self.instructions.load(Relaxed) - before, value))
    }

    /// A put, a look and a round for one job, which every backlog stands in front of.
    fn cost_of_one_job(&self) -> Result<usize> {
        let paused = Kind::new("paused", 1)?;
        let kinds = [Kind::new(NAME, 1)?, paused.clone()];
        let claim = claim(10)?.with_kind(paused, 10);
        let pass = || {
            let job = job("mine").ordering_key("mine").priority(Priority::Low);
            let id = self.store.put(job)?.id;
            self.store.write(|tx| {
                assert!(tx.next_due(&kinds)?.is_some());
                let claimed = tx.claim(&claim)?;
                assert_eq!(Vec::from_iter(claimed.iter().map(|it| it.job.id)), [id]);
                tx.extend(&[claimed[0].lease()], LeaseTtl::new(HOUR)?)?;
                anyhow::Ok(tx.settle(&[claimed[0].lease().settle(Verdict::Done)])?)
            })
        };
        // The first pass may prepare statements, which takes instructions too.
        pass()?;
        Ok(self.cost(pass)?.0)
    }
}

/// `add` puts up to 1,000 jobs into a backlog that no claim can take.
pub(crate) fn assert_claims_ignore(add: impl Fn(&SqliteStore, usize) -> Result<()>) -> Result<()> {
    let (metered, jobs) = (Metered::new()?, size(5_000, 1_000_000));
    add(&metered.store, 10)?;
    let behind_few = metered.cost_of_one_job()?;
    for _ in 0..jobs / 1000 {
        metered.clock.advance(HOUR / 100_000);
        add(&metered.store, 1000)?;
    }
    let behind_many = metered.cost_of_one_job()?;

    println!("{behind_few} instructions behind 10 jobs, {behind_many} behind {jobs}");
    assert!(behind_few > 0 && behind_many <= behind_few + 10);
    Ok(())
}

fn put(store: &SqliteStore, job: NewJob, copies: usize) -> Result<()> {
    Ok(store.put_all(std::iter::repeat_n(job, copies)).map(drop)?)
}

#[test]
fn a_claim_does_not_pay_for_blocked_jobs() -> Result<()> {
    assert_claims_ignore(|store, jobs| {
        store.put(job("head").ordering_key("hot").due(HOUR).unique_key("head"))?;
        put(store, job("").ordering_key("hot"), jobs)
    })
}

#[test]
fn a_claim_does_not_pay_for_future_jobs() -> Result<()> {
    assert_claims_ignore(|store, jobs| put(store, job("").due(HOUR), jobs))
}

#[test]
fn a_claim_does_not_pay_for_other_kinds_or_paused_ones() -> Result<()> {
    assert_claims_ignore(|store, jobs| {
        store.pause("paused")?;
        put(store, NewJob::new("paused", ""), jobs / 2)?;
        put(store, NewJob::new((NAME, 2), ""), jobs / 2)
    })
}

#[test]
fn a_claim_does_not_pay_for_running_or_dead_jobs() -> Result<()> {
    assert_claims_ignore(|store, jobs| {
        put(store, job(""), jobs)?;
        store.write(|tx| {
            let claimed = tx.claim(&claim(jobs)?)?;
            let dead = Verdict::Dead(ErrorText::new("refused"));
            let half = claimed.iter().step_by(2);
            tx.settle(&Vec::from_iter(
                half.map(|it| it.lease().settle(dead.clone())),
            ))?;
            Ok(())
        })
    })
}

#[test]
fn freeing_a_key_does_not_pay_for_its_length() -> Result<()> {
    let metered = Metered::new()?;
    let finish_head = || {
        metered.store.write(|tx| {
            let head = tx.claim(&claim(10)?)?.remove(0);
            anyhow::Ok(tx.settle(&[head.lease().settle(Verdict::Done)])?)
        })
    };
    put(&metered.store, job("").ordering_key("hot"), 10)?;
    finish_head()?;
    let (short, _) = metered.cost(finish_head)?;
    put(&metered.store, job("").ordering_key("hot"), 2000)?;
    let (long, _) = metered.cost(finish_head)?;
    assert!(short > 0 && long <= short + 10, "{short}, then {long}");
    Ok(())
}

#[test]
fn listing_a_key_costs_the_same_for_any_number_of_replayed_jobs() -> Result<()> {
    let cost = |replayed: usize| {
        let metered = Metered::new()?;
        let Metered { store, clock, .. } = &metered;
        store.put_all(vec![job(""); replayed])?;
        store.put(job("").ordering_key("mine"))?;
        let kill = |held: &LeasedJob| held.lease().settle(Verdict::Dead(ErrorText::new("no")));
        store.write(|tx| {
            let claimed = tx.claim(&claim(1000)?)?;
            anyhow::Ok(tx.settle(&Vec::from_iter(claimed.iter().map(kill)))?)
        })?;
        clock.advance(HOUR);
        assert_eq!(store.replay_all(DeadFilter::all())?.total()?, replayed + 1);
        let mine = JobFilter::all().ordering_key(Key::new("mine")?);
        metered.cost(|| Ok(store.jobs(mine, Paging::default())?.rows.len()))
    };
    let ((few, found), (many, found_again)) = (cost(1)?, cost(900)?);
    assert_eq!((found, found_again), (1, 1));
    assert!(few > 0 && many <= few + 10, "{few}, then {many}");
    Ok(())
}

#[test]
fn a_page_of_a_long_key_does_not_sort_its_replayed_jobs() -> Result<()> {
    let cost = |jobs: usize| {
        let metered = Metered::new()?;
        let Metered { store, clock, .. } = &metered;
        put(store, job("").ordering_key("mine"), jobs)?;
        store.write(|tx| {
            while let Some(head) = tx.claim(&claim(1)?)?.pop() {
                tx.settle(&[head.lease().settle(Verdict::Dead(ErrorText::new("no")))])?;
            }
            anyhow::Ok(())
        })?;
        clock.advance(HOUR);
        assert_eq!(store.replay_all(DeadFilter::all())?.total()?, jobs);
        let mine = JobFilter::all().ordering_key(Key::new("mine")?);
        metered.cost(|| Ok(store.jobs(mine, Paging::limit(5))?.rows.len()))
    };
    let ((few, _), (many, found)) = (cost(300)?, cost(900)?);
    assert!(found == 5 && many <= few + 10, "{few}, then {many}");
    Ok(())
}

#[test]
fn a_claim_reads_no_further_than_its_byte_budget() -> Result<()> {
    let cost = |jobs: usize| {
        let metered = Metered::new()?;
        put(&metered.store, job("ten bytes."), jobs)?;
        let small = claim(1000)?.with_byte_budget(25);
        metered.cost(|| Ok(metered.store.write(|tx| tx.claim(&small))?.len()))
    };
    let ((few, _), (many, taken)) = (cost(10)?, cost(900)?);
    assert!(taken == 2 && many <= few + 10, "{few}, then {many}");
    Ok(())
}

#[test]
fn a_step_of_dispatch_costs_the_same_for_any_number_of_targets() -> Result<()> {
    let steps = |targets: usize| {
        let metered = Metered::new()?;
        let targets = (0..targets).map(|n| Target::new("hook", n.to_string()));
        let event = Event::new("1", "paid", "").targets(targets);
        metered.store.publish(event)?;
        let step = || Ok(metered.store.write(dispatch_step)?);
        let mut costs = Vec::new();
        while let (cost, Some(1000)) = metered.cost(step)? {
            costs.push(cost);
            // Past 32,768 jobs in one millisecond, each has one more index entry.
            metered.clock.advance(Duration::from_millis(1));
        }
        anyhow::Ok(costs)
    };
    let targets = size(6_000, 100_000);
    let (only, many) = (steps(1000)?[0], steps(targets)?);
    let most = many.iter().max().unwrap();

    println!("{only} instructions for 1,000 targets, at most {most} a step for {targets}");
    assert_eq!(many.len(), targets / 1000);
    assert!(only > 0 && *most <= only + only / 100);
    Ok(())
}

#[test]
fn a_steady_worker_prepares_no_statement() -> Result<()> {
    let (site, prepared) = (Site::new()?, Arc::new(Mutex::new(Vec::new())));
    let log = Arc::clone(&prepared);
    // SQLite asks the authorizer while it prepares a statement, and at no other time.
    let database = site.database().on_open(move |conn| {
        let log = Arc::clone(&log);
        conn.on_authorize(move |action| {
            log.lock().unwrap().push(format!("{action:?}"));
            AuthorizerDecision::Allow
        });
        Ok(())
    });
    let store = SqliteStore::builder(database).migrate()?;
    let worker = Worker::builder(store.clone()).handle(NAME, |payload, _| match &*payload {
        b"retry" => Err(Failure::retry_at(HOUR, "later")),
        b"defer" => Err(Failure::defer(HOUR)),
        b"dead" => Err(Failure::permanent("never")),
        _ => Ok(()),
    });
    let mut worker = worker.batch(16).dispatch_fanout().build()?;
    let mut work = |round: usize, plain: usize| {
        store.put_all((0..plain).map(job))?;
        store.put_all(["retry", "defer", "dead"].map(job))?;
        store.put(job("").unique_key(round.to_string()).ordering_key("line"))?;
        store
            .publish(Event::new(round.to_string(), "paid", "").targets([Target::new("a", "b")]))?;
        assert_eq!(worker.run_due()?.done as usize, plain + 1);
        anyhow::Ok(std::mem::take(&mut *prepared.lock().unwrap()))
    };

    assert!(!work(0, 200)?.is_empty());
    work(1, 1)?;
    for round in 2..20 {
        assert_eq!(work(round, round * 7 % 100)?, [""; 0], "round {round}");
    }
    Ok(())
}

#[test]
fn a_search_for_kinds_passes_over_their_jobs() -> Result<()> {
    let (metered, names) = (Metered::new()?, "a.*".parse()?);
    let mut costs = Vec::new();
    for copies in [1, 1, 1000] {
        for kind in [("a", 1), ("a.1", 1), ("a.1", 2), ("a.2", 1), ("b", 1)] {
            put(&metered.store, NewJob::new(kind, ""), copies)?;
        }
        let search = || {
            Ok(metered
                .store
                .read(|tx| tx.queued_kinds(&names, Search::Full))?)
        };
        let (cost, kinds) = metered.cost(search)?;
        assert_eq!(kinds.len(), 3);
        costs.push(cost);
    }
    assert!(costs[1] > 0 && costs[2] == costs[1], "{costs:?}");
    Ok(())
}

#[test]
fn handlers_that_get_no_jobs_add_nothing_to_a_claim() -> Result<()> {
    let cost_of_100_more_jobs = |idle_kinds| {
        let cost = |jobs| {
            let metered = Metered::new()?;
            put(&metered.store, job(0), jobs)?;
            let mut worker = Worker::builder(metered.store.clone()).handle(NAME, |_, _| Ok(()));
            for number in 0..idle_kinds {
                worker = worker.handle(format!("idle.{number}"), |_, _| Ok(()));
            }
            let (cost, report) = metered.cost(|| Ok(worker.build()?.run_due()?))?;
            assert_eq!(report.done, jobs as u64);
            anyhow::Ok(cost)
        };
        // After a listing that the machine has held up, a worker names all its kinds for a while.
        let least = |jobs| anyhow::Ok(cost(jobs)?.min(cost(jobs)?));
        anyhow::Ok(least(110)? - least(10)?)
    };
    let (alone, among_many) = (cost_of_100_more_jobs(0)?, cost_of_100_more_jobs(2000)?);
    assert!(among_many < 2 * alone, "{among_many} against {alone}");
    Ok(())
}
