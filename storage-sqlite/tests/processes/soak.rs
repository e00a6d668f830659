//! Producers and workers that are killed at random, and a ledger that must add up afterwards.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use storage_core::prelude::*;
use storage_core::worker::{Backoff, Context, Failure, HandlerResult, Route, Until, Worker};
use storage_core::{
    AttemptVerdict, Delivery, Event, HistoryFilter, Job, JobOutcome, Paging, PolicyChange, Target,
    Timestamp,
};
use storage_sqlite::database::{Builder, Database};
use storage_sqlite::{SqliteStore, SqliteTx};

use crate::child::{Child, FILE};
use crate::fuse::{Kills, fused};
use crate::stage::Stage;
use crate::support::{HOUR, Sql, assert_intact, dead_letters, queued, size};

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

fn ship(child: &Child, part: &str, context: &Context) -> HandlerResult {
    let seed = part.replace('/', "").parse::<u64>()? * 100 + u64::from(context.attempt());
    child.note("started", part);
    match fastrand::Rng::with_seed(seed).u8(..100) {
        0..2 => Err(Failure::permanent("no such address")),
        2..10 => Err("the depot is closed".into()),
        _ => {
            child.note("delivered", part);
            context.set_result(part);
            Ok(())
        }
    }
}

fn worker(child: Child, database: Builder, until: Until) -> Result<()> {
    let (direct, fanned) = (child.clone(), child.clone());
    Worker::builder(SqliteStore::open(database)?)
        .handle("ship", move |part, context| {
            ship(&direct, str::from_utf8(&part)?, &context)
        })
        .handle(Route::deliveries("depot", "ship", 1), move |it, context| {
            ship(&fanned, &it.target.id, &context)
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

fn part_of(job: &Job) -> Result<String> {
    Ok(match Delivery::from_job(job) {
        Ok(delivery) => delivery.target.id,
        Err(_) => String::from_utf8(job.payload.clone())?,
    })
}

/// The outcome of each part, by the history. It checks each record against itself and the tallies.
fn recorded_ends(store: &SqliteStore) -> Result<HashMap<String, JobOutcome>> {
    let (mut ends, mut paging) = (HashMap::new(), Some(Paging::limit(1000)));
    let mut lapses = 0;
    while let Some(this_page) = paging {
        let page = store.history(HistoryFilter::all(), this_page)?;
        paging = page.next.map(|next| this_page.after(next));
        for record in &page.rows {
            let (part, outcome) = (
                part_of(&record.job)?,
                record.outcome().ok_or(anyhow!("no end"))?,
            );
            let attempts = &record.attempt_log.attempts;
            let count = |verdict| attempts.iter().filter(|it| it.verdict == verdict).count();
            let is_done = outcome == JobOutcome::Done;
            assert_eq!(
                count(AttemptVerdict::Done),
                usize::from(is_done),
                "{record:?}"
            );
            assert_eq!(record.result.as_deref(), is_done.then_some(part.as_bytes()));
            assert_eq!(ends.insert(part, outcome), None, "a second {record:?}");
            lapses += count(AttemptVerdict::Lapse);
        }
    }
    let records = ends.len() as u64;
    let tallies = store.history_by_minute(None, Timestamp::MIN..Timestamp::MAX)?;
    assert_eq!(
        tallies.iter().map(|it| it.done + it.dead).sum::<u64>(),
        records
    );
    println!("{records} records, with {lapses} lapses");
    Ok(ends)
}

#[test]
fn every_committed_job_is_delivered_or_dead_and_no_other_runs() -> Result<()> {
    soak(None)
}

#[test]
fn with_a_history_every_job_has_one_record_of_its_true_end() -> Result<()> {
    soak(Some(HOUR * 24))
}

fn soak(history: Option<Duration>) -> Result<()> {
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
    if history.is_some() {
        let policy = PolicyChange::new("*")
            .history(history)
            .history_payload(true);
        stage.store()?.set_policy(policy)?;
    }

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
    let dead_parts = letters.iter().map(|letter| part_of(&letter.job));
    let dead_parts = dead_parts.collect::<Result<HashSet<_>>>()?;
    ended.extend(dead_parts.iter().cloned());
    let (jobs, dead) = (owed.len(), letters.len());
    println!("{deaths:?} killed; {jobs} jobs, {dead} dead, {repeats} repeated deliveries");
    assert_eq!(started.iter().find(|it| !owed.contains(*it)), None);
    assert_eq!(owed.symmetric_difference(&ended).next(), None);
    assert!(dead < jobs / 5, "{dead} of {jobs} jobs are dead");
    assert_eq!(queued(&store)?, 0);
    if history.is_some() {
        let ends = recorded_ends(&store)?;
        assert_eq!(ends.len(), jobs);
        for part in &owed {
            let end = if dead_parts.contains(part) {
                JobOutcome::Dead
            } else {
                JobOutcome::Done
            };
            assert_eq!(ends.get(part), Some(&end), "{part}");
        }
    }
    assert_intact(&store)
}
