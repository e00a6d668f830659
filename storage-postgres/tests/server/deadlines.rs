//! What the time limits end, and what they leave alone. These also run through PgBouncer.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use diesel::connection::SimpleConnection;
use storage_core::prelude::*;
use storage_core::worker::{Until, Worker};
use storage_core::{Claim, ErrorKind, Fenced, Kind, LeaseTtl, ManualClock, OnWaiting, Owner};
use storage_postgres::{PostgresStore, classify};

use crate::steps::{
    LEASE, WAITS_FOR_LOCK, await_session, begun, claim, done, drain, failure, job, joined, labels,
    outbox, work,
};
use crate::support::proxy::{Fault, Proxy};
use crate::support::{Schema, builder_for, eventually, number};

const CALL_TIMEOUT: Duration = Duration::from_secs(1);
const SHORT_LEASE: Duration = Duration::from_secs(1);
/// Past every limit that follows from those two.
const LONG: Duration = Duration::from_millis(3500);

fn impatient(url: &str) -> Result<PostgresStore> {
    Ok(builder_for(url).call_timeout(CALL_TIMEOUT).open()?)
}

fn worker(lease: Duration) -> Result<Owner> {
    let lease = LeaseTtl::new(lease)?;
    Ok(Owner::Worker { lease })
}

/// Runs `wait` while `holder` has its transaction open, and commits that after a long time.
fn outlast<T: Send>(schema: &Schema, holder: &str, wait: impl FnOnce() -> T + Send) -> Result<T> {
    let mut holder = begun(schema, holder)?;
    thread::scope(|scope| {
        let waiter = scope.spawn(wait);
        await_session(schema, WAITS_FOR_LOCK)?;
        thread::sleep(LONG);
        holder.batch_execute("COMMIT")?;
        Ok(joined(waiter))
    })
}

#[test]
#[ignore = "needs a server"]
fn a_unique_put_waits_for_another_transaction_however_long() -> Result<()> {
    let (schema, store) = outbox()?;
    let impatient = impatient(&schema.url)?;
    let mut first = begun(&schema, "BEGIN")?;
    let held = store.on(&mut first).put(job("a").unique_key("k"))?;
    let receipt = thread::scope(|scope| {
        let second = scope.spawn(|| impatient.put(job("a").unique_key("k")));
        await_session(&schema, WAITS_FOR_LOCK)?;
        thread::sleep(LONG);
        first.batch_execute("COMMIT")?;
        anyhow::Ok(joined(second)?)
    })?;
    assert_eq!((receipt.id, receipt.created), (held.id, false));
    Ok(())
}

