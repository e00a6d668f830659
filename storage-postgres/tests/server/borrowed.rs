//! Puts that share a transaction with the application's rows.

use anyhow::{Result, bail};
use diesel::Connection;
use diesel::connection::SimpleConnection;
use storage_core::prelude::*;
use storage_core::{ErrorKind, Event, Target};
use storage_postgres::classify;

use crate::steps::{bulky_jobs, drain, failure, job, outbox};
use crate::support::number;

const CREATE: &str = "CREATE TABLE orders (id integer PRIMARY KEY)";
const ORDER: &str = "INSERT INTO orders VALUES (17)";
const ORDERS: &str = "SELECT count(*) FROM orders";

#[test]
#[ignore = "needs a server"]
fn rows_jobs_and_events_commit_or_vanish_together() -> Result<()> {
    let (schema, store) = outbox()?;
    schema.execute(CREATE)?;
    let mut connection = schema.connect()?;
    for (commit, orders, jobs) in [(false, 0, 0), (true, 1, 2)] {
        let result = connection.transaction(|connection| {
            connection.batch_execute(ORDER)?;
            store.on(connection).put(job("receipt"))?;
            let event = Event::new("order-17", "placed", "").targets([Target::new("hook", "a")]);
            store.on(connection).publish(event)?;
            assert_eq!(store.stats()?.counts.total(), 0);
            if commit { Ok(()) } else { bail!("declined") }
        });
        assert_eq!(result.is_ok(), commit, "{result:?}");
        assert_eq!(schema.number(ORDERS)?, orders);
        assert_eq!(store.stats()?.counts.total(), jobs);
    }
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn with_no_transaction_open_a_put_commits_by_itself() -> Result<()> {
    let (schema, store) = outbox()?;
    store.on(&mut schema.connect()?).put(job("alone"))?;
    assert_eq!(drain(&store)?, ["alone"]);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_put_leaves_the_session_as_it_was() -> Result<()> {
    let (schema, store) = outbox()?;
    let settings = "SELECT hashtext(string_agg(name || setting, ',')) FROM pg_settings
                    WHERE name NOT LIKE 'plpgsql.%'";
    let mut connection = schema.connect()?;
    connection.batch_execute("BEGIN ISOLATION LEVEL SERIALIZABLE")?;
    let before = number(&mut connection, settings)?;
    store.on(&mut connection).put(job("a").unique_key("k"))?;
    assert_eq!(number(&mut connection, settings)?, before);
    connection.batch_execute("ROLLBACK")?;
    assert_eq!(store.stats()?.counts.total(), 0);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_conflict_stores_nothing_and_the_transaction_goes_on() -> Result<()> {
    let (schema, store) = outbox()?;
    store.put(job("first").unique_key("taken"))?;
    schema.connect()?.transaction(|connection| {
        let batch = [job("a").unique_key("free"), job("b").unique_key("taken")];
        let refused = store.on(connection).put_all(batch);
        assert_eq!(failure(refused), Some(ErrorKind::Conflict));
        store.on(connection).put(job("later").unique_key("free"))?;
        anyhow::Ok(())
    })?;
    assert_eq!(drain(&store)?, ["first", "later"]);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_put_of_several_statements_is_still_atomic() -> Result<()> {
    let (schema, store) = outbox()?;
    store.put(job("first").unique_key("taken"))?;
    let mut connection = schema.connect()?;
    for (begin, commit) in [("SELECT", "SELECT"), ("BEGIN", "COMMIT")] {
        connection.batch_execute(begin)?;
        let batch = bulky_jobs().chain([job("other").unique_key("taken")]);
        let refused = store.on(&mut connection).put_all(batch);
        assert_eq!(failure(refused), Some(ErrorKind::Conflict));
        connection.batch_execute(commit)?;
        assert_eq!(store.stats()?.counts.total(), 1, "after {begin}");
    }
    assert_eq!(store.put_all(bulky_jobs())?.len(), 3);
    assert_eq!(store.stats()?.counts.total(), 4);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_failed_savepoint_undoes_its_own_writes_alone() -> Result<()> {
    let (schema, store) = outbox()?;
    schema.execute(CREATE)?;
    store.write(|tx| {
        tx.connection().batch_execute(ORDER).map_err(classify)?;
        let repeat = tx.savepoint(|tx| {
            tx.put(job("undone"))?;
            tx.connection().batch_execute(ORDER).map_err(classify)
        });
        assert!(repeat.is_err());
        tx.savepoint(|tx| tx.put(job("kept")))
    })?;
    assert_eq!(schema.number(ORDERS)?, 1);
    assert_eq!(drain(&store)?, ["kept"]);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_swallowed_failure_fails_the_commit() -> Result<()> {
    let (_schema, store) = outbox()?;
    let result = store.write(|tx| {
        tx.put(job("lost"))?;
        assert!(tx.connection().batch_execute("SELECT 1 / 0").is_err());
        Ok(())
    });
    assert_eq!(failure(result), Some(ErrorKind::Other));
    store.put(job("next"))?;
    assert_eq!(drain(&store)?, ["next"]);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_swallowed_failure_keeps_nothing_and_a_last_statement_reports_it() -> Result<()> {
    let (schema, store) = outbox()?;
    schema.execute(CREATE)?;
    for last_statement in [None, Some("SELECT")] {
        let result = schema.connect()?.transaction(|connection| {
            connection.batch_execute(ORDER)?;
            store.on(connection).put(job("receipt"))?;
            assert!(connection.batch_execute(ORDER).is_err());
            last_statement
                .map(|sql| connection.batch_execute(sql))
                .transpose()?;
            anyhow::Ok(())
        });
        // The guarantees warn of this `Ok`, which is Diesel's.
        assert_eq!(result.is_ok(), last_statement.is_none());
        assert_eq!(
            (schema.number(ORDERS)?, store.stats()?.counts.total()),
            (0, 0)
        );
    }
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn failed_savepoints_leave_nothing_on_the_server() -> Result<()> {
    let (_schema, store) = outbox()?;
    let held_ids = "SELECT count(*) FROM pg_locks
                    WHERE pid = pg_backend_pid() AND locktype = 'transactionid'";
    store.write(|tx| {
        for _ in 0..100 {
            let undone = tx.savepoint(|tx| -> Result<()> {
                tx.put(job("undone"))?;
                bail!("declined")
            });
            let swallowed =
                tx.savepoint(|tx| anyhow::Ok(tx.connection().batch_execute("?").is_ok()));
            assert!(undone.is_err() && swallowed.is_err());
        }
        tx.put(job("kept"))?;
        assert_eq!(number(tx.connection(), held_ids)?, 1);
        anyhow::Ok(())
    })?;
    assert_eq!(drain(&store)?, ["kept"]);
    Ok(())
}
