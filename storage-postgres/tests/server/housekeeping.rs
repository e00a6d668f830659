//! A record that is absent cannot be locked, so housekeeping must not delete what takes its place.

use std::thread;
use std::time::Duration;

use anyhow::Result;
use diesel::connection::SimpleConnection;
use storage_core::prelude::*;
use storage_core::{ErrorKind, ManualClock, OnWaiting, Workflow};
use storage_postgres::PostgresStore;

use crate::steps::{LEASE, await_session, begun, drain, failure, job, joined, keep_house};
use crate::support::{Schema, number};

/// A session with `test.pauses` set then waits for one row of `pauses` before it locks records,
/// and for another after.
const ADD_PAUSES: &str = "
    CREATE TABLE pauses AS SELECT unnest('{before,after}'::text[]) AS place;
    ALTER FUNCTION outbox_lock_records RENAME TO lock_records;
    CREATE FUNCTION outbox_lock_records(
        _clock bigint, _keys bytea[], _lock text, OUT now bigint, OUT contents bytea[]
    ) LANGUAGE plpgsql SET lock_timeout = 0 AS $$
    DECLARE
        _pauses boolean := current_setting('test.pauses', true) = 'on';
    BEGIN
        PERFORM FROM pauses WHERE place = 'before' AND _pauses FOR SHARE;
        SELECT * INTO now, contents FROM lock_records(_clock, _keys, _lock);
        PERFORM FROM pauses WHERE place = 'after' AND _pauses FOR SHARE;
    END
    $$";

/// Two workers find the same thing to delete. The slower one tries to lock it once the faster one
/// has deleted it, and `meanwhile` runs before it goes on.
fn race_two_workers(
    schema: &Schema,
    clock: &ManualClock,
    meanwhile: impl FnOnce() -> Result<()>,
) -> Result<()> {
    schema.execute(ADD_PAUSES)?;
    let open = |url| PostgresStore::builder(url).clock(clock.clone()).open();
    let faster = open(schema.url_with_setting("test.pauses", "off"))?;
    let slower = open(schema.url_with_setting("test.pauses", "on"))?;
    let pause = |place| {
        let lock = format!("BEGIN; SELECT FROM pauses WHERE place = '{place}' FOR UPDATE");
        let mut connection = begun(schema, &lock)?;
        let pid = number(&mut connection, "SELECT pg_backend_pid()::bigint")?;
        anyhow::Ok((connection, format!("{pid} = ANY (pg_blocking_pids(pid))")))
    };
    thread::scope(|scope| {
        let (mut before, waits_before) = pause("before")?;
        let (mut after, waits_after) = pause("after")?;
        let slower = scope.spawn(|| keep_house(&slower));
        await_session(schema, &waits_before)?;
        keep_house(&faster)?;
        before.batch_execute("COMMIT")?;
        await_session(schema, &waits_after)?;
        meanwhile()?;
        after.batch_execute("COMMIT")?;
        joined(slower)
    })
}

#[test]
#[ignore = "needs a server"]
fn a_coalescing_key_that_is_used_again_keeps_merging() -> Result<()> {
    let (schema, clock) = (Schema::new()?, ManualClock::default());
    let store = schema.builder().clock(clock.clone()).migrate()?;
    let put = |label| store.put(job(label).coalesce("k", OnWaiting::Replace));
    put("first")?;
    // A settle by hand leaves the key's record behind.
    assert_eq!(drain(&store)?, ["first"]);

    race_two_workers(&schema, &clock, || Ok(put("second").map(drop)?))?;
    put("third")?;
    assert_eq!(drain(&store)?, ["third"]);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_workflow_id_that_is_used_again_stays_on_the_agenda() -> Result<()> {
    let (schema, clock) = (Schema::new()?, ManualClock::default());
    let store = schema.builder().clock(clock.clone()).migrate()?;
    let put_and_end = |keep_for| {
        store.put_workflow(Workflow::batch("w", [job("part")], job("zip")).keep_for(keep_for))?;
        assert!(store.cancel_workflow("w")?);
        Ok(())
    };
    put_and_end(LEASE)?;
    clock.advance(LEASE);

    // Both workflows are to be pruned at the same time, so their items have the same key.
    race_two_workers(&schema, &clock, || put_and_end(Duration::ZERO))?;
    keep_house(&store)?;
    assert_eq!(store.workflow("w")?, None);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn the_lock_of_a_put_that_failed_leaves_no_record() -> Result<()> {
    let schema = Schema::new()?;
    let store = schema.builder().migrate()?;
    store.put(job("first").unique_key("u"))?;
    let jobs = [
        job("new").coalesce("k", OnWaiting::Replace),
        job("other").unique_key("u"),
    ];
    let refusal = store.write(|tx| anyhow::Ok(failure(tx.put_all(jobs))))?;
    assert_eq!(refusal, Some(ErrorKind::Conflict));

    let mut connection = schema.connect()?;
    let empty_records = "SELECT count(*) FROM outbox_records WHERE value = ''";
    assert_eq!(number(&mut connection, empty_records)?, 1);
    keep_house(&store)?;
    assert_eq!(number(&mut connection, empty_records)?, 0);
    Ok(())
}
