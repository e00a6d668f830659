//! Puts through a connection that the application owns.

use std::sync::mpsc::channel;
use std::time::Duration;

use anyhow::{Result, bail};
use diesel::prelude::*;
use diesel::sqlite::CommitDecision;
use storage_core::prelude::*;
use storage_core::{ErrorKind, Event, Target, Verdict};

use crate::site::{ROLLBACKS, Site, claim, failure, job, payloads};
use crate::support::{HOUR, Sql, queued};

#[test]
fn the_callers_transaction_decides() -> Result<()> {
    let (site, store) = Site::shop()?;
    let mut conn = site.connect()?;
    let begins = ["BEGIN", "BEGIN IMMEDIATE", "SAVEPOINT put"];
    for (order, begin) in begins.into_iter().enumerate() {
        for end in ["ROLLBACK", "COMMIT"] {
            conn.run(begin)?;
            store.on(&mut conn).put(job(order))?;
            conn.run(&format!("INSERT INTO orders VALUES ({order})"))?;
            assert_eq!(queued(&store)?, order, "committed before {end}");
            conn.run(end)?;
        }
    }
    assert_eq!(site.orders()?, [0, 1, 2]);
    assert_eq!(payloads(&store)?, ["0", "1", "2"]);
    Ok(())
}

#[test]
fn diesels_transactions_and_savepoints_decide() -> Result<()> {
    let (site, store) = Site::shop()?;
    site.connect()?.immediate_transaction(|conn| {
        store.on(conn).put(job("outer"))?;
        let inner = conn.transaction(|conn| -> Result<()> {
            let event = Event::new("1", "paid", "").targets([Target::new("hook", "a")]);
            store.on(conn).publish(event)?;
            bail!("undone")
        });
        assert_eq!(inner.unwrap_err().to_string(), "undone");
        conn.transaction(|conn| anyhow::Ok(store.on(conn).put(job("inner"))?))
    })?;
    assert_eq!(payloads(&store)?, ["inner", "outer"]);
    Ok(())
}

#[test]
fn a_failed_call_neither_ends_the_transaction_nor_leaves_a_part() -> Result<()> {
    let (site, store) = Site::shop()?;
    let mut conn = site.connect()?;
    conn.run(
        "CREATE TEMP TRIGGER refuse BEFORE INSERT ON outbox_keys WHEN new.key = 'refused'
         BEGIN SELECT RAISE(FAIL, 'refused'); END",
    )?;
    let (committed, ends) = channel();
    let rolled_back = committed.clone();
    conn.on_rollback(move || rolled_back.send("rollback").unwrap());
    conn.on_commit(move || {
        committed.send("commit").unwrap();
        CommitDecision::Proceed
    });

    conn.immediate_transaction(|conn| {
        conn.run("INSERT INTO orders VALUES (1)")?;
        let mut outbox = store.on(conn);
        outbox.put(job("first").unique_key("key"))?;
        let conflict = outbox.put_all([job("lost"), job("other").unique_key("key")]);
        assert_eq!(failure(conflict), Some(ErrorKind::Conflict));
        let invalid = outbox.put(NewJob::new("", ""));
        assert_eq!(failure(invalid), Some(ErrorKind::Invalid));
        let halfway = outbox.put_all([job("lost"), job("lost").unique_key("refused")]);
        assert_eq!(failure(halfway), Some(ErrorKind::Other));
        outbox.put(job("second"))?;
        assert_eq!(ends.try_recv().ok(), None);
        anyhow::Ok(())
    })?;

    assert_eq!(Vec::from_iter(ends.try_iter()), ["commit"]);
    assert_eq!(site.orders()?, [1]);
    assert_eq!(payloads(&store)?, ["first", "second"]);
    Ok(())
}

#[test]
fn outside_a_transaction_each_call_gets_its_own() -> Result<()> {
    let (site, store) = Site::shop()?;
    let mut conn = site.connect()?;
    store.on(&mut conn).put(job(1).unique_key("key"))?;
    assert_eq!(payloads(&store)?, ["1"]);
    let conflict = store.on(&mut conn).put(job(2).unique_key("key"));
    assert_eq!(failure(conflict), Some(ErrorKind::Conflict));

    // Neither a lock nor a transaction is left behind.
    store.put(job(3))?;
    conn.run("BEGIN; COMMIT")?;

    let claimed = store.on(&mut conn).claim(&claim(1)?)?;
    assert_eq!(store.stats()?.counts.processing, 1);
    let done = claimed[0].lease().settle(Verdict::Done);
    store.on(&mut conn).settle(&[done])?;
    assert_eq!(payloads(&store)?, ["3"]);
    Ok(())
}

