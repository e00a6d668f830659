//! A future that is dropped leaves all of its put or none.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use anyhow::Result;
use diesel_async::{AsyncConnection, AsyncPgConnection, SimpleAsyncConnection};
use storage_core::prelude::*;
use storage_core::worker::Worker;
use storage_core::{AnyStore, Event, Target};

use crate::driver::{AnyPuts, Driver, RUNTIME};
use crate::site::{Engine, Site, job};
use crate::support::PATIENCE;

/// Drops `future` when it has been woken `wakes` times. Tells whether it had finished by then.
fn run_for<T>(wakes: usize, future: impl Future<Output = storage_core::Result<T>>) -> Result<bool> {
    RUNTIME.block_on(async {
        let (mut future, mut polls) = (pin!(future), 0);
        poll_fn(|context| {
            polls += 1;
            match future.as_mut().poll(context) {
                Poll::Ready(result) => Poll::Ready(Ok(result.map(|_| true)?)),
                Poll::Pending if polls > wakes => Poll::Ready(Ok(false)),
                Poll::Pending => Poll::Pending,
            }
        })
        .await
    })
}

/// Calls `put` with 0, 1, 2, 4... wakes until it finishes. Each call must add `size` jobs or none.
fn cut_at_each_step(
    store: &AnyStore,
    size: u64,
    mut put: impl FnMut(usize) -> Result<bool>,
) -> Result<()> {
    let mut dispatcher = Worker::builder(store.clone()).dispatch_fanout().build()?;
    let mut wakes = 0;
    for _ in 0..100 {
        let before = store.stats()?.counts.total();
        let has_finished = put(wakes)?;
        dispatcher.run_due()?;
        let added = store.stats()?.counts.total() - before;
        assert!(
            added == size || (added == 0 && !has_finished),
            "{added} jobs"
        );
        match (has_finished, wakes) {
            // The driver's own thread was quick enough for the first poll, so nothing was cut off.
            (true, 0) => {}
            (true, _) => return Ok(()),
            (false, _) => wakes = (wakes * 2).max(1),
        }
    }
    anyhow::bail!("no put was cut off")
}

fn all_or_none_is_committed(driver: Driver) -> Result<()> {
    const SIZE: u64 = 1500;
    let site = Site::new(driver.engine())?;
    let (store, mut calls) = (site.open()?, 0);
    for is_event in [false, true] {
        cut_at_each_step(&store, SIZE, |wakes| {
            let mut connection = driver.connect(&site)?;
            connection.execute("BEGIN")?;
            let AnyPuts::Async(puts) = connection.puts() else {
                anyhow::bail!("{driver:?} has no future");
            };
            calls += 1;
            let keys = (0..SIZE).map(|number| format!("{calls}-{number}"));
            let has_finished = if is_event {
                let targets = keys.map(|key| Target::new("hook", key));
                let event = Event::new(calls.to_string(), "placed", "").targets(targets);
                run_for(wakes, puts.publish(event))?
            } else {
                run_for(
                    wakes,
                    puts.put_all(keys.map(|key| job("a").unique_key(key))),
                )?
            };
            connection.execute("COMMIT")?;
            Ok(has_finished)
        })?;
    }
    Ok(())
}

#[test]
fn on_sqlite() -> Result<()> {
    all_or_none_is_committed(Driver::SqlxSqlite)?;
    all_or_none_is_committed(Driver::SeaOrmSqlite)
}

#[test]
#[ignore = "needs a server"]
fn on_postgres() -> Result<()> {
    all_or_none_is_committed(Driver::SqlxPostgres)?;
    all_or_none_is_committed(Driver::SeaOrmPostgres)?;
    all_or_none_is_committed(Driver::TokioPostgres)
}

#[test]
#[ignore = "needs a server"]
fn on_diesel_async_with_a_batch_that_the_blocking_put_would_split() -> Result<()> {
    let site = Site::new(Engine::Postgres)?;
    let store = site.postgres(site.schema().expect("it has one")).open()?;
    let mut connection = RUNTIME.block_on(AsyncPgConnection::establish(&site.target()))?;
    cut_at_each_step(&site.open()?, 3, |wakes| {
        RUNTIME.block_on(connection.batch_execute("BEGIN"))?;
        let jobs = (0..3).map(|_| NewJob::new("bulky", vec![0; 11 << 20]));
        let has_finished = run_for(wakes, store.on_async(&mut connection).put_all(jobs))?;
        RUNTIME.block_on(connection.batch_execute("COMMIT"))?;
        Ok(has_finished)
    })
}

#[test]
fn a_put_is_one_expression_in_a_select_on_any_task() -> Result<()> {
    let site = Site::new(Engine::Sqlite)?;
    let (producer, url) = (site.producer(), format!("sqlite:{}", site.target()));
    let receipt = RUNTIME.block_on(RUNTIME.spawn(async move {
        let mut connection = <sqlx::SqliteConnection as sqlx::Connection>::connect(&url).await?;
        tokio::select! {
            receipt = producer.on_sqlx_sqlite(&mut connection).put(job("a")) => Ok(receipt?),
            () = tokio::time::sleep(PATIENCE) => anyhow::bail!("the put did not end"),
        }
    }))??;
    assert!(site.open()?.job(receipt.id)?.is_some());
    Ok(())
}
