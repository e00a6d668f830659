//! What the hot statements read, by the server's own counters, whatever its statistics say.

use std::time::Duration;

use anyhow::{Context, Result};
use storage_core::backend::Claimer;
use storage_core::prelude::*;
use storage_core::worker::Worker;
use storage_core::{
    DeadFilter, ErrorText, HistoryFilter, JobFilter, JobOutcome, JobState, Kind, LeaseTtl,
    ManualClock, Page, Paging, PolicyChange, Verdict,
};
use storage_postgres::{PostgresStore, PostgresTx};

use crate::steps::{LEASE, claim, done, job, labels, outbox, work};
use crate::support::{Schema, number};

const BYSTANDERS: usize = 2000;
/// A step on one job reads a few rows, and the dead ones of earlier steps while another test holds a
/// snapshot. One that strays into the bystanders reads thousands.
const MOST_ROWS: i64 = 100;

const ROWS_READ: &str = "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
    WHERE relnamespace = current_schema()::regnamespace";
const NO_AUTOVACUUM: &str = "ALTER TABLE outbox_jobs SET (autovacuum_enabled = off)";
const ANALYZE: &str = "VACUUM ANALYZE outbox_jobs, outbox_unplaced, outbox_unique_keys,
    outbox_dead_letters, outbox_event_pages, outbox_paused_names";

fn reads_little<T>(
    tx: &mut PostgresTx,
    name: &str,
    step: impl FnOnce(&mut PostgresTx) -> storage_core::Result<T>,
) -> Result<T> {
    let before = number(tx.connection(), ROWS_READ)?;
    let result = step(tx)?;
    let rows = number(tx.connection(), ROWS_READ)? - before;
    assert!((1..=MOST_ROWS).contains(&rows), "{name} read {rows} rows");
    Ok(result)
}

/// Jobs that are scheduled, of another kind, blocked, paused and dead, and their keys.
fn add_bystanders(schema: &Schema, store: &PostgresStore) -> Result<()> {
    let tomorrow = Duration::from_secs(86_400);
    store.pause("paused")?;
    store.put(job("head").ordering_key("stuck").due(tomorrow))?;
    store.put_all((0..BYSTANDERS).flat_map(|n| {
        [
            job("scheduled").due(tomorrow).unique_key(n.to_string()),
            job("blocked").ordering_key("stuck"),
            NewJob::new("other", ""),
            NewJob::new("paused", ""),
        ]
    }))?;
    schema.execute(&format!(
        "INSERT INTO outbox_dead_letters (id, job, version, due, attempts, lapses, priority, name,
            reason, headers, payload)
        SELECT gen_random_uuid(), gen_random_uuid(), 1, 0, 1, 0, 2, 'work', '', '', ''
        FROM generate_series(1, {BYSTANDERS})"
    ))?;
    assert_eq!(claim(store, 1)?.len(), 0);
    Ok(())
}