/// Only the first in line for a row waits for the transaction. The others wait for a tuple lock.
#[test]
#[ignore = "needs a server"]
fn coalescing_puts_wait_in_line_for_another_transaction_however_long() -> Result<()> {
    let (schema, store) = outbox()?;
    let impatient = impatient(&schema.url)?;
    let keyed = || job("a").coalesce("k", OnWaiting::Replace);
    let stored = store.put(keyed())?;
    let mut first = begun(&schema, "BEGIN")?;
    store.on(&mut first).put(keyed())?;
    let receipts = thread::scope(|scope| {
        let puts = [(); 2].map(|()| scope.spawn(|| impatient.put(keyed())));
        await_session(&schema, "wait_event = 'tuple'")?;
        thread::sleep(LONG);
        first.batch_execute("COMMIT")?;
        anyhow::Ok(puts.map(joined))
    })?;
    for receipt in receipts {
        assert_eq!(receipt?.id, stored.id);
    }
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn the_applications_write_may_pause_and_wait_for_locks() -> Result<()> {
    let (schema, _store) = outbox()?;
    let store = impatient(&schema.url)?;
    let write = || {
        store.write(|tx| {
            let isolate = "SET TRANSACTION ISOLATION LEVEL SERIALIZABLE";
            tx.connection().batch_execute(isolate).map_err(classify)?;
            tx.put(job("a"))?;
            thread::sleep(LONG);
            tx.put(job("b"))
        })
    };
    outlast(&schema, "BEGIN; LOCK TABLE outbox_jobs", write)??;
    assert_eq!(drain(&store)?, ["a", "b"]);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_migration_waits_for_another() -> Result<()> {
    let (schema, _store) = outbox()?;
    let migrate = || schema.builder().call_timeout(CALL_TIMEOUT).migrate();
    outlast(&schema, "BEGIN; LOCK TABLE outbox_migrations", migrate)??;
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_transactional_handler_may_take_longer_than_its_lease() -> Result<()> {
    let (schema, store) = outbox()?;
    store.put(job("a"))?;
    let worker = Worker::builder(impatient(&schema.url)?)
        .lease(SHORT_LEASE)
        .until(Until::Empty)
        .handle_in_transaction("work", |_, _, tx| {
            thread::sleep(LONG);
            Ok(tx.put(NewJob::new("effect", "")).map(drop)?)
        });
    let report = worker.build()?.run()?;
    assert_eq!((report.done, report.retried, report.lost), (1, 0, 0));
    assert_eq!(store.stats()?.counts.total(), 1);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn no_limit_outlives_its_transaction() -> Result<()> {
    let schema = Schema::new()?;
    let store = schema.builder().pool_size(1).migrate()?;
    let limits = "SELECT sum(setting::bigint) FROM pg_settings
                  WHERE name IN ('lock_timeout', 'idle_in_transaction_session_timeout')";
    let within = store.write_as(worker(LEASE)?, |tx| number(tx.connection(), limits))?;
    assert_eq!(within, 31_000);
    assert_eq!(store.write(|tx| number(tx.connection(), limits))?, 0);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_call_that_is_stuck_on_the_server_fails_and_is_ended_there() -> Result<()> {
    let (schema, _store) = outbox()?;
    let store = impatient(&schema.url)?;
    let mut holder = begun(&schema, "BEGIN; LOCK TABLE outbox_jobs")?;
    let error = store.put(job("a")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::CommitUnknown);
    assert!(error.to_string().contains("call timeout"), "{error}");
    let unique = store.put(job("b").unique_key("k"));
    assert_eq!(failure(unique), Some(ErrorKind::Unavailable));
    assert_eq!(failure(store.stats()), Some(ErrorKind::Unavailable));

    let waiting = format!(
        "SELECT count(*) FROM ({}) s",
        schema.sessions(WAITS_FOR_LOCK)
    );
    eventually("nobody waits", || Ok(schema.number(&waiting)? == 0))?;
    holder.batch_execute("COMMIT")?;
    assert_eq!(drain(&store)?, [""; 0]);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_write_that_swallows_a_silent_statement_cannot_commit() -> Result<()> {
    let (schema, direct) = outbox()?;
    let proxy = Proxy::start(&schema.url, |trail| {
        (trail[..] == ["BEGIN", "put_job", "put_job"]).then_some(Fault::SilenceAfter)
    })?;
    let store = impatient(&proxy.url)?;
    let result = store.write(|tx| {
        tx.put(job("a"))?;
        assert_eq!(failure(tx.put(job("b"))), Some(ErrorKind::Unavailable));
        storage_core::Result::<_>::Ok(())
    });
    assert_eq!(failure(result), Some(ErrorKind::Unavailable));
    store.put(job("later"))?;
    assert_eq!(drain(&direct)?, ["later"]);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_worker_that_falls_silent_halfway_through_a_statement_is_ended_by_another() -> Result<()> {
    let (schema, store) = outbox()?;
    store.put(job("a"))?;
    let proxy = Proxy::start(&schema.url, |trail| {
        (trail.last()? == "settle_leases").then_some(Fault::VanishHalfway)
    })?;
    let silent = impatient(&proxy.url)?.write_as(worker(LEASE)?, |tx| {
        let held = tx.claim(&work(1)?)?;
        tx.settle(&done(&held))
    });
    assert_eq!(failure(silent), Some(ErrorKind::Unavailable));
    eventually(
        "the job is free",
        || Ok(labels(&claim(&store, 1)?) == ["a"]),
    )
}

#[test]
#[ignore = "needs a server"]
fn a_locked_job_costs_a_worker_no_other_lease() -> Result<()> {
    let (schema, clock) = (
        Schema::new()?,
        ManualClock::new("2026-01-01T00:00:00Z".parse()?),
    );
    let store = schema.builder().clock(clock.clone()).migrate()?;
    store.put_all([job("locked"), job("free")])?;
    let held = claim(&store, 2)?;
    let (leases, ttl) = ([held[0].lease(), held[1].lease()], LeaseTtl::new(LEASE)?);
    let lock = format!(
        "BEGIN; DELETE FROM outbox_jobs WHERE id = '{}'",
        held[0].job.id
    );
    let _holder = begun(&schema, &lock)?;
    let owner = worker(SHORT_LEASE)?;
    let extend = || store.write_as(owner, |tx| tx.extend(&leases, ttl));

    clock.advance(LEASE / 3);
    assert_eq!(failure(extend()), Some(ErrorKind::TimedOut));
    clock.advance(LEASE / 3);
    assert_eq!(extend()?, [Fenced::LeaseLost, Fenced::Applied]);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn an_open_claim_that_has_placed_many_keys_holds_up_no_other_key() -> Result<()> {
    let (schema, store) = outbox()?;
    store.put_all((0..3000).map(|n| NewJob::new("other", "").ordering_key(n.to_string())))?;
    let mut silent = begun(&schema, "BEGIN")?;
    let other = Claim::new(1, LeaseTtl::new(LEASE)?)?.with_kind(Kind::new("other", 1)?, 1);
    assert_eq!(store.on(&mut silent).claim(&other)?.len(), 1);

    let keyed = |label| job(label).ordering_key("unrelated");
    store.put_all([keyed("a"), keyed("b")])?;
    store.put(keyed("c"))?;
    assert_eq!(drain(&store)?, ["a", "b", "c"]);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_running_worker_stops_at_a_schema_that_excludes_it() -> Result<()> {
    let (schema, store) = outbox()?;
    let (ran, runs) = mpsc::channel();
    let worker = Worker::builder(store.clone()).handle("work", move |_, _| Ok(ran.send(())?));
    let worker = worker.poll(Duration::from_millis(20)).build()?;
    let running = thread::spawn(|| worker.run());
    store.put(job("a"))?;
    runs.recv()?;

    schema.execute("INSERT INTO outbox_migrations VALUES (1000, 1000)")?;
    let failures = [
        failure(running.join().ok().context("it panicked")?),
        failure(store.put(job("b"))),
        failure(store.on(&mut schema.connect()?).put(job("c"))),
        failure(store.stats()),
    ];
    assert_eq!(failures, [Some(ErrorKind::SchemaTooNew); 4]);
    Ok(())
}
