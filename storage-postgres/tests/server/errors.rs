//! Failures are known by their SQLSTATE, and none is taken for success.

use std::sync::Barrier;
use std::thread;

use anyhow::Result;
use diesel::connection::SimpleConnection;
use diesel::result::Error as DieselError;
use storage_core::ErrorKind;
use storage_core::prelude::*;
use storage_postgres::{PostgresStore, classify};

use crate::steps::{await_session, drain, failure, job, joined, outbox};
use crate::support::with_query;

/// Runs `statement` as part of each commit that has put a job.
macro_rules! at_commit {
    ($statement:literal) => {
        concat!(
            "CREATE FUNCTION at_commit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN ",
            $statement,
            "; RETURN NULL; END $$;
            CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON outbox_jobs
            INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION at_commit()"
        )
    };
}

pub(crate) const REFUSE_COMMITS: &str = at_commit!("RAISE disk_full");

#[test]
#[ignore = "needs a server"]
fn the_code_decides_whatever_the_message_says() -> Result<()> {
    let (schema, _store) = outbox()?;
    let mut connection = schema.connect()?;
    for (code, kind) in [
        ("40001", ErrorKind::Busy),
        ("40P01", ErrorKind::Busy),
        ("55P03", ErrorKind::TimedOut),
        ("57014", ErrorKind::TimedOut),
        ("53100", ErrorKind::Full),
        ("53300", ErrorKind::Unavailable),
        ("57P03", ErrorKind::Unavailable),
        ("25006", ErrorKind::ReadOnly),
        ("42501", ErrorKind::ReadOnly),
        ("XX001", ErrorKind::Corrupt),
        ("23505", ErrorKind::Other),
    ] {
        let raise = format!("DO $$ BEGIN RAISE 'deadlock' USING errcode = '{code}'; END $$");
        let error = classify(connection.batch_execute(&raise).unwrap_err());
        assert_eq!(error.kind(), kind, "{code}");
        assert!(error.find_source::<DieselError>().is_some());
    }
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_deadlock_fails_one_side_with_a_retryable_error() -> Result<()> {
    let (_schema, store) = outbox()?;
    let both_hold_one = Barrier::new(2);
    let put = |[first, second]: [&str; 2]| {
        store.write(|tx| {
            tx.put(job(first).unique_key(first))?;
            both_hold_one.wait();
            tx.put(job(second).unique_key(second))
        })
    };
    let mut failures = thread::scope(|scope| {
        let sides = [["a", "b"], ["b", "a"]].map(|keys| scope.spawn(move || put(keys)));
        sides.map(joined).map(failure)
    });
    failures.sort_by_key(Option::is_some);
    assert_eq!(failures, [None, Some(ErrorKind::Busy)]);
    assert_eq!(drain(&store)?.len(), 2);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_refused_commit_is_reported_on_every_path() -> Result<()> {
    let (schema, store) = outbox()?;
    schema.execute(REFUSE_COMMITS)?;
    let failures = [
        store.put(job("one statement")),
        store.write(|tx| tx.put(job("a transaction"))),
        store.on(&mut schema.connect()?).put(job("borrowed")),
    ];
    assert_eq!(failures.map(failure), [Some(ErrorKind::Full); 3]);
    schema.execute("DROP FUNCTION at_commit CASCADE")?;
    store.put(job("later"))?;
    assert_eq!(drain(&store)?, ["later"]);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_connection_lost_in_a_commit_leaves_its_outcome_unknown() -> Result<()> {
    let (schema, store) = outbox()?;
    schema.execute(at_commit!("PERFORM pg_sleep(120)"))?;
    let paths: [fn(&PostgresStore) -> _; 2] = [
        |store| store.put(job("one statement")),
        |store| store.write(|tx| tx.put(job("a transaction"))),
    ];
    for put in paths {
        let result = thread::scope(|scope| {
            let put = scope.spawn(|| put(&store));
            await_session(&schema, "wait_event = 'PgSleep'")?;
            schema.terminate("true")?;
            anyhow::Ok(joined(put))
        })?;
        assert_eq!(failure(result), Some(ErrorKind::CommitUnknown));
    }
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_connection_lost_before_the_commit_stores_nothing() -> Result<()> {
    let (schema, store) = outbox()?;
    let result = store.write(|tx| {
        tx.put(job("a"))?;
        assert_eq!(schema.terminate("xact_start IS NOT NULL").ok(), Some(1));
        tx.put(job("b"))
    });
    assert_eq!(failure(result), Some(ErrorKind::Unavailable));
    store.put(job("later"))?;
    assert_eq!(drain(&store)?, ["later"]);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_server_that_takes_no_writes_is_worth_another_try() -> Result<()> {
    let (schema, _store) = outbox()?;
    let read_only = "%20-cdefault_transaction_read_only%3Don";
    let options = format!("options=-csearch_path%3D{}{read_only}", schema.name);
    let standby = PostgresStore::open(with_query(&schema.url, &options))?;
    assert_eq!(failure(standby.put(job("a"))), Some(ErrorKind::Unavailable));
    assert_eq!(standby.stats()?.counts.total(), 0);
    Ok(())
}
