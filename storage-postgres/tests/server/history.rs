//! History on the application's connection, on damaged rows, beside locks, and on format 1.

use anyhow::{Context, Result, bail};
use diesel::Connection;
use storage_core::backend::{Position, Sweep};
use storage_core::prelude::*;
use storage_core::worker::{Failure, Until, Worker};
use storage_core::{
    Cancelled, DeadFilter, DeadLetterStore, ErrorKind, HistoryFilter, JobId, JobOutcome, Paging,
    PolicyChange, Prefix, Timestamp,
};
use storage_postgres::PostgresStore;

use crate::steps::{LEASE, begun, failure, format_1_sql, job, outbox};
use crate::support::Schema;

fn recording() -> Result<(Schema, PostgresStore)> {
    let (schema, store) = outbox()?;
    store.set_policy(PolicyChange::new("*").history(LEASE))?;
    Ok((schema, store))
}

/// Runs the due jobs. One labelled `dead` dies.
fn work_off(store: &PostgresStore) -> Result<u64> {
    let worker = Worker::builder(store.clone()).handle("work", |label, _| match &*label {
        b"dead" => Err(Failure::permanent("no")),
        _ => Ok(()),
    });
    Ok(worker.batch(100).build()?.run_due()?.done)
}

/// By the history alone.
fn recorded(store: &PostgresStore, id: JobId) -> Result<Option<JobOutcome>> {
    let records = store
        .history(HistoryFilter::all(), Paging::limit(1000))?
        .rows;
    Ok(records
        .iter()
        .find(|it| it.job.id == id)
        .and_then(|it| it.outcome()))
}

#[test]
#[ignore = "needs a server"]
fn a_cancel_and_a_replay_are_recorded_with_the_callers_transaction() -> Result<()> {
    let (schema, store) = recording()?;
    let dead = store.put(job("dead"))?.id;
    work_off(&store)?;
    let letter = store
        .dead_letters(DeadFilter::all(), Paging::default())?
        .rows
        .remove(0);
    let waiting = store.put(job("waiting"))?.id;
    for (commits, expected) in [
        (false, [Some(JobOutcome::Dead), None]),
        (true, [None, Some(JobOutcome::Cancelled)]),
    ] {
        let result = schema.connect()?.transaction(|connection| {
            let mut outbox = store.on(connection);
            assert_eq!(outbox.cancel(waiting, false)?, Cancelled::Removed);
            outbox.replay_batch(&Sweep::new(DeadFilter::all(), Position::from(&letter), 1))?;
            if commits { Ok(()) } else { bail!("declined") }
        });
        assert_eq!(result.is_ok(), commits, "{result:?}");
        assert_eq!(
            [recorded(&store, dead)?, recorded(&store, waiting)?],
            expected
        );
    }
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn with_no_transaction_open_a_cancel_and_its_record_still_commit_together() -> Result<()> {
    let (schema, store) = recording()?;
    let (id, mut connection) = (store.put(job("a"))?.id, schema.connect()?);
    schema.execute("ALTER TABLE outbox_history ADD CONSTRAINT refuses CHECK (false)")?;
    assert!(store.on(&mut connection).cancel(id, false).is_err());
    assert!(store.job(id)?.is_some());

    schema.execute("ALTER TABLE outbox_history DROP CONSTRAINT refuses")?;
    assert_eq!(
        store.on(&mut connection).cancel(id, false)?,
        Cancelled::Removed
    );
    assert_eq!(recorded(&store, id)?, Some(JobOutcome::Cancelled));
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn an_open_transaction_that_has_recorded_an_end_holds_up_no_worker() -> Result<()> {
    let (schema, store) = recording()?;
    store.put(job("first"))?;
    work_off(&store)?;
    let cancelled = store.put(job("a"))?.id;
    let mut open = begun(&schema, "BEGIN")?;
    let _ = store.on(&mut open).cancel(cancelled, false)?;

    store.put(job("second"))?;
    assert_eq!(work_off(&store)?, 1);
    let tallies = store.history_by_minute(None, Timestamp::MIN..Timestamp::MAX)?;
    assert_eq!(tallies.iter().map(|it| it.done).sum::<u64>(), 2);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_row_that_cannot_be_read_has_its_death_or_its_cancel_recorded() -> Result<()> {
    let (schema, store) = recording()?;
    for damage in ["headers = '\\xff'", "group_name = ''", "lapses = -5"] {
        for fair in [false, true] {
            store.set_policy(PolicyChange::new("work").fair(fair))?;
            let ids = store.put_all([job("bad"), job("bad"), job("good")])?;
            schema.execute(&format!(
                "UPDATE outbox_jobs SET {damage} WHERE payload = 'bad'"
            ))?;
            let _ = store.cancel(ids[0].id, false)?;
            assert_eq!(work_off(&store)?, 1);
            let ends = [JobOutcome::Cancelled, JobOutcome::Dead, JobOutcome::Done];
            for (receipt, end) in ids.iter().zip(ends) {
                assert_eq!(recorded(&store, receipt.id)?, Some(end), "{damage}");
            }
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_server_with_no_room_for_history_lets_every_job_end() -> Result<()> {
    let (schema, store) = recording()?;
    schema.execute(
        "CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql
         AS 'BEGIN RAISE disk_full; END';
         CREATE TRIGGER no_room BEFORE INSERT ON outbox_history
         FOR EACH ROW EXECUTE FUNCTION no_room()",
    )?;
    let ids = store.put_all(["cancelled", "dead", "a", "b"].map(job))?;
    assert_eq!(store.cancel(ids[0].id, false)?, Cancelled::Removed);
    let worker = Worker::builder(store.clone()).handle("work", |label, _| match &*label {
        b"dead" => Err(Failure::permanent("no")),
        _ => Ok(()),
    });
    let report = worker.batch(3).until(Until::Empty).build()?.run()?;
    assert_eq!((report.done, report.dead), (2, 1));
    assert_eq!(schema.number("SELECT count(*) FROM outbox_history")?, 0);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn format_1_finds_jobs_and_refuses_the_rest_until_it_is_migrated() -> Result<()> {
    let schema = Schema::new()?;
    schema.execute(&format_1_sql(&Prefix::default())?)?;
    let store = schema.builder().open()?;
    let dead = store.put(job("dead"))?.id;
    work_off(&store)?;
    let record = store.find_job(dead)?.context("unknown")?;
    assert_eq!(record.outcome(), Some(JobOutcome::Dead));
    let queued = store.put(job("a"))?.id;
    let refusals = [
        failure(store.set_policy(PolicyChange::new("*").history(LEASE))),
        failure(store.history(HistoryFilter::all(), Paging::default())),
        failure(store.wait_for(queued, LEASE)),
        failure(store.workers()),
    ];
    assert_eq!(refusals, [Some(ErrorKind::NotMigrated); 4]);

    schema.builder().migrate()?;
    store.set_policy(PolicyChange::new("*").history(LEASE))?;
    assert_eq!(work_off(&store)?, 1);
    assert_eq!(recorded(&store, queued)?, Some(JobOutcome::Done));
    Ok(())
}
