//! Workers and producers while the server crashes and workers are killed. It restarts the server, so it runs by itself.
//!
//! `OUTBOX_TEST_FULL=1` gives the full size.

#[allow(dead_code, reason = "shared with the other tests")]
#[path = "../support/mod.rs"]
mod support;
mod worker;

use std::collections::HashSet;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use diesel::RunQueryDsl;
use diesel::connection::SimpleConnection;
use diesel::sql_types::BigInt;
use storage_core::prelude::*;
use storage_core::{AttemptVerdict, HistoryFilter, Paging, PolicyChange, Timestamp};
use storage_postgres::{PostgresStore, classify};

use support::{Schema, eventually};
use worker::WorkerProcess;

const TEST: &str = "crashes_end_no_worker_and_lose_no_committed_job";

struct Size {
    workers: usize,
    producers: usize,
    restarts: usize,
    /// How often some sessions are terminated, and a worker is killed, before each restart.
    terminations: usize,
    /// How many jobs must be delivered between two faults.
    progress: i64,
}

impl Size {
    fn chosen() -> Self {
        let full = std::env::var("OUTBOX_TEST_FULL").is_ok_and(|value| value == "1");
        let pick = |small, large| if full { large } else { small };
        Self {
            workers: pick(3, 8),
            producers: pick(2, 4),
            restarts: pick(1, 3),
            terminations: pick(3, 10),
            progress: pick(30, 200) as i64,
        }
    }
}

#[derive(Default)]
struct Orders {
    next: AtomicI64,
    stop: AtomicBool,
}

/// Puts numbered jobs until it is stopped, and returns those that the store said were committed.
/// Even ones come with a row in `orders`, and their handler writes in its job's transaction.
fn produce(store: &PostgresStore, orders: &Orders) -> Result<Vec<i64>> {
    let mut committed = Vec::new();
    while !orders.stop.load(SeqCst) {
        let id = orders.next.fetch_add(1, SeqCst);
        let job = |name| match id % 3 {
            0 => NewJob::new(name, id.to_string()).ordering_key((id % 100).to_string()),
            _ => NewJob::new(name, id.to_string()),
        };
        let result = match id % 2 {
            0 => store.write(|tx| {
                let order = format!("INSERT INTO orders VALUES ({id})");
                tx.connection().batch_execute(&order).map_err(classify)?;
                tx.put(job(worker::EXACTLY_ONCE))
            }),
            _ => store.put(job(worker::AT_LEAST_ONCE)),
        };
        match result {
            Ok(_) => committed.push(id),
            Err(error) => ensure!(error.is_retryable(), "a producer met {error:?}"),
        }
        // Unpaced, the producers would outrun the workers.
        thread::sleep(Duration::from_millis(10));
    }
    Ok(committed)
}

fn inflict_faults(schema: &Schema, size: &Size, workers: &mut [WorkerProcess]) -> Result<i64> {
    let pg_ctl = std::env::var("OUTBOX_TEST_POSTGRES_CTL").context(
        "this test restarts the server, so it needs one that scripts/with-postgres started",
    )?;
    let await_progress = |workers: &mut [WorkerProcess]| {
        let deliveries = || schema.number("SELECT count(*) FROM deliveries");
        let goal = deliveries()? + size.progress;
        eventually("more jobs are delivered", || {
            workers
                .iter_mut()
                .try_for_each(WorkerProcess::check_alive)?;
            Ok(deliveries()? >= goal)
        })
    };
    let (mut random, mut terminated) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..size.restarts {
        for _ in 0..size.terminations {
            await_progress(workers)?;
            let seed = random.u32(..);
            terminated += schema.terminate(&format!("hashint8extended(pid, {seed}) % 3 = 0"))?;
            await_progress(workers)?;
            workers[random.usize(..size.workers)].replace(&schema.url)?;
        }
        await_progress(workers)?;
        let restart = Command::new(&pg_ctl)
            .args(["restart", "-m", "immediate"])
            .status()?;
        ensure!(restart.success(), "the server did not restart");
    }
    await_progress(workers)?;
    Ok(terminated)
}

