//! Ordering keys under many producers and workers.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use anyhow::{Context, Result};
use storage_core::Priority;
use storage_core::prelude::*;
use storage_core::worker::{Backoff, Worker};
use storage_sqlite::SqliteStore;

use crate::child::{Child, FILE};
use crate::stage::Stage;
use crate::support::{Sql, dead_letters, queued, size, wait_until};

const PRODUCERS: usize = 4;
const WORKERS: usize = 4;
const KEYS: usize = 50;
const KINDS: [&str; 2] = ["debit", "credit"];

fn jobs() -> usize {
    size(2_000, 20_000)
}

/// Every producer puts to every key. A table, in the same transaction, numbers each key's jobs.
fn producer(child: Child) -> Result<()> {
    let store = SqliteStore::open(FILE)?;
    let mut random = fastrand::Rng::with_seed(child.id as u64);
    for _ in 0..jobs() / PRODUCERS {
        let (key, kind) = (random.usize(..KEYS), KINDS[random.usize(..2)]);
        let count = format!(
            "INSERT INTO counts VALUES ({key}, 0) ON CONFLICT DO UPDATE SET n = n + 1 RETURNING n"
        );
        store.write(|tx| {
            let number = tx.connection().integers(&count)?[0];
            let job = NewJob::new(kind, format!("{key} {number}")).ordering_key(key.to_string());
            anyhow::Ok(tx.put(job.priority(Priority::ALL[random.usize(..3)]))?)
        })?;
    }
    Ok(())
}

fn worker(child: Child) -> Result<()> {
    let mut worker = Worker::builder(SqliteStore::open(FILE)?)
        .concurrency(3)
        .batch(child.id)
        .backoff(Backoff::new(
            Duration::from_millis(2),
            Duration::from_millis(8),
        ))
        .observer(child.clone());
    for kind in KINDS {
        let child = child.clone();
        worker = worker.handle(kind, move |payload, context| {
            let job = str::from_utf8(&payload)?;
            child.note("start", job);
            std::thread::sleep(Duration::from_millis(1));
            let seed = job.replace(' ', "000").parse::<u64>()? * 100 + u64::from(context.attempt());
            if fastrand::Rng::with_seed(seed).u8(..10) == 0 {
                child.note("error", job);
                return Err("one attempt in ten fails".into());
            }
            child.note("done", job);
            Ok(())
        });
    }
    child.note("ready", "");
    worker.build()?.run()?;
    Ok(())
}

#[test]
fn each_key_runs_in_order_and_alone_while_keys_run_side_by_side() -> Result<()> {
    let mut stage = Stage::new(&[("producer", producer), ("worker", worker)])?;
    let store = stage.store()?;
    let schema = "CREATE TABLE counts (key INTEGER PRIMARY KEY, n INTEGER)";
    store.database().migrate(&[(1, schema)])?;
    for _ in 0..WORKERS {
        stage.start("worker")?;
        stage.expect("ready")?;
    }
    let producers = [(); PRODUCERS].map(|()| stage.start("producer"));
    for producer in producers {
        assert!(stage.wait(producer?)?.success());
    }
    for _ in 0..jobs() {
        stage.expect("done")?;
    }
    wait_until("the queue is empty", || Ok(queued(&store)? == 0))?;
    stage.kill_all()?;

    let (mut next, mut running) = ([0; KEYS], HashMap::new());
    let (mut failures, mut most_keys, mut most_workers) = (0, 0, 0);
    for note in stage.notes()?.iter().filter(|note| note.word != "ready") {
        let (key, number) = note.detail.split_once(' ').context("a key and a number")?;
        let (key, number): (usize, usize) = (key.parse()?, number.parse()?);
        assert_eq!(number, next[key], "out of order: {note:?}");
        match &*note.word {
            "start" => assert_eq!(running.insert(key, note.from), None, "overlap: {note:?}"),
            _ => assert_eq!(running.remove(&key), Some(note.from), "{note:?}"),
        }
        next[key] += usize::from(note.word == "done");
        failures += usize::from(note.word == "error");
        most_keys = most_keys.max(running.len());
        most_workers = most_workers.max(HashSet::<_>::from_iter(running.values()).len());
    }
    println!("{failures} failed attempts; at once: {most_keys} keys in {most_workers} processes");
    assert_eq!(next.iter().sum::<usize>(), jobs());
    assert!((jobs() / 15..jobs() / 6).contains(&failures), "{failures}");
    assert!(most_workers > 1, "no two processes ever ran side by side");
    assert_eq!(dead_letters(&store)?, []);
    Ok(())
}