/// Takes a job through every hot statement, once for each way to end.
fn check_steps(store: &PostgresStore, round: &str) -> Result<()> {
    let kinds = [Kind::new("work", 1)?, Kind::new("paused", 1)?];
    let wanted = work(1)?.with_kind(kinds[1].clone(), 1);
    let why = || ErrorText::new("failed");
    for verdict in [
        Verdict::Done,
        Verdict::Dead(why()),
        Verdict::Retry(LEASE.into(), why()),
    ] {
        store.write(|tx| {
            let key = format!("{round} {verdict:?}");
            let job = job("a").unique_key(&key).ordering_key(&key);
            reads_little(tx, "put", |tx| tx.put(job))?;
            reads_little(tx, "next due", |tx| tx.next_due(&kinds))?;
            let lease = reads_little(tx, "claim", |tx| tx.claim(&wanted))?[0].lease();
            reads_little(tx, "extend", |tx| {
                tx.extend(&[lease], LeaseTtl::new(2 * LEASE)?)
            })?;
            reads_little(tx, "settle", |tx| tx.settle(&[lease.settle(verdict)]))
        })?;
    }
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn no_hot_statement_reads_the_bystanders() -> Result<()> {
    let (schema, store) = outbox()?;
    schema.execute(NO_AUTOVACUUM)?;
    schema.execute(ANALYZE)?;
    // The session makes its plans while the tables are known to be empty, and keeps them.
    store.pause("paused")?;
    check_steps(&store, "empty")?;
    add_bystanders(&schema, &store)?;
    check_steps(&store, "old plans")?;
    check_steps(&schema.builder().open()?, "stale statistics")?;
    schema.execute(ANALYZE)?;
    check_steps(&store, "fresh statistics")
}

#[test]
#[ignore = "needs a server"]
fn with_stale_statistics_a_claim_of_one_leases_one() -> Result<()> {
    let (schema, store) = outbox()?;
    schema.execute(NO_AUTOVACUUM)?;
    store.put(job("only"))?;
    schema.execute(ANALYZE)?;
    store.put_all((1..1000).map(|_| job("more")))?;

    let leased = store.write(|tx| reads_little(tx, "claim", |tx| tx.claim(&work(1)?)))?;
    assert_eq!(leased.len(), 1);
    assert_eq!(store.stats()?.counts.processing, 1);
    store.write(|tx| reads_little(tx, "settle", |tx| tx.settle(&done(&leased))))?;
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_claim_under_a_policy_reads_no_backlog_twice() -> Result<()> {
    let (schema, _) = outbox()?;
    schema.execute(NO_AUTOVACUUM)?;
    schema.execute(ANALYZE)?;
    // A clock that stands still starts no review of the line, which reads thousands on purpose.
    let store = schema.builder().clock(ManualClock::default()).open()?;
    store.set_policy(PolicyChange::new("work").group_concurrency(1))?;
    let mut claimer = Claimer::new();
    store.put_all((0..BYSTANDERS).flat_map(|n| {
        let later = job("").group(n.to_string()).due(LEASE);
        [job("").group("saturated"), later]
    }))?;
    for _ in 0..3 {
        store.write(|tx| claimer.claim(tx, &work(2)?))?;
    }

    for statistics in ["SELECT 'stale'", ANALYZE] {
        schema.execute(statistics)?;
        store.put(job("small").group("small"))?;
        store.write(|tx| {
            let held = reads_little(tx, "claim", |tx| claimer.claim(tx, &work(2)?))?;
            assert_eq!(labels(&held), ["small"]);
            anyhow::Ok(tx.settle(&done(&held))?)
        })?;
    }
    Ok(())
}

fn check_two_pages<T>(
    tx: &mut PostgresTx,
    name: &str,
    list: impl Fn(&mut PostgresTx, Paging) -> storage_core::Result<Page<T>>,
) -> Result<()> {
    let mut paging = Paging::limit(3);
    for _ in 0..2 {
        let page = reads_little(tx, name, |tx| list(tx, paging))?;
        paging = Paging::limit(3).after(page.next.context("more pages")?);
    }
    Ok(())
}

fn check_pages(store: &PostgresStore) -> Result<()> {
    let paused = JobFilter::all().name("paused".parse()?);
    let available = paused.clone().state(JobState::Available);
    let dead = DeadFilter::all().kind(&Kind::new("work", 1)?);
    store.write(|tx| {
        for filter in [JobFilter::all(), paused, available] {
            let name = format!("a page of {filter:?}");
            check_two_pages(tx, &name, |tx, paging| tx.jobs(filter.clone(), paging))?;
        }
        check_two_pages(tx, "a page of dead letters", |tx, paging| {
            tx.dead_letters(dead.clone(), paging)
        })
    })
}

#[test]
#[ignore = "needs a server"]
fn a_page_reads_no_further_than_its_end() -> Result<()> {
    let (schema, store) = outbox()?;
    schema.execute(NO_AUTOVACUUM)?;
    add_bystanders(&schema, &store)?;
    check_pages(&store)?;
    schema.execute(ANALYZE)?;
    check_pages(&store)
}

#[test]
#[ignore = "needs a server"]
fn no_call_reads_the_rest_of_the_history() -> Result<()> {
    let (schema, store) = outbox()?;
    schema.execute(
        "ALTER TABLE outbox_history SET (autovacuum_enabled = off); ANALYZE outbox_history",
    )?;
    store.set_policy(PolicyChange::new("*").history(LEASE))?;
    let rare = store.put(NewJob::new("rare", "").group("rare"))?.id;
    let _ = store.cancel(rare, false)?;
    let all = HistoryFilter::all;
    let filters = [
        all(),
        all().try_name("rare")?,
        all().try_group("rare")?,
        all().try_name("rare")?.try_group("usual")?,
        all().try_name("work")?.try_group("rare")?,
        all().outcome(JobOutcome::Cancelled),
    ];
    let check = |store: &PostgresStore| {
        store.write(|tx| {
            reads_little(tx, "a lookup", |tx| tx.find_job(rare))?;
            for filter in &filters {
                reads_little(tx, &format!("{filter:?}"), |tx| {
                    tx.find_job(rare)?;
                    tx.job_history(filter.clone(), Paging::limit(3))
                })?;
            }
            let id = tx.put(job("a"))?.id;
            reads_little(tx, "a cancel", |tx| tx.cancel(id, false)).map(drop)
        })
    };
    // The session makes its plans while the table is nearly empty, and keeps them.
    check(&store)?;
    store.put_all(vec![job("").group("usual"); BYSTANDERS])?;
    let worker = Worker::builder(store.clone()).handle("work", |_, _| Ok(()));
    worker.batch(1000).build()?.run_due()?;
    check(&store)?;
    check(&schema.builder().open()?)?;
    schema.execute("ANALYZE outbox_history")?;
    check(&store)
}