fn ids(schema: &Schema, table: &str) -> Result<Vec<i64>> {
    let sql = format!("SELECT id FROM {table} ORDER BY id");
    Ok(diesel::dsl::sql::<BigInt>(&sql).load(&mut schema.connect()?)?)
}

/// The results in the history, sorted. Each record must have one attempt that succeeded.
fn recorded_results(store: &PostgresStore) -> Result<Vec<i64>> {
    let (mut results, mut paging) = (Vec::new(), Some(Paging::limit(1000)));
    while let Some(this_page) = paging {
        let page = store.history(HistoryFilter::all(), this_page)?;
        paging = page.next.map(|next| this_page.after(next));
        for record in page.rows {
            let attempts = record.attempt_log.attempts.iter();
            let successes = attempts.filter(|it| it.verdict == AttemptVerdict::Done);
            assert_eq!(successes.count(), 1, "{record:?}");
            results.push(str::from_utf8(&record.result.context("no result")?)?.parse()?);
        }
    }
    let tallies = store.history_by_minute(None, Timestamp::MIN..Timestamp::MAX)?;
    assert_eq!(
        tallies.iter().map(|it| it.done).sum::<u64>(),
        results.len() as u64
    );
    results.sort();
    Ok(results)
}

#[test]
#[ignore = "needs a server"]
fn crashes_end_no_worker_and_lose_no_committed_job() -> Result<()> {
    if let Some(url) = worker::assigned_url() {
        return worker::run(&url);
    }
    let (size, schema, orders) = (Size::chosen(), Schema::new()?, Orders::default());
    schema.execute("CREATE TABLE orders (id bigint); CREATE TABLE deliveries (id bigint)")?;
    let store = schema.builder().migrate()?;
    store.set_policy(PolicyChange::new("*").history(Duration::from_secs(86_400)))?;
    let workers = (0..size.workers).map(|_| WorkerProcess::start(&schema.url));
    let mut workers = workers.collect::<Result<Vec<_>>>()?;

    let (terminated, committed) = thread::scope(|scope| {
        let producer = |_| scope.spawn(|| produce(&store, &orders));
        let producers: Vec<_> = (0..size.producers).map(producer).collect();
        let terminated = inflict_faults(&schema, &size, &mut workers);
        orders.stop.store(true, SeqCst);
        let committed = producers.into_iter().map(|thread| thread.join().unwrap());
        anyhow::Ok((terminated?, committed.collect::<Result<Vec<_>>>()?.concat()))
    })?;
    eventually("the queue is empty", || {
        Ok(store.stats()?.counts.total() == 0)
    })?;
    workers.into_iter().try_for_each(WorkerProcess::drain)?;

    let deliveries = ids(&schema, "deliveries")?;
    let delivered: HashSet<_> = deliveries.iter().collect();
    let lost: Vec<_> = committed
        .iter()
        .filter(|id| !delivered.contains(id))
        .collect();
    assert!(lost.is_empty(), "committed jobs were lost: {lost:?}");
    let even: Vec<_> = deliveries
        .iter()
        .copied()
        .filter(|id| id % 2 == 0)
        .collect();
    assert_eq!(
        even,
        ids(&schema, "orders")?,
        "each order has exactly one delivery"
    );
    assert_eq!(store.stats()?.counts.dead, 0);
    assert!(terminated > 0);
    let mut once_each = deliveries.clone();
    once_each.dedup();
    assert_eq!(
        recorded_results(&store)?,
        once_each,
        "each job has one record"
    );
    println!(
        "{} puts acknowledged, {} jobs delivered, {} repeats, {terminated} sessions terminated",
        committed.len(),
        delivered.len(),
        deliveries.len() - delivered.len()
    );
    Ok(())
}
