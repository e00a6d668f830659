//! The store under a rollback journal, in memory, and with unusual pools.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use storage_core::backend::CheckedJob;
use storage_core::prelude::*;
use storage_core::worker::{Failure, Worker};
use storage_core::{ErrorText, Kind, Verdict, Wake};
use storage_sqlite::SqliteStore;
use storage_sqlite::database::{Database, JournalMode, Location};

use crate::site::{NAME, Running, Site, claim, job, payloads};
use crate::support::{HOUR, Sql, assert_intact, dead_letters, queued, wait_until};

/// Two workers, two producers and a reader, each on a handle from `open`.
fn carries_a_crowd(open: impl Fn() -> Result<SqliteStore> + Sync) -> Result<()> {
    let start = || {
        let worker = Worker::builder(open()?).handle(NAME, |_, _| Ok(()));
        Running::start(worker.concurrency(2).batch(5).poll(HOUR))
    };
    let (workers, reader) = ([start()?, start()?], open()?);
    let produce = || {
        let store = open()?;
        anyhow::Ok((0..20).try_for_each(|n| store.put(job(n)).map(drop))?)
    };
    thread::scope(|scope| {
        let other = scope.spawn(produce);
        produce().and(other.join().expect("a producer"))
    })?;
    wait_until("the queue is empty", || Ok(queued(&reader)? == 0))?;

    let [first, second] = workers.map(Running::drain_untroubled);
    assert_eq!(first?.done + second?.done, 40);
    assert_intact(&reader)
}

#[test]
fn a_rollback_journal_carries_a_crowd_and_stays() -> Result<()> {
    let site = Site::new()?;
    let database = || site.database().journal_mode(JournalMode::Unchanged);
    carries_a_crowd(|| Ok(SqliteStore::builder(database()).migrate()?))?;
    assert_eq!(site.connect()?.texts("PRAGMA journal_mode")?, ["delete"]);
    Ok(())
}

#[test]
fn memory_carries_a_crowd() -> Result<()> {
    let store = SqliteStore::builder(Location::memory()).migrate()?;
    carries_a_crowd(|| Ok(store.clone()))
}

#[test]
fn a_pool_of_one_carries_a_crowd() -> Result<()> {
    let site = Site::new()?;
    let store = SqliteStore::builder(site.database().pool_size(1)).migrate()?;
    carries_a_crowd(|| Ok(store.clone()))
}

#[test]
fn a_connection_per_transaction_carries_a_crowd() -> Result<()> {
    let site = Site::new()?;
    carries_a_crowd(|| Ok(SqliteStore::builder(site.database().max_idle(0)).migrate()?))
}

#[test]
fn an_applications_database_in_any_encoding_keeps_every_text() -> Result<()> {
    for encoding in ["UTF-8", "UTF-16le", "UTF-16be"] {
        let site = Site::new()?;
        let setup = format!("PRAGMA encoding = '{encoding}'; CREATE TABLE orders (id)");
        site.connect()?.run(&setup)?;
        let store = site.store()?;
        let job = job("é")
            .ordering_key("clé")
            .group("soci\u{fffd}té")
            .unique_key("ü");
        let id = store.put(job.clone())?.id;
        assert!(store.pause("ünused")?);

        let stats = store.stats()?;
        assert!(stats.kinds.contains_key(&Kind::new(NAME, 1)?), "{stats:?}");
        assert_eq!(stats.paused[0].as_str(), "ünused");
        let worker = Worker::builder(store.clone());
        let worker = worker.handle(NAME, |_, _| Err(Failure::permanent("refusé")));
        assert_eq!(worker.build()?.run_due()?.dead, 1);
        let letter = dead_letters(&store)?.remove(0);
        let mut expected = CheckedJob::new(job)?.to_job(id, letter.job.created_at);
        expected.attempts = 1;
        assert_eq!((letter.job, letter.reason.as_str()), (expected, "refusé"));
    }
    Ok(())
}

