//! The sizes of the file and its log under long use.

use anyhow::Result;
use storage_core::prelude::*;
use storage_core::worker::Worker;
use storage_sqlite::SqliteStore;

use crate::site::{NAME, Running, Site, finish_due};
use crate::support::{Sql, assert_intact, queued, size, wait_until};

/// What the log is cut back to.
const LOG_LIMIT: u64 = 20 << 20;

fn log_size(site: &Site) -> Result<u64> {
    Ok(site.beside("shop.db-wal").metadata()?.len())
}

/// Puts 100 jobs, some of them in each index.
fn put_hundred(store: &SqliteStore, round: usize, bytes: usize) -> Result<()> {
    let job = |n| match (NewJob::new(NAME, vec![0; bytes]), n % 10) {
        (job, 0) => job.ordering_key(format!("{round} {}", n % 20)),
        (job, 1) => job.group(round.to_string()),
        (job, _) => job,
    };
    Ok(store.put_all((0..100).map(job)).map(drop)?)
}

#[test]
fn jobs_that_pass_through_a_short_queue_leave_the_files_at_a_steady_size() -> Result<()> {
    let site = Site::new()?;
    let store = site.store()?;
    // Either way, several times the size of the log passes through it.
    let (rounds, bytes) = (size(100, 10_000), size(8_000, 200));
    let pages = || anyhow::Ok(store.read(|tx| tx.connection().integers("PRAGMA page_count"))?[0]);

    let (mut early, mut longest_log) = (0, 0);
    for round in 0..rounds {
        put_hundred(&store, round, bytes)?;
        assert_eq!(finish_due(&store)?, 100);
        longest_log = longest_log.max(log_size(&site)?);
        if round == rounds / 10 {
            early = pages()?;
        }
    }

    let late = pages()?;
    println!("{early} pages after a tenth, {late} at the end; log of at most {longest_log} bytes");
    assert!(late <= early + 2, "from {early} pages to {late}");
    assert!(longest_log <= LOG_LIMIT, "a log of {longest_log} bytes");
    assert_intact(&store)
}

#[test]
fn writers_go_on_behind_a_long_read_and_the_log_shrinks_after_it() -> Result<()> {
    let site = Site::new()?;
    let (store, reader) = (site.store()?, site.store()?);
    let (rounds, bytes) = (size(40, 500), size(8_000, 1_000));
    let worker = Worker::builder(site.store()?).handle(NAME, |_, _| Ok(()));
    let worker = Running::start(worker.batch(100))?;

    let grown = reader.read(|tx| {
        assert_eq!(tx.stats()?.counts.total(), 0);
        for round in 0..rounds {
            put_hundred(&store, round, bytes)?;
        }
        assert_eq!(tx.stats()?.counts.total(), 0);
        wait_until("all are done", || Ok(queued(&store)? == 0))?;
        log_size(&site)
    })?;
    assert_eq!(worker.drain_untroubled()?.done as usize, rounds * 100);

    // One commit to copy the log out, and one to start it over.
    for round in 0..2 {
        put_hundred(&store, round, 0)?;
    }
    let shrunk = log_size(&site)?;
    println!("a log of {grown} bytes behind the read, and {shrunk} after it");
    assert!(
        grown > LOG_LIMIT && shrunk <= LOG_LIMIT,
        "{grown}, {shrunk}"
    );
    assert_intact(&store)
}
