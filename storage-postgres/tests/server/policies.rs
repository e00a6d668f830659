//! Policies on the application's connection, behind a lock, and on format 1.

use anyhow::{Result, bail};
use diesel::Connection;
use diesel::connection::SimpleConnection;
use storage_core::backend::{Claimer, ReadGroups};
use storage_core::prelude::*;
use storage_core::worker::{Failure, Worker};
use storage_core::{ErrorKind, Kind, Pause, PolicyChange, Prefix};
use storage_postgres::PostgresStore;

use crate::steps::{LEASE, failure, format_1_sql, job, labels, outbox, work};
use crate::support::Schema;

fn policy() -> PolicyChange {
    PolicyChange::new("work")
}

#[test]
#[ignore = "needs a server"]
fn steering_commits_or_rolls_back_with_the_callers_transaction() -> Result<()> {
    let (schema, store) = outbox()?;
    let id = store.put(job("a"))?.id;
    for kept in [0, 1] {
        let result = schema.connect()?.transaction(|connection| {
            let mut outbox = store.on(connection);
            outbox.set_policy(policy().concurrency(2))?;
            outbox.set_pause(Pause::new("work").group("acme"))?;
            outbox.set_pause(Pause::new("other"))?;
            let _ = outbox.cancel(id, false)?;
            if kept == 1 { Ok(()) } else { bail!("declined") }
        });
        assert_eq!(result.is_ok(), kept == 1, "{result:?}");

        let (policies, pauses) = (store.policies()?.len(), store.pauses()?.len());
        let cancelled = usize::from(store.job(id)?.is_none());
        let paused = store.stats()?.paused.len();
        assert_eq!([policies, pauses, paused, cancelled], [kept; 4]);
    }
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_claim_that_is_stalled_under_a_policy_stops_no_other_kind() -> Result<()> {
    let (schema, store) = outbox()?;
    store.set_policy(policy().concurrency(9))?;
    store.set_policy(PolicyChange::new("other").concurrency(9))?;
    store.put_all([job("a"), job("b"), NewJob::new("other", "c")])?;
    let impatient = schema.url_with_setting("lock_timeout", "50");
    let impatient = PostgresStore::open(&impatient)?;
    let both = work(9)?.with_kind(Kind::new("other", 1)?, 9);
    let claim_both = || impatient.write(|tx| Claimer::new().claim(tx, &both));

    store.write(|tx| {
        Claimer::new().claim(tx, &work(1)?)?;
        assert_eq!(labels(&claim_both()?), ["c"]);
        anyhow::Ok(())
    })?;
    assert_eq!(labels(&claim_both()?), ["b"]);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn format_1_refuses_policies_until_it_is_migrated() -> Result<()> {
    let schema = Schema::new()?;
    schema.execute(&format_1_sql(&Prefix::default())?)?;
    let store = schema.builder().open()?;
    store.put_all([job("a"), job("b"), job("c")])?;
    let refused = store.set_policy(policy().concurrency(1));
    assert_eq!(failure(refused), Some(ErrorKind::NotMigrated));

    // A handler's pause cannot be kept, and its job's outcome still is.
    let pausing = |_, _| Err(Failure::permanent("no").pause_name(LEASE));
    let worker = Worker::builder(store.clone()).handle("work", pausing);
    assert_eq!(worker.build()?.run_due()?.dead, 3);

    schema.builder().migrate()?;
    assert!(store.set_policy(policy().concurrency(1))?);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_job_whose_group_cannot_be_read_dies_and_stops_no_other() -> Result<()> {
    let (schema, store) = outbox()?;
    store.set_policy(policy().fair(true))?;
    let bad = store.put_all((0..100).map(|n| job("").group((n % 2).to_string())))?[7].id;
    schema.execute(&format!(
        "UPDATE outbox_jobs SET group_name = '' WHERE id = '{bad}'"
    ))?;
    let worker = Worker::builder(store.clone()).handle("work", |_, _| Ok(()));
    assert_eq!(worker.build()?.run_due()?.done, 99);
    let counts = store.stats()?.counts;
    assert_eq!((counts.dead, counts.available), (1, 0));
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_keyed_job_is_seen_to_be_due_however_slow_the_poll() -> Result<()> {
    let (_schema, store) = outbox()?;
    store.put(job("a").ordering_key("k"))?;
    store.write(|tx| {
        let began = tx.now()?;
        tx.connection().batch_execute("SELECT pg_sleep(0.002)")?;
        let pending = tx.survey(&[Kind::new("work", 1)?], &[])?.pending;
        assert!(pending[0].1 <= began, "{pending:?} is after {began}");
        Ok(())
    })
}
