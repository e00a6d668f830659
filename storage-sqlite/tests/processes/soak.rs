//! Producers and workers that are killed at random, and a ledger that must add up afterwards.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use anyhow::{Result, bail};
use storage_core::prelude::*;
use storage_core::worker::{Backoff, Failure, HandlerResult, Route, Until, Worker};
use storage_core::{Delivery, Event, Target};
use storage_sqlite::database::{Builder, Database};
use storage_sqlite::{SqliteStore, SqliteTx};

use crate::child::{Child, FILE};
use crate::fuse::{Kills, fused};
use crate::stage::Stage;
use crate::support::{Sql, assert_intact, dead_letters, queued, size};

/// Each order has this many jobs, named `order/part`.
const PARTS: usize = 3;

fn parts(order: i64) -> impl Iterator<Item = String> {
    (0..PARTS).map(move |part| format!("{order}/{part}"))
}

/// Saves an order with its jobs, in one of the ways to put them.
fn place(tx: &mut SqliteTx, order: i64) -> Result<()> {
    tx.connection()
        .run(&format!("INSERT INTO orders VALUES ({order})"))?;
    let job = |part: &String| NewJob::new("ship", part.clone());
    let parts: Vec<_> = parts(order).collect();
    match order % 4 {
        0 => drop(tx.put_all(parts.iter().map(job))?),
        1 => drop(tx.put_all(parts.iter().map(|part| job(part).unique_key(part)))?),
        2 => {
            for part in &parts {
                tx.put(job(part).ordering_key((order % 101).to_string()))?;
            }
        }
        _ => {
            let targets = parts.iter().map(|part| Target::new("depot", part));
            tx.publish(Event::new(order.to_string(), "ship", "").targets(targets))?;
        }
    }
    Ok(())
}

fn producer(child: Child) -> Result<()> {
    let store = SqliteStore::open(fused(&child, 30))?;
    for order in child.id as i64 * 1000.. {
        let mut gave_up = false;
        let placed = store.write(|tx| {
            place(tx, order)?;
            gave_up = order % 7 == 0;
            if gave_up {
                child.note("abandoned", order);
                bail!("the customer left");
            }
            Ok(())
        });
        if !gave_up {
            placed?;
            child.note("committed", order);
        }
    }
    Ok(())
}

fn ship(child: &Child, part: &str, attempt: u32) -> HandlerResult {
    let seed = part.replace('/', "").parse::<u64>()? * 100 + u64::from(attempt);
    child.note("started", part);
    match fastrand::Rng::with_seed(seed).u8(..100) {
        0..2 => Err(Failure::permanent("no such address")),
        2..10 => Err("the depot is closed".into()),
        _ => {
            child.note("delivered", part);
            Ok(())
        }
    }
}

fn worker(child: Child, database: Builder, until: Until) -> Result<()> {
    let (direct, fanned) = (child.clone(), child.clone());
    Worker::builder(SqliteStore::open(database)?)
        .handle("ship", move |part, context| {
            ship(&direct, str::from_utf8(&part)?, context.attempt())
        })
        .handle(Route::deliveries("depot", "ship", 1), move |it, context| {
            ship(&fanned, &it.target.id, context.attempt())
        })
        .dispatch_fanout()
        .concurrency(4)
        .batch(8)
        .lease(Duration::from_millis(250))
        .backoff(Backoff::new(
            Duration::from_millis(2),
            Duration::from_millis(8),
        ))
        .observer(child)
        .until(until)
        .build()?
        .run()?;
    Ok(())
}

#[test]
fn every_committed_job_is_delivered_or_dead_and_no_other_runs() -> Result<()> {
    let mut stage = Stage::new(&[
        ("producer", producer),
        ("worker", |it| {
            worker(it.clone(), fused(&it, 60), Until::Drained)
        }),
        ("last", |it| {
            worker(it, Database::builder(FILE), Until::Empty)
        }),
    ])?;
    let schema = "CREATE TABLE orders (id INTEGER PRIMARY KEY)";
    // No handle stays open here, so that each kill of all leaves the log to be recovered.
    stage.store()?.database().migrate(&[(1, schema)])?;

    let mut kills = Kills::within(Duration::from_millis(3));
    let mut deaths = HashMap::<_, usize>::new();
    for _ in 0..size(2, 50) {
        let mut roles = HashMap::new();
        for role in ["producer", "producer", "worker", "worker"] {
            roles.insert(stage.start(role)?, role);
        }
        let enough = deaths.values().sum::<usize>() + size(10, 20);
        while deaths.values().sum::<usize>() < enough || deaths.len() < 2 {
            let role = roles[&kills.kill_next(&mut stage)?];
            roles.insert(stage.start(role)?, role);
            *deaths.entry(role).or_default() += 1;
        }
        stage.kill_all()?;
    }
    kills.assert_landed_in_transactions();
    stage.run("last")?;

    let store = stage.store()?;
    let orders = store.read(|tx| tx.connection().integers("SELECT id FROM orders"))?;
    let saved: HashSet<_> = orders.iter().map(i64::to_string).collect();
    let (committed, abandoned) = (stage.details("committed")?, stage.details("abandoned")?);
    assert!(!committed.is_empty() && !abandoned.is_empty());
    assert_eq!(committed.iter().find(|it| !saved.contains(*it)), None);
    assert_eq!(abandoned.iter().find(|it| saved.contains(*it)), None);

    let owed: HashSet<_> = orders.into_iter().flat_map(parts).collect();
    let (started, delivered) = (stage.details("started")?, stage.details("delivered")?);
    let mut ended: HashSet<_> = delivered.iter().cloned().collect();
    let (repeats, letters) = (delivered.len() - ended.len(), dead_letters(&store)?);
    for job in letters.iter().map(|letter| &letter.job) {
        ended.insert(match Delivery::from_job(job) {
            Ok(delivery) => delivery.target.id,
            Err(_) => String::from_utf8(job.payload.clone())?,
        });
    }
    let (jobs, dead) = (owed.len(), letters.len());
    println!("{deaths:?} killed; {jobs} jobs, {dead} dead, {repeats} repeated deliveries");
    assert_eq!(started.iter().find(|it| !owed.contains(*it)), None);
    assert_eq!(owed.symmetric_difference(&ended).next(), None);
    assert!(dead < jobs / 5, "{dead} of {jobs} jobs are dead");
    assert_eq!(queued(&store)?, 0);
    assert_intact(&store)
}
