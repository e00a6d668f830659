//! A worker on a database that has no room.

use std::time::Duration;

use anyhow::{Context as _, Result};
use diesel::RunQueryDsl;
use storage_core::prelude::*;
use storage_core::worker::{Backoff, HandlerResult, Until, Worker};
use storage_core::{Error, ErrorKind};
use storage_sqlite::{SqliteStore, SqliteTx};

use crate::site::{NAME, Running, Site, job};
use crate::support::{HOUR, dead_letters, queued};

fn capped(site: &Site) -> Result<SqliteStore> {
    let database = site.database().pragma("max_page_count", 120).open()?;
    database.migrate(&[(1, "CREATE TABLE notes (text)")])?;
    Ok(SqliteStore::builder(database).migrate()?)
}

#[test]
fn an_error_that_does_not_fit_holds_up_no_other_job() -> Result<()> {
    let site = Site::new()?;
    let store = capped(&site)?;
    store.put(job("fails once"))?;
    for size in [100, 10, 1] {
        while store.put_all(vec![job("x"); size]).is_ok() {}
    }
    let jobs = queued(&store)? as u64;

    let worker = Worker::builder(store.clone()).handle(NAME, |payload, context| {
        if &payload[..] == b"fails once" && context.attempt() == 1 {
            return Err("x".repeat(2000).into());
        }
        Ok(())
    });
    let worker = worker.backoff(Backoff::new(Duration::ZERO, Duration::ZERO));
    let report = Running::start(worker.until(Until::Empty))?.join()??;
    assert_eq!((report.done, report.retried, report.dead), (jobs, 1, 0));
    Ok(())
}

#[test]
fn a_handlers_statement_that_meets_a_full_store_costs_no_attempt() -> Result<()> {
    fn bulky() -> NewJob {
        NewJob::new("effect", vec![0; 1 << 20])
    }
    fn insert(tx: &mut SqliteTx, sql: &str) -> diesel::QueryResult<usize> {
        diesel::sql_query(sql).execute(tx.connection())
    }
    const TOO_LARGE: &str = "INSERT INTO notes VALUES (zeroblob(1000000))";

    type Handler = fn(&mut SqliteTx) -> HandlerResult;
    let cases: [(Handler, _); 7] = [
        (|tx| Ok(tx.put(bulky()).map(drop)?), "deferred"),
        (
            |tx| Ok(tx.put(bulky()).map(drop).context("billing")?),
            "deferred",
        ),
        (|tx| Ok(insert(tx, TOO_LARGE).map(drop)?), "deferred"),
        (
            |tx| Ok(insert(tx, TOO_LARGE).map(drop).context("noting")?),
            "deferred",
        ),
        (
            |tx| Ok(insert(tx, "INSERT INTO missing VALUES (1)").map(drop)?),
            "dead",
        ),
        (
            |_| Err(Error::new(ErrorKind::Busy, "another store is busy").into()),
            "dead",
        ),
        (
            |tx| Err(format!("gave up: {}", insert(tx, TOO_LARGE).is_err()).into()),
            "dead",
        ),
    ];
    for (number, (handler, expected)) in cases.into_iter().enumerate() {
        let site = Site::new()?;
        let store = capped(&site)?;
        let id = store.put(job("a"))?.id;
        let worker = Worker::builder(store.clone())
            .handle_in_transaction(NAME, move |_, _, tx| handler(tx))
            .max_attempts(1)
            .backoff(Backoff::new(HOUR, HOUR));
        worker.build()?.run_due()?;
        let end = match store.job(id)? {
            Some(row) if row.job.attempts == 0 => "deferred",
            None if dead_letters(&store)?.len() == 1 => "dead",
            _ => "neither",
        };
        assert_eq!(end, expected, "case {number}");
    }
    Ok(())
}
