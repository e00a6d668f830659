//! A database that is full, locked or closed.

use std::sync::Mutex;
use std::sync::mpsc::channel;
use std::time::Duration;

use anyhow::Result;
use diesel::SqliteConnection;
use storage_core::prelude::*;
use storage_core::worker::{Failure, Worker};
use storage_core::{ErrorKind, Event, Target};
use storage_sqlite::SqliteStore;

use crate::site::{NAME, Running, Site, failure, job, payloads};
use crate::support::{PATIENCE, Sql, assert_intact, dead_letters, queued, wait_until};

/// Leaves room for `spare` more pages. The cap belongs to the connection.
fn cap(conn: &mut SqliteConnection, spare: i64) -> Result<()> {
    let pages = conn.integers("PRAGMA page_count")?[0];
    conn.run(&format!("PRAGMA max_page_count = {}", pages + spare))
}

fn bulky(jobs: usize) -> impl Iterator<Item = NewJob> {
    (0..jobs).map(|n| job("x".repeat(3000)).unique_key(n.to_string()))
}

#[test]
fn a_put_past_the_page_cap_says_full_and_keeps_nothing() -> Result<()> {
    let (_site, store) = Site::shop()?;
    store.put(job("first"))?;
    store.database().write(|conn| cap(conn, 20))?;

    let full = Some(ErrorKind::Full);
    assert_eq!(failure(store.put_all(bulky(100))), full);
    assert_eq!(failure(store.put_all(bulky(1000))), full);
    let targets = (0..5000).map(|n| Target::new("hook", n.to_string()).snapshot([0; 50]));
    let event = Event::new("1", "paid", "").targets(targets);
    assert_eq!(failure(store.publish(event.clone())), full);
    assert_eq!(payloads(&store)?, ["first"]);

    store.database().write(|conn| cap(conn, 1_000_000))?;
    assert!(store.put_all(bulky(100))?.iter().all(|it| it.created));
    assert!(store.publish(event)?.created);
    assert_intact(&store)
}

#[test]
fn a_caller_that_swallows_full_commits_no_part() -> Result<()> {
    let (site, store) = Site::shop()?;
    store.database().write(|conn| cap(conn, 20))?;
    let swallowed = store.write(|tx| {
        tx.connection()
            .run("INSERT INTO orders VALUES (1)")
            .unwrap();
        tx.put(job("before"))?;
        assert!(tx.savepoint(|tx| tx.put_all(bulky(100))).is_err());
        tx.put(job("after")).ok();
        Ok(())
    });
    assert_eq!(failure(swallowed), Some(ErrorKind::Full));
    assert_eq!((site.orders()?, payloads(&store)?), (vec![], vec![]));
    Ok(())
}

#[test]
fn a_borrowed_connection_that_swallows_full_commits_no_job_without_its_row() -> Result<()> {
    let (site, store) = Site::shop()?;
    let mut conn = site.connect()?;
    cap(&mut conn, 20)?;
    let committed = conn.immediate_transaction(|conn| {
        conn.run("INSERT INTO orders VALUES (1)")?;
        let too_much = store.on(conn).put_all(bulky(100));
        assert_eq!(failure(too_much), Some(ErrorKind::Full));
        anyhow::Ok(store.on(conn).put(job("after"))?)
    });
    // SQLite chooses whether a full database undoes the statement or the transaction.
    let kept = usize::from(committed.is_ok());
    assert_eq!((site.orders()?.len(), queued(&store)?), (kept, kept));
    Ok(())
}

#[test]
fn an_outcome_that_does_not_fit_is_saved_once_there_is_room() -> Result<()> {
    let (_site, store) = Site::shop()?;
    store.put(job(1))?;
    store.database().write(|conn| cap(conn, 0))?;
    let (ran, runs) = channel();
    let worker = Running::start(Worker::builder(store.clone()).handle(NAME, move |_, _| {
        ran.send(())?;
        Err(Failure::permanent("long ".repeat(3000)))
    }))?;
    for _ in 0..3 {
        let error = worker.errors.recv_timeout(PATIENCE)?;
        assert_eq!(error.kind(), ErrorKind::Full);
    }

    store.database().write(|conn| cap(conn, 1000))?;
    wait_until("it is saved", || Ok(dead_letters(&store)?.len() == 1))?;
    assert_eq!((worker.drain()?.dead, runs.try_iter().count()), (1, 1));
    Ok(())
}

#[test]
fn an_outcome_is_saved_after_the_lock_was_held_past_the_deadline() -> Result<()> {
    let (site, store) = Site::shop()?;
    let impatient = SqliteStore::open(site.database().deadline(Duration::from_millis(50)))?;
    store.put(job("first"))?;
    let ((ran, runs), (go_on, cue)) = (channel(), channel::<()>());
    let cue = Mutex::new(cue);
    let worker = Running::start(Worker::builder(impatient).handle(NAME, move |_, context| {
        ran.send(context.id())?;
        cue.lock().unwrap().recv().ok();
        Ok(())
    }))?;

    runs.recv_timeout(PATIENCE)?;
    let mut holder = site.connect()?;
    holder.run("BEGIN IMMEDIATE")?;
    drop(go_on);
    for _ in 0..3 {
        let error = worker.errors.recv_timeout(PATIENCE)?;
        assert_eq!(error.kind(), ErrorKind::TimedOut);
    }
    assert_eq!(store.stats()?.counts.processing, 1);
    holder.run("COMMIT")?;

    let second = store.put(job("second"))?.id;
    wait_until("both are done", || Ok(queued(&store)? == 0))?;
    assert_eq!(worker.drain()?.done, 2);
    assert_eq!(Vec::from_iter(runs.try_iter()), [second]);
    Ok(())
}

#[test]
fn closing_the_database_ends_its_worker_and_its_puts() -> Result<()> {
    let (_site, store) = Site::shop()?;
    let worker = Running::start(Worker::builder(store.clone()).handle(NAME, |_, _| Ok(())))?;
    store.database().close();
    assert_eq!(failure(store.put(job(1))), Some(ErrorKind::Misuse));
    assert_eq!(failure(worker.join()?), Some(ErrorKind::Misuse));
    Ok(())
}
