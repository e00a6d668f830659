//! `LISTEN` and `NOTIFY`: on, off and dropped.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use diesel::PgConnection;
use diesel::connection::SimpleConnection;
use storage_core::prelude::*;
use storage_core::worker::Worker;
use storage_core::{Wake, Watch};
use storage_postgres::PostgresStore;

use crate::steps::{await_session, job, joined, own_prefix};
use crate::support::{PATIENCE, Schema, eventually};

const LISTENS: &str = "query LIKE 'LISTEN%' AND state = 'idle'";
const NEVER: Duration = Duration::from_secs(86_400);

fn handle(schema: &Schema, notifications: bool) -> Result<PostgresStore> {
    let builder = schema.builder().prefix(own_prefix(schema)?);
    Ok(builder.notifications(notifications).migrate()?)
}

fn listener(schema: &Schema) -> Result<PgConnection> {
    let mut connection = schema.connect()?;
    connection.batch_execute(&format!("LISTEN {}_new_work; LISTEN {0}", schema.name))?;
    Ok(connection)
}

fn count_listeners(schema: &Schema) -> Result<i64> {
    let sessions = schema.sessions(LISTENS);
    schema.number(&format!("SELECT count(*) FROM ({sessions}) s"))
}

/// The payloads of all that was notified until now. A marker shows where that ends.
fn heard(schema: &Schema, listener: &mut PgConnection) -> Result<Vec<String>> {
    schema.execute(&format!("NOTIFY {}, 'marker'", schema.name))?;
    let mut payloads = Vec::new();
    eventually("the marker arrives", || {
        for notification in listener.notifications_iter() {
            payloads.push(notification?.payload);
        }
        Ok(payloads.pop_if(|last| last == "marker").is_some())
    })?;
    Ok(payloads)
}

/// A watch that is past the wake-up with which listening starts.
fn listening_watch(store: &PostgresStore) -> Result<Watch> {
    let watch = store.watch();
    let unused = storage_core::backend::Changes::new().watch().mark();
    assert_eq!(watch.wait(unused, PATIENCE), Wake::Changed);
    Ok(watch)
}

/// Runs `test` beside an idle worker. Its argument waits for the payload of the next job that runs.
fn beside_worker(
    store: &PostgresStore,
    poll: Duration,
    test: impl FnOnce(&dyn Fn() -> Result<Vec<u8>>) -> Result<()>,
) -> Result<()> {
    let (ran, payloads) = mpsc::channel();
    let worker = Worker::builder(store.clone())
        .poll(poll)
        .handle("work", move |payload, _| Ok(ran.send(payload.to_vec())?))
        .build()?;
    let control = worker.control();
    thread::scope(|scope| {
        let worker = scope.spawn(|| worker.run());
        let result = test(&|| Ok(payloads.recv_timeout(PATIENCE)?));
        control.drain();
        joined(worker)?;
        result
    })
}

