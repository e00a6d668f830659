//! The calls that an application makes, on the database's own clock.

use std::time::Duration;

use anyhow::Result;
use storage_core::prelude::*;
use storage_core::{
    AnyStore, Claim, Clock, ErrorKind, Event, Kind, LeaseTtl, SystemClock, Target, Timestamp, Wake,
};
use storage_drivers::PUT_BYTES;
use storage_postgres::PostgresStore;

use crate::driver::{Driver, call};
use crate::site::{Site, failure, job, rows};
use crate::support::PATIENCE;

#[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
struct SendReceipt {
    order: u64,
}

impl TypedJob for SendReceipt {
    const NAME: &str = "receipt.send";
}

fn rows_jobs_and_events_commit_or_vanish_together(driver: Driver) -> Result<()> {
    let site = Site::new(driver.engine())?;
    site.execute("CREATE TABLE orders (id integer PRIMARY KEY)")?;
    let (store, mut connection) = (site.open()?, driver.connect(&site)?);
    for (end, jobs) in [("ROLLBACK", 0), ("COMMIT", 5)] {
        connection.execute("BEGIN")?;
        connection.execute("INSERT INTO orders VALUES (17)")?;
        call!(connection, put(job("a")))?;
        call!(connection, put(&SendReceipt { order: 17 }))?;
        call!(connection, put_all([job("b"), job("c")]))?;
        let event = Event::new("order-17", "placed", "").targets([Target::new("hook", "a")]);
        call!(connection, publish(event))?;
        assert_eq!(store.stats()?.counts.total(), 0);
        connection.execute(end)?;
        assert_eq!(store.stats()?.counts.total(), jobs);
    }
    assert_eq!(SendReceipt::queued(&store)?, [SendReceipt { order: 17 }]);
    assert!(
        connection
            .execute("INSERT INTO orders VALUES (17)")
            .is_err()
    );
    Ok(())
}

fn outside_a_transaction_a_put_commits_and_wakes(driver: Driver) -> Result<()> {
    let site = Site::new(driver.engine())?;
    let (store, mut connection) = (site.open()?, driver.connect(&site)?);
    let (watch, delay) = (store.watch(), Duration::from_secs(60));
    let (mark, before) = (watch.mark(), SystemClock.now());
    let receipt = call!(connection, put(job("a").due(delay)))?;

    assert_eq!(watch.wait(mark, PATIENCE), Wake::Changed);
    let stored = rows(&store)?.remove(0).job;
    assert_eq!(stored.id, receipt.id);
    assert!((before..=SystemClock.now()).contains(&stored.created_at));
    assert_eq!(stored.due.since(stored.created_at), delay);
    Ok(())
}

fn the_put_hook_sees_the_callers_context(driver: Driver) -> Result<()> {
    thread_local!(static TRACE: std::cell::Cell<Option<&'static str>> = const { std::cell::Cell::new(None) });
    static HOOK: std::sync::Once = std::sync::Once::new();
    HOOK.call_once(|| {
        let set = storage_core::set_put_hook(|headers| {
            if let Some(trace) = TRACE.get() {
                headers.insert("traceparent", trace).expect("it is short");
            }
        });
        set.expect("no other test sets one");
    });

    let site = Site::new(driver.engine())?;
    let mut connection = driver.connect(&site)?;
    TRACE.set(Some("00-ab"));
    call!(connection, put(job("a")))?;
    call!(connection, put_all([job("b")]))?;
    let event = Event::new("order-17", "placed", "").targets([Target::new("hook", "a")]);
    call!(connection, publish(event))?;
    TRACE.set(None);

    let rows = rows(&site.open()?)?;
    let traces = rows.iter().map(|row| row.job.headers.get("traceparent"));
    assert_eq!(traces.collect::<Vec<_>>(), [Some("00-ab"); 3]);
    Ok(())
}

fn a_batch_past_the_limit_is_refused(driver: Driver) -> Result<()> {
    let site = Site::new(driver.engine())?;
    let jobs = (0..16).map(|_| NewJob::new("bulky", vec![0; PUT_BYTES / 16]));
    let refused = call!(driver.connect(&site)?, put_all(jobs));
    assert_eq!(failure(refused), Some(ErrorKind::Invalid));
    Ok(())
}

fn a_worker_that_is_ahead_finds_an_overdue_job(driver: Driver) -> Result<()> {
    let site = Site::new(driver.engine())?;
    let store = match site.schema() {
        // A store that cannot count pages always remembers its place in the queue.
        Some(schema) => {
            let builder = PostgresStore::builder(schema.url_with_setting("track_counts", "off"));
            AnyStore::new(builder.prefix(site.prefix.clone()).open()?)
        }
        None => site.open()?,
    };
    let mut connection = driver.connect(&site)?;
    let claim = Claim::new(9, LeaseTtl::new(PATIENCE)?)?.with_kind(Kind::new("work", 1)?, 9);
    let overdue = job("overdue").due(Timestamp::MIN);
    for job in [
        job("a"),
        job("b"),
        job("c"),
        overdue.clone(),
        overdue.ordering_key("k"),
    ] {
        let id = call!(connection, put(job))?.id;
        let taken = store.write(|tx| tx.claim(&claim))?;
        assert_eq!(taken.iter().map(|it| it.job.id).collect::<Vec<_>>(), [id]);
    }
    Ok(())
}

fn an_expiry_or_a_coalescing_key_is_refused(driver: Driver) -> Result<()> {
    let site = Site::new(driver.engine())?;
    let (store, mut connection) = (site.open()?, driver.connect(&site)?);
    connection.execute("BEGIN")?;
    for (refused, word) in [
        (job("a").expires(PATIENCE), "expiry"),
        (job("a").debounce("k", PATIENCE), "coalescing"),
    ] {
        assert_eq!(
            failure(call!(connection, put(refused.clone()))),
            Some(ErrorKind::Unsupported)
        );
        let error = call!(connection, put_all([job("b"), refused]))
            .err()
            .map(|it| it.to_string());
        assert!(
            error.as_ref().is_some_and(|it| it.contains(word)),
            "{error:?}"
        );
    }
    call!(connection, put(job("kept")))?;
    connection.execute("COMMIT")?;
    assert_eq!(store.stats()?.counts.total(), 1);
    Ok(())
}

crate::for_each_driver!(
    an_expiry_or_a_coalescing_key_is_refused,
    a_worker_that_is_ahead_finds_an_overdue_job,
    rows_jobs_and_events_commit_or_vanish_together,
    outside_a_transaction_a_put_commits_and_wakes,
    the_put_hook_sees_the_callers_context,
    a_batch_past_the_limit_is_refused,
);
