//! Coalescing and workflows on the application's connection, and beside open transactions.

use std::sync::mpsc;
use std::thread;

use anyhow::Result;
use diesel::PgConnection;
use diesel::connection::SimpleConnection;
use storage_core::backend::{LockedValue, Record, RecordChange, RecordLock};
use storage_core::prelude::*;
use storage_core::worker::{Failure, HandlerResult, Observer, Until, Worker};
use storage_core::{
    ErrorKind, Fenced, JobFilter, JobId, JobState, ManualClock, OnWaiting, Paging, Released, Step,
    Wake, Workflow,
};
use storage_postgres::PostgresStore;

use crate::steps::{
    LEASE, await_session, begun, claim, done, drain, failure, job, joined, keep_house, outbox,
    own_prefix, work,
};
use crate::support::{PATIENCE, Schema};

fn keyed(label: &str) -> NewJob {
    job(label).coalesce("k", OnWaiting::Replace)
}

/// A store that fails where it would wait for a lock.
fn impatient(schema: &Schema) -> Result<PostgresStore> {
    Ok(PostgresStore::open(
        schema.url_with_setting("lock_timeout", "200"),
    )?)
}

#[test]
#[ignore = "needs a server"]
fn every_call_commits_or_rolls_back_with_the_callers_transaction() -> Result<()> {
    let (schema, store) = outbox()?;
    let moved = store.put(job("moved").unique_key("u"))?.id;
    store.put_all([keyed("old"), job("cancelled").group("g")])?;
    store.put_workflow(Workflow::batch("cancelled", [job("member")], job("member")))?;
    let before = store.jobs(JobFilter::all(), Paging::default())?;
    for end in ["ROLLBACK", "COMMIT"] {
        assert_eq!(store.jobs(JobFilter::all(), Paging::default())?, before);
        let mut connection = begun(&schema, "BEGIN")?;
        let mut outbox = store.on(&mut connection);
        outbox.put(keyed("new").expires(LEASE))?;
        assert!(
            outbox
                .put_workflow(Workflow::batch("w", [job("part")], job("zip")))?
                .created
        );
        let other = outbox.put_workflow(Workflow::batch("w", [job("other")], job("zip")));
        assert_eq!(failure(other), Some(ErrorKind::Conflict));
        let _ = outbox.reschedule(moved, LEASE)?;
        assert!(outbox.forget_key("u")? && outbox.cancel_workflow("cancelled")?);
        assert_eq!(outbox.cancel_all(JobFilter::all().try_group("g")?)?, 1);
        connection.batch_execute(end)?;
    }
    assert_eq!(
        (drain(&store)?, store.job_by_key("u")?),
        (vec!["new".into(), "part".into()], None)
    );
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn with_no_transaction_open_a_call_is_atomic_and_wakes() -> Result<()> {
    let schema = Schema::new()?;
    let prefix = own_prefix(&schema)?;
    let store = schema.builder().prefix(prefix.clone()).migrate()?;
    let mut connection = schema.connect()?;
    store.on(&mut connection).put(keyed("old").due(LEASE))?;
    let watch = store.watch();
    while watch.wait(watch.mark(), PATIENCE / 100) == Wake::Changed {}
    let mark = watch.mark();
    store.on(&mut connection).put(keyed("new"))?;
    assert_eq!(watch.wait(mark, PATIENCE), Wake::Changed);

    let refuse_items = "ALTER TABLE outbox_records ADD CHECK (length(value) > 0) NOT VALID";
    schema.execute(&prefix.apply(refuse_items))?;
    assert!(
        store
            .on(&mut connection)
            .put(job("lost").expires(LEASE))
            .is_err()
    );
    diesel::Connection::transaction(&mut connection, |it| {
        anyhow::Ok(store.on(it).put(job("next"))?)
    })?;
    assert_eq!(drain(&store)?, ["new", "next"]);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn no_verdict_waits_for_an_open_put() -> Result<()> {
    let verdicts: [fn() -> HandlerResult; 4] = [
        || Ok(()),
        || Err(Failure::retry_at(LEASE, "again")),
        || Err(Failure::defer(LEASE)),
        || Err(Failure::permanent("never")),
    ];
    for verdict in verdicts {
        let (schema, store) = outbox()?;
        store.put(keyed("running"))?;
        let open = std::sync::Arc::new(std::sync::Mutex::new(begun(&schema, "BEGIN")?));
        let (connection, producer) = (open.clone(), store.clone());
        let worker = Worker::builder(impatient(&schema)?).handle("work", move |_, _| {
            let mut connection = connection.lock().map_err(|_| "poisoned")?;
            producer.on(&mut connection).put(keyed("successor"))?;
            verdict()
        });
        let report = worker.build()?.run_due()?;
        assert_eq!(
            report.done + report.retried + report.deferred + report.dead,
            1
        );
        open.lock()
            .expect("no handler panics")
            .batch_execute("COMMIT")?;

        let rows = store.jobs(JobFilter::all(), Paging::default())?.rows;
        assert_eq!(rows.iter().filter(|row| row.job.attempts == 0).count(), 1);
        store.put(keyed("last"))?;
        assert_eq!(
            (store.stats()?.counts.total(), drain(&store)?),
            (1, vec!["last".into()])
        );
    }
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_put_that_has_waited_for_a_claim_keeps_no_lock_on_its_job() -> Result<()> {
    let (schema, store) = outbox()?;
    store.put(keyed("claimed"))?;
    let (mut claiming, mut putting) = (begun(&schema, "BEGIN")?, begun(&schema, "BEGIN")?);
    let held = store.on(&mut claiming).claim(&work(1)?)?;
    let receipt = thread::scope(|scope| {
        let put = scope.spawn(|| store.on(&mut putting).put(keyed("successor")));
        await_session(&schema, "wait_event_type = 'Lock'")?;
        claiming.batch_execute("COMMIT")?;
        anyhow::Ok(joined(put)?)
    })?;
    assert!(receipt.created);
    assert_eq!(
        impatient(&schema)?.write(|tx| tx.settle(&done(&held)))?,
        [Fenced::Applied]
    );
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn an_old_snapshot_fails_rather_than_making_a_second_job() -> Result<()> {
    for is_key_known in [false, true] {
        let (schema, store) = outbox()?;
        if is_key_known {
            store.put(keyed("running"))?;
            store.write(|tx| tx.claim(&work(1)?))?;
        }
        let mut stale = begun(&schema, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")?;
        store.put(keyed("first"))?;
        assert_eq!(
            failure(store.on(&mut stale).put(keyed("second"))),
            Some(ErrorKind::Busy)
        );
    }
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn so_does_one_in_which_a_job_that_waits_again_is_running() -> Result<()> {
    let (schema, store) = outbox()?;
    let running = store.put(keyed("old"))?.id;
    claim(&store, 1)?;
    let mut stale = begun(&schema, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")?;
    let _ = store.release(running)?;
    let put = store.on(&mut stale).put(keyed("new"));
    assert_eq!(failure(put), Some(ErrorKind::Busy));
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_job_is_dropped_for_a_committed_successor_beside_an_open_put() -> Result<()> {
    let (schema, store) = outbox()?;
    let running = store.put(keyed("old"))?.id;
    claim(&store, 1)?;
    store.put(keyed("committed"))?;
    let mut open = begun(&schema, "BEGIN")?;
    store.on(&mut open).put(keyed("open"))?;
    assert_eq!(impatient(&schema)?.release(running)?, Released::Ended);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_repeated_put_of_a_workflow_takes_no_lock() -> Result<()> {
    let (schema, store) = outbox()?;
    let workflow = || Workflow::batch("w", [job("part")], job("zip"));
    store.put_workflow(workflow())?;
    let mut open = begun(&schema, "BEGIN")?;
    assert!(!store.on(&mut open).put_workflow(workflow())?.created);
    let worker = Worker::builder(impatient(&schema)?).handle("work", |_, _| Ok(()));
    assert_eq!(worker.build()?.run_due()?.done, 2);
    Ok(())
}

struct StoreErrors(mpsc::Sender<ErrorKind>);

impl Observer for StoreErrors {
    fn store_error(&self, error: &storage_core::Error) {
        self.0.send(error.kind()).ok();
    }
}

#[test]
#[ignore = "needs a server"]
fn a_locked_workflow_holds_up_no_other_kind() -> Result<()> {
    let (schema, store) = outbox()?;
    let parts = Step::new("parts").jobs((0..50).map(|_| job("part")));
    store.put_workflow(Workflow::new("w").step(parts))?;
    let last = store.jobs(JobFilter::all(), Paging::limit(1))?.rows[0]
        .job
        .id;
    let mut open = begun(&schema, "BEGIN")?;
    let _ = store.on(&mut open).cancel(last, false)?;
    store.put_all((0..200).map(|_| NewJob::new("plain", "")))?;

    let ((ran, plain_runs), (failed, errors)) = (mpsc::channel(), mpsc::channel());
    let worker = Worker::builder(impatient(&schema)?)
        .observer(StoreErrors(failed))
        .handle("work", |_, _| Ok(()))
        .handle("plain", move |_, _| Ok(ran.send(())?))
        .until(Until::Empty)
        .build()?;
    let running = thread::spawn(|| worker.run());
    let others = (0..200).try_for_each(|_| plain_runs.recv_timeout(PATIENCE));
    open.batch_execute("COMMIT")?;
    let report = running.join().expect("no handler panics")?;
    assert_eq!((others, report.done, report.lost), (Ok(()), 249, 0));
    assert_eq!(Vec::from_iter(errors.try_iter()), [ErrorKind::TimedOut]);
    Ok(())
}

/// Puts a workflow, and locks it in the connection that is returned with a member that expires.
fn lock_an_expiring_member(
    schema: &Schema,
    store: &PostgresStore,
) -> Result<(PgConnection, JobId)> {
    let parts = Step::new("parts").jobs([job("expires").expires(LEASE), job("cancelled")]);
    store.put_workflow(Workflow::new("w").step(parts))?;
    let newest = store.jobs(JobFilter::all(), Paging::limit(2))?.rows;
    let mut open = begun(schema, "BEGIN")?;
    let _ = store.on(&mut open).cancel(newest[0].job.id, false)?;
    Ok((open, newest[1].job.id))
}

#[test]
#[ignore = "needs a server"]
fn a_locked_workflow_holds_up_no_other_expiry() -> Result<()> {
    let ((schema, _), clock) = (outbox()?, ManualClock::default());
    let url = schema.url_with_setting("lock_timeout", "200");
    let store = PostgresStore::builder(url).clock(clock.clone()).open()?;
    let (_open, member) = lock_an_expiring_member(&schema, &store)?;
    let plain = store.put(job("plain").expires(LEASE))?.id;

    clock.advance(LEASE);
    keep_house(&store)?;
    assert!(store.dead_letter_of(plain)?.is_some() && store.job(member)?.is_some());
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn an_expiry_waits_its_turn_for_a_workflow_that_is_briefly_locked() -> Result<()> {
    let (schema, clock) = (Schema::new()?, ManualClock::default());
    let store = schema.builder().clock(clock.clone()).migrate()?;
    let (mut open, member) = lock_an_expiring_member(&schema, &store)?;
    // The server itself lets go of the lock once somebody waits, so no slow client can miss that.
    let commit_once_awaited = "
        SET LOCAL synchronous_commit = off;
        DO $$ BEGIN
            FOR look IN 1..6000 LOOP
                EXIT WHEN EXISTS (SELECT FROM pg_locks
                    WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid)));
                PERFORM pg_sleep(0.01);
            END LOOP;
        END $$;
        COMMIT";

    clock.advance(LEASE);
    thread::scope(|scope| {
        let committing = scope.spawn(|| open.batch_execute(commit_once_awaited));
        keep_house(&store)?;
        anyhow::Ok(joined(committing)?)
    })?;
    assert!(store.dead_letter_of(member)?.is_some());
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_probe_sees_a_lock_and_keeps_none() -> Result<()> {
    let (schema, store) = outbox()?;
    let keys = [b"key".to_vec()];
    let record = RecordChange::Put(Record::new(keys[0].clone(), b"value".into(), None));
    store.write(|tx| tx.edit(&mut |editor| editor.change(&[], std::slice::from_ref(&record))))?;
    let is_busy = |connection: &mut _, lock| {
        let mut values = Vec::new();
        store.on(connection).edit(&mut |editor| {
            values = editor.lock_records(&keys, lock)?.values;
            Ok(())
        })?;
        anyhow::Ok(values == [LockedValue::Busy])
    };
    let (mut first, mut second) = (begun(&schema, "BEGIN")?, begun(&schema, "BEGIN")?);
    assert!(!is_busy(&mut first, RecordLock::Probe)?);
    assert!(!is_busy(&mut second, RecordLock::IfFree)?);
    assert!(is_busy(&mut first, RecordLock::Probe)?);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn no_member_joins_its_ordering_key_before_a_locked_one() -> Result<()> {
    let (schema, store) = outbox()?;
    let ordered = ["1", "2", "3"].map(|label| job(label).ordering_key("o"));
    store.put_workflow(
        Workflow::new("w")
            .step(Step::new("first").job(NewJob::new("first", "")))
            .step(Step::new("ordered").jobs(ordered).after("first")),
    )?;
    let locked = store.jobs(JobFilter::all(), Paging::default())?.rows[2]
        .job
        .id;
    let mut open = begun(&schema, "BEGIN")?;
    let _ = store.on(&mut open).run_now(locked)?;
    let worker = || Worker::builder(store.clone()).handle("first", |_, _| Ok(()));
    worker().build()?.run_due()?;
    open.batch_execute("COMMIT")?;
    worker().build()?.run_due()?;
    assert_eq!(drain(&store)?, ["1", "2", "3"]);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn one_transaction_takes_more_keys_than_the_server_has_locks() -> Result<()> {
    let (_schema, store) = outbox()?;
    let jobs = || (0..20_000).map(|key| job("").coalesce(key.to_string(), OnWaiting::Update));
    let ids =
        |receipts: Vec<storage_core::Receipt>| Vec::from_iter(receipts.iter().map(|it| it.id));
    assert_eq!(ids(store.put_all(jobs())?), ids(store.put_all(jobs())?));
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_locked_member_delays_only_itself() -> Result<()> {
    let (schema, store) = outbox()?;
    let zip = || NewJob::new("zip", "");
    let workflow = Workflow::new("w")
        .step(Step::new("parts").job(job("part")))
        .step(Step::new("zips").jobs([zip(), zip()]).after("parts"));
    store.put_workflow(workflow)?;
    let locked = store.jobs(JobFilter::all(), Paging::default())?.rows[0]
        .job
        .id;
    let mut open = begun(&schema, "BEGIN")?;
    let _ = store.on(&mut open).run_now(locked)?;
    let run = || {
        Worker::builder(impatient(&schema)?)
            .handle("work", |_, _| Ok(()))
            .build()?
            .run_due()
            .map_err(anyhow::Error::from)
    };

    assert_eq!((run()?.done, store.stats()?.counts.available), (1, 1));
    open.batch_execute("COMMIT")?;
    run()?;
    assert_eq!(
        store.job(locked)?.map(|row| row.state),
        Some(JobState::Available)
    );
    Ok(())
}