#[test]
fn the_connection_keeps_its_settings() -> Result<()> {
    let (site, store) = Site::shop()?;
    let mut conn = site.connect()?;
    let own = [
        ("busy_timeout", 123),
        ("synchronous", 0),
        ("foreign_keys", 0),
        ("cache_size", 77),
        ("wal_autocheckpoint", 5),
        ("journal_size_limit", 4096),
    ];
    for (name, value) in own {
        conn.run(&format!("PRAGMA {name} = {value}"))?;
    }
    store.on(&mut conn).put(job(1))?;
    conn.transaction(|conn| anyhow::Ok(store.on(conn).put(job(2))?))?;

    for (name, value) in own {
        assert_eq!(conn.integers(&format!("PRAGMA {name}"))?, [value], "{name}");
    }
    Ok(())
}

#[test]
fn a_put_on_a_stale_snapshot_fails_at_once_and_says_to_begin_immediate() -> Result<()> {
    let (site, store) = Site::shop()?;
    let mut conn = site.connect()?;
    conn.on_busy(|_| panic!("no wait can help a stale snapshot"));
    conn.run("BEGIN; SELECT * FROM orders")?;
    site.store()?.put(job("other"))?;

    let error = store.on(&mut conn).put(job("late")).unwrap_err();
    assert!(error.is_retryable());
    assert!(error.to_string().contains("BEGIN IMMEDIATE"), "{error}");

    conn.run("ROLLBACK; BEGIN IMMEDIATE")?;
    store.on(&mut conn).put(job("again"))?;
    conn.run("COMMIT")?;
    assert_eq!(payloads(&store)?, ["again", "other"]);
    Ok(())
}

#[test]
fn a_put_that_opens_a_deferred_transaction_waits_by_the_callers_rule() -> Result<()> {
    let (site, store) = Site::shop()?;
    let (mut conn, mut holder) = (site.connect()?, site.connect()?);
    holder.run("BEGIN IMMEDIATE; INSERT INTO orders VALUES (1)")?;

    conn.set_busy_timeout(Duration::ZERO);
    let impatient = store.on(&mut conn).put(job("impatient"));
    assert_eq!(failure(impatient), Some(ErrorKind::Busy));

    conn.on_busy(move |_| {
        holder.run("COMMIT").unwrap();
        diesel::sqlite::BusyDecision::Retry
    });
    conn.transaction(|conn| anyhow::Ok(store.on(conn).put(job("patient"))?))?;
    assert_eq!(payloads(&store)?, ["patient"]);
    Ok(())
}

#[test]
fn no_job_outlives_a_callers_transaction_that_sqlite_rolled_back() -> Result<()> {
    let (site, store) = Site::shop()?;
    for roll_back in ROLLBACKS {
        let result = site.connect()?.immediate_transaction(|conn| {
            conn.run("INSERT INTO orders VALUES (1)")?;
            assert!(roll_back(conn).is_err());
            anyhow::Ok(store.on(conn).put(job("orphan"))?)
        });
        assert!(result.is_err());
        assert_eq!((site.orders()?, payloads(&store)?), (vec![], vec![]));
    }
    Ok(())
}

#[test]
fn a_connection_that_would_wait_for_its_own_thread_is_refused() -> Result<()> {
    let (site, store) = Site::shop()?;
    let mut conn = site.connect()?;
    conn.set_busy_timeout(HOUR);
    let put = store.write(|_| store.on(&mut conn).put(job(1)));
    assert_eq!(failure(put), Some(ErrorKind::Misuse));
    Ok(())
}

#[test]
fn a_connection_to_another_database_is_not_migrated() -> Result<()> {
    let (_site, store) = Site::shop()?;
    let mut other = SqliteConnection::establish(":memory:")?;
    let put = store.on(&mut other).put(job(1));
    assert_eq!(failure(put), Some(ErrorKind::NotMigrated));
    assert_eq!(other.integers("SELECT count(*) FROM sqlite_schema")?, [0]);
    Ok(())
}