#[test]
#[ignore = "needs a server"]
fn a_borrowed_put_wakes_at_its_commit_and_not_before() -> Result<()> {
    let schema = Schema::new()?;
    let store = handle(&schema, true)?;
    let (watch, mut listener) = (listening_watch(&store)?, listener(&schema)?);
    let (mark, mut application) = (watch.mark(), schema.connect()?);

    application.batch_execute("BEGIN")?;
    store.on(&mut application).put(job("a"))?;
    store.on(&mut application).put(job("b"))?;
    assert_eq!(heard(&schema, &mut listener)?.len(), 0);
    application.batch_execute("COMMIT")?;
    assert_eq!(heard(&schema, &mut listener)?.len(), 1);
    assert_eq!(watch.wait(mark, PATIENCE), Wake::Changed);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_megabyte_job_wakes_a_worker_and_the_notification_is_empty() -> Result<()> {
    let schema = Schema::new()?;
    let (producer, consumer) = (handle(&schema, true)?, handle(&schema, true)?);
    let payload = vec![b'x'; 1 << 20];
    let _watch = listening_watch(&consumer)?;
    let mut listener = listener(&schema)?;
    beside_worker(&consumer, NEVER, |next| {
        for _ in 0..3 {
            producer.put(NewJob::new("work", payload.clone()))?;
            anyhow::ensure!(next()? == payload);
        }
        Ok(())
    })?;
    assert_eq!(heard(&schema, &mut listener)?, [""; 3]);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn switched_off_nothing_listens_or_notifies_and_polling_finds_the_work() -> Result<()> {
    let schema = Schema::new()?;
    let (producer, consumer) = (handle(&schema, false)?, handle(&schema, false)?);
    let mut listener = listener(&schema)?;
    beside_worker(&consumer, Duration::from_millis(20), |next| {
        producer.put(job("pooled"))?;
        anyhow::ensure!(next()? == b"pooled");
        producer.on(&mut schema.connect()?).put(job("borrowed"))?;
        anyhow::ensure!(next()? == b"borrowed");
        anyhow::ensure!(count_listeners(&schema)? == 1, "only the test's own");
        Ok(())
    })?;
    assert_eq!(heard(&schema, &mut listener)?.len(), 0);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn polling_finds_work_whose_notification_never_came() -> Result<()> {
    let schema = Schema::new()?;
    let (silent, consumer) = (handle(&schema, false)?, handle(&schema, true)?);
    let _watch = listening_watch(&consumer)?;
    beside_worker(&consumer, Duration::from_millis(20), |next| {
        for label in ["a", "b", "c"] {
            silent.put(job(label))?;
            anyhow::ensure!(next()? == label.as_bytes());
            // Or else the round that settles this job could find the next.
            eventually("it is settled", || Ok(silent.stats()?.counts.total() == 0))?;
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs a server"]
fn a_dropped_listener_comes_back_and_makes_up_for_the_gap() -> Result<()> {
    let schema = Schema::new()?;
    let (producer, consumer) = (handle(&schema, true)?, handle(&schema, true)?);
    let watch = listening_watch(&consumer)?;
    for _ in 0..2 {
        let mark = watch.mark();
        assert_eq!(schema.terminate(LISTENS)?, 1);
        assert_eq!(watch.wait(mark, PATIENCE), Wake::Changed);
        await_session(&schema, LISTENS)?;

        let mark = watch.mark();
        producer.put(job("a"))?;
        assert_eq!(watch.wait(mark, PATIENCE), Wake::Changed);
    }

    drop(watch);
    eventually("nobody listens", || Ok(count_listeners(&schema)? == 0))
}

#[test]
#[ignore = "needs a server"]
fn listening_ends_with_the_store_even_if_a_watch_outlives_it() -> Result<()> {
    let schema = Schema::new()?;
    let store = handle(&schema, true)?;
    let _watch = listening_watch(&store)?;
    await_session(&schema, LISTENS)?;

    drop(store);
    eventually("nobody listens", || Ok(count_listeners(&schema)? == 0))
}

#[test]
#[ignore = "needs a server"]
fn plain_sql_notifies_once_at_its_commit_unless_told_not_to() -> Result<()> {
    let schema = Schema::new()?;
    handle(&schema, true)?;
    let (mut listener, mut connection) = (listener(&schema)?, schema.connect()?);
    let put = own_prefix(&schema)?
        .apply("INSERT INTO outbox_put (name, payload) VALUES ('work', 'a'), ('work', 'b')");

    connection.batch_execute(&format!("BEGIN; {put}"))?;
    assert!(heard(&schema, &mut listener)?.is_empty());
    connection.batch_execute("COMMIT")?;
    assert_eq!(heard(&schema, &mut listener)?, [""]);
    for (setting, notifications) in [("off", 0), ("'FALSE'", 0), ("DEFAULT", 1)] {
        connection.batch_execute(&format!("SET outbox.notify = {setting}; {put}"))?;
        assert_eq!(heard(&schema, &mut listener)?.len(), notifications);
    }
    Ok(())
}