fn put_and_panic(store: &SqliteStore) {
    let panicked = catch_unwind(AssertUnwindSafe(|| {
        store.write(|tx| -> Result<()> {
            tx.put(job("lost"))?;
            panic!("in the middle of a transaction");
        })
    }));
    assert!(panicked.is_err());
}

#[test]
fn a_panic_in_a_pool_of_one_keeps_no_job_and_frees_the_lock() -> Result<()> {
    let site = Site::new()?;
    let store = SqliteStore::builder(site.database().pool_size(1)).migrate()?;
    put_and_panic(&store);

    let mut other = site.connect()?;
    other.run("PRAGMA busy_timeout = 0; BEGIN IMMEDIATE; COMMIT")?;
    store.put(job("second"))?;
    assert_eq!(payloads(&store)?, ["second"]);
    Ok(())
}

#[test]
fn memory_is_one_database_that_outlasts_threads_and_panics() -> Result<()> {
    // Every transaction discards its connection, as one whose rollback fails does.
    let database = Database::builder(Location::memory()).max_idle(0);
    let store = SqliteStore::builder(database).migrate()?;
    let store = &store;
    thread::scope(|scope| {
        for name in ["a", "b"] {
            scope.spawn(move || {
                store.put(job(name)).unwrap();
                put_and_panic(store);
            });
        }
    });
    store.put(job("c"))?;
    assert_eq!(payloads(store)?, ["a", "b", "c"]);

    let another = SqliteStore::builder(Location::memory()).migrate()?;
    assert_eq!(queued(&another)?, 0);
    Ok(())
}

#[test]
fn a_borrowed_put_wakes_a_worker_in_memory() -> Result<()> {
    let store = SqliteStore::builder(Location::memory()).migrate()?;
    let watch = store.watch();
    let mark = watch.mark();
    store.database().write(|conn| store.on(conn).put(job(1)))?;
    assert_ne!(watch.mark(), mark);
    Ok(())
}

/// With no file to watch, each step has to ring the bell itself.
#[test]
fn in_memory_a_step_wakes_workers_if_it_frees_a_job_and_not_otherwise() -> Result<()> {
    let store = SqliteStore::builder(Location::memory()).migrate()?;
    let watch = store.watch();
    let wakes = |step: &dyn Fn() -> Result<()>| {
        let mark = watch.mark();
        step()?;
        anyhow::Ok(watch.wait(mark, Duration::ZERO) == Wake::Changed)
    };
    let settle = |verdict: Verdict| {
        wakes(&|| {
            store.write(|tx| {
                let held = tx.claim(&claim(1)?)?.remove(0);
                tx.settle(&[held.lease().settle(verdict.clone())])?;
                Ok(())
            })
        })
    };
    let (now, error) = (Duration::ZERO.into(), ErrorText::new("refused"));

    let line = ["a", "b", "c"].map(|it| job(it).ordering_key("key"));
    assert!(wakes(&|| Ok(store.put_all(line.clone()).map(drop)?))?);
    assert!(settle(Verdict::Release)?);
    assert!(settle(Verdict::Defer(now))?);
    assert!(settle(Verdict::Retry(now, error.clone()))?);
    assert!(settle(Verdict::Done)?);
    assert!(settle(Verdict::Dead(error))?);
    assert!(!settle(Verdict::Done)?, "nothing is behind the last job");

    let replay = || Ok(store.replay(dead_letters(&store)?[0].id).map(drop)?);
    assert!(wakes(&replay)?);
    let later = store.put(job("later").due(HOUR))?.id;
    assert!(wakes(&|| Ok(store.run_now(later).map(drop)?))?);
    assert!(!wakes(&|| Ok(store.pause(NAME).map(drop)?))?);
    assert!(wakes(&|| Ok(store.resume(NAME).map(drop)?))?);
    assert!(!wakes(&|| Ok(store
        .put_all(Vec::<NewJob>::new())
        .map(drop)?))?);
    Ok(())
}
