//! The short steps that tests are written in. A job is labelled by its payload.

use std::time::Duration;

use anyhow::{Context, Result};
use diesel::PgConnection;
use diesel::connection::SimpleConnection;
use storage_core::prelude::*;
use storage_core::worker::Worker;
use storage_core::{Claim, ErrorKind, Kind, LeaseTtl, LeasedJob, Prefix, Settlement, Verdict};
use storage_postgres::{PostgresBuilder, PostgresStore, migration_sql, migration_sql_after};

use crate::support::{Schema, eventually, number};

pub(crate) const LEASE: Duration = Duration::from_secs(3600);

/// A migrated outbox on the server's clock.
pub(crate) fn outbox() -> Result<(Schema, PostgresStore)> {
    let schema = Schema::new()?;
    let store = schema.builder().migrate()?;
    Ok((schema, store))
}

/// Channels and the migrations' lock belong to the database, so only a prefix keeps other tests away.
pub(crate) fn own_prefix(schema: &Schema) -> Result<Prefix> {
    Ok(Prefix::new(&format!("{}_", schema.name))?)
}

/// The SQL that release 1 runs on an empty database.
pub(crate) fn format_1_sql(prefix: &Prefix) -> Result<String> {
    let (all, later) = (migration_sql(prefix), migration_sql_after(prefix, 1)?);
    Ok(all.strip_suffix(&later).context("not a suffix")?.to_owned())
}

/// A store that cannot count pages takes every full pass for slow, so even small tests use places.
pub(crate) fn always_remembering(schema: &Schema) -> PostgresBuilder {
    PostgresStore::builder(schema.url_with_setting("track_counts", "off"))
}

/// A connection that has run `begin`.
pub(crate) fn begun(schema: &Schema, begin: &str) -> Result<PgConnection> {
    let mut connection = schema.connect()?;
    connection.batch_execute(begin)?;
    Ok(connection)
}

pub(crate) fn job(label: &str) -> NewJob {
    NewJob::new("work", label)
}

/// Enough bytes that a put takes several statements.
pub(crate) fn bulky_jobs() -> impl Iterator<Item = NewJob> {
    (0..3).map(|_| NewJob::new("bulky", vec![0; 11 << 20]))
}

pub(crate) fn work(jobs: usize) -> storage_core::Result<Claim> {
    Ok(Claim::new(jobs, LeaseTtl::new(LEASE)?)?.with_kind(Kind::new("work", 1)?, jobs))
}

pub(crate) fn claim(store: &PostgresStore, jobs: usize) -> storage_core::Result<Vec<LeasedJob>> {
    store.write(|tx| tx.claim(&work(jobs)?))
}

pub(crate) fn done(jobs: &[LeasedJob]) -> Vec<Settlement> {
    let done = |job: &LeasedJob| job.lease().settle(Verdict::Done);
    jobs.iter().map(done).collect()
}

pub(crate) fn labels(jobs: &[LeasedJob]) -> Vec<String> {
    let label = |leased: &LeasedJob| String::from_utf8_lossy(&leased.job.payload).into_owned();
    jobs.iter().map(label).collect()
}

/// Claims and finishes until nothing is due.
pub(crate) fn drain(store: &PostgresStore) -> Result<Vec<String>> {
    let mut finished = Vec::new();
    loop {
        let jobs = claim(store, 1000)?;
        if jobs.is_empty() {
            return Ok(finished);
        }
        store.write(|tx| tx.settle(&done(&jobs)))?;
        finished.extend(labels(&jobs));
    }
}

/// Runs no job. The worker is unlisted, since writing its entry would purge expired records too.
pub(crate) fn keep_house(store: &PostgresStore) -> Result<()> {
    let worker = Worker::builder(store.clone()).handle("other", |_, _| Ok(()));
    Ok(worker.unlisted().build()?.run_due().map(drop)?)
}

pub(crate) fn failure<T>(result: storage_core::Result<T>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

/// Returns once a session of `schema` meets `condition`.
pub(crate) fn await_session(schema: &Schema, condition: &str) -> Result<()> {
    let sql = format!("SELECT count(*) FROM ({}) s", schema.sessions(condition));
    let mut connection = schema.connect()?;
    eventually(condition, || Ok(number(&mut connection, &sql)? > 0))
}

pub(crate) const WAITS_FOR_LOCK: &str = "wait_event_type = 'Lock'";

pub(crate) fn joined<T>(thread: std::thread::ScopedJoinHandle<'_, T>) -> T {
    (thread.join()).unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
