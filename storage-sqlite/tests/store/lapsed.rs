//! Retaking very many lapsed leases: what it costs, and that the order is still exact.

use std::time::Duration;

use anyhow::{Result, anyhow};
use diesel::connection::SimpleConnection;
use storage_core::prelude::*;
use storage_core::{
    Claim, Clock, JobId, Kind, LeaseTtl, LeasedJob, ManualClock, Priority, Timestamp, Verdict,
};
use storage_sqlite::SqliteStore;

use crate::costs::Metered;
use crate::site::{NAME, Site, claim, job};
use crate::support::{HOUR, Sql, size};

fn take(store: &SqliteStore, claim: &Claim) -> Result<Vec<LeasedJob>> {
    Ok(store.write(|tx| tx.claim(claim))?)
}

fn ids(jobs: &[LeasedJob]) -> Vec<JobId> {
    jobs.iter().map(|it| it.job.id).collect()
}

/// A store with `jobs` lapsed leases of low priority, which ended at many different times.
fn lapsed(jobs: usize) -> Result<Metered> {
    let metered = Metered::new()?;
    let Metered { store, clock, .. } = &metered;
    store.put_all(vec![job("").priority(Priority::Low); jobs])?;
    while !take(store, &claim(100)?)?.is_empty() {
        clock.advance(Duration::from_millis(1));
    }
    clock.advance(HOUR);
    Ok(metered)
}

#[test]
fn retaking_them_all_is_linear() -> Result<()> {
    let cost_of_each = |jobs: usize| {
        let (metered, ten) = (lapsed(jobs)?, claim(10)?);
        let (cost, ()) = metered.cost(|| {
            for _ in 0..jobs / 10 {
                let undone = metered.store.write(|tx| {
                    tx.claim(&ten)?;
                    Err::<(), _>(anyhow!(
                        "a rollback must not make the next claim start over"
                    ))
                });
                assert!(undone.is_err());
                assert_eq!(take(&metered.store, &ten)?.len(), 10);
            }
            Ok(())
        })?;
        assert_eq!(take(&metered.store, &ten)?.len(), 0);
        anyhow::Ok(cost / jobs)
    };
    let (few, many) = (cost_of_each(1000)?, cost_of_each(size(5000, 200_000))?);
    assert!(few > 0 && many <= few, "{few} a job, then {many}");
    Ok(())
}

#[test]
fn those_that_a_claim_cannot_take_cost_it_nothing() -> Result<()> {
    let costs = |jobs: usize| {
        let (metered, kinds) = (lapsed(jobs)?, [Kind::new(NAME, 1)?]);
        let cost = |claim: Claim| {
            let look = || {
                metered.store.read(|tx| tx.next_due(&kinds))?;
                take(&metered.store, &claim)
            };
            look()?;
            let (cost, taken) = metered.cost(look)?;
            assert_eq!(taken.len(), 0);
            anyhow::Ok(cost)
        };
        let too_low = cost(claim(10)?.with_lowest_priority(Priority::High))?;
        metered.store.pause(NAME)?;
        anyhow::Ok([too_low, cost(claim(10)?)?])
    };
    assert_eq!(costs(300)?, costs(3000)?);
    Ok(())
}

/// What the contract says that a claim of `jobs` takes, by one plain query.
fn expected(store: &SqliteStore, now: Timestamp, jobs: usize) -> Result<Vec<String>> {
    let query = format!(
        "SELECT CAST(payload AS TEXT) FROM outbox_jobs WHERE ready_at <= {}
         ORDER BY priority, due, seq LIMIT {jobs}",
        now.as_millis()
    );
    store.database().read(|conn| conn.texts(&query))
}

#[test]
fn the_order_holds_through_rollbacks_other_handles_and_clock_steps() -> Result<()> {
    let (site, clock) = (Site::new()?, ManualClock::default());
    let open = || {
        SqliteStore::builder(site.path())
            .clock(clock.clone())
            .migrate()
    };
    let (stores, mut conn) = ([open()?, open()?], site.connect()?);
    let mut random = fastrand::Rng::with_seed(7);
    let seconds = |random: &mut fastrand::Rng| Duration::from_secs(random.u64(1..100));
    for number in 0..1500 {
        let due = clock.now().checked_sub(seconds(&mut random)).unwrap();
        let priority = Priority::ALL[random.usize(..3)];
        stores[0].put(job(number).priority(priority).due(due))?;
    }
    let mut held = take(&stores[0], &claim(1000)?)?;
    clock.advance(HOUR);

    for step in 0..1500 {
        let (store, jobs) = (&stores[random.usize(..2)], random.usize(1..20));
        let ttl = LeaseTtl::new(seconds(&mut random))?;
        let claim = Claim::new(jobs, ttl)?.with_kind(Kind::new(NAME, 1)?, jobs);
        let old = held[random.usize(..held.len())].lease();
        let claim_twice = |tx: &mut dyn Store| {
            tx.settle(&[old.settle(Verdict::Done)])?;
            tx.claim(&claim)?;
            tx.claim(&claim)?;
            Err::<(), _>(anyhow!("undone"))
        };
        match random.u8(..10) {
            0 => drop(store.write(|tx| claim_twice(tx))),
            1 => store.write(|tx| {
                tx.savepoint(|tx| claim_twice(tx)).ok();
                anyhow::Ok(())
            })?,
            2 => drop(conn.immediate_transaction(|conn| claim_twice(&mut store.on(conn)))),
            3 => drop(store.write(|tx| tx.extend(&[old], ttl))?),
            4 => drop(store.write(|tx| tx.settle(&[old.settle(Verdict::Release)]))?),
            5 => clock.advance(seconds(&mut random)),
            6 if step % 5 == 0 => {
                clock.set(clock.now().checked_sub(seconds(&mut random)).unwrap());
                // A handle learns of the step from a claim of its own.
                for store in &stores {
                    held.extend(take(store, &claim)?);
                }
            }
            7 => store.write(|tx| {
                tx.connection().batch_execute("SAVEPOINT own")?;
                claim_twice(tx).ok();
                anyhow::Ok(tx.connection().batch_execute("ROLLBACK TO own")?)
            })?,
            _ => {}
        }
        let expected = expected(store, clock.now(), jobs)?;
        let taken = match random.u8(..4) {
            0 => store.on(&mut conn).claim(&claim)?,
            _ => take(store, &claim)?,
        };
        let payloads = taken
            .iter()
            .map(|it| String::from_utf8_lossy(&it.job.payload));
        assert_eq!(Vec::from_iter(payloads), expected, "step {step}");
        held.extend(taken);
    }
    Ok(())
}

#[test]
fn a_remembered_lease_is_live_again_once_the_clock_steps_back() -> Result<()> {
    let metered = lapsed(1000)?;
    let Metered { store, clock, .. } = &metered;
    let (first, now) = (take(store, &claim(1)?)?, clock.now());
    clock.set(now.checked_sub(HOUR / 2).unwrap());
    assert_eq!(ids(&take(store, &claim(1)?)?), []);
    clock.set(now);
    let rest = ids(&take(store, &claim(1000)?)?);
    assert!(rest.len() == 999 && rest.is_sorted() && first[0].job.id < rest[0]);
    Ok(())
}
