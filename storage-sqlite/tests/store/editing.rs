//! Coalescing, expiry and workflows on a connection that the application owns, on format 1, and what
//! they cost.

use anyhow::Result;
use storage_core::prelude::*;
use storage_core::worker::{Route, Worker};
use storage_core::{ErrorKind, JobFilter, OnWaiting, Prefix, Step, Workflow};
use storage_sqlite::{SqliteStore, migration_sql, migration_sql_after};

use crate::costs::{Metered, assert_claims_ignore};
use crate::site::{NAME, Site, failure, job, payloads};
use crate::support::{HOUR, Sql, size};

#[test]
fn every_call_commits_or_rolls_back_with_the_callers_transaction() -> Result<()> {
    let site = Site::new()?;
    let (store, mut conn) = (site.store()?, site.connect()?);
    let moved = store.put(job("moved").unique_key("u"))?.id;
    store.put_all([
        job("old").coalesce("k", OnWaiting::Keep),
        job("cancelled").group("g"),
    ])?;
    store.put_workflow(Workflow::batch("cancelled", [job("member")], job("member")))?;
    let before = store.jobs(JobFilter::all(), storage_core::Paging::default())?;
    for end in ["ROLLBACK", "COMMIT"] {
        assert_eq!(
            store.jobs(JobFilter::all(), storage_core::Paging::default())?,
            before
        );
        conn.run("BEGIN")?;
        let mut outbox = store.on(&mut conn);
        outbox.put(job("new").coalesce("k", OnWaiting::Update).expires(HOUR))?;
        assert!(
            outbox
                .put_workflow(Workflow::batch("w", [job("part")], job("zip")))?
                .created
        );
        let other = outbox.put_workflow(Workflow::batch("w", [job("other")], job("zip")));
        assert_eq!(failure(other), Some(ErrorKind::Conflict));
        let _ = outbox.reschedule(moved, HOUR)?;
        assert!(outbox.forget_key("u")? && outbox.cancel_workflow("cancelled")?);
        assert_eq!(outbox.cancel_all(JobFilter::all().try_group("g")?)?, 1);
        conn.run(end)?;
    }
    assert_eq!(payloads(&store)?, ["moved", "new", "part", "zip"]);
    assert_eq!(
        (store.stats()?.counts.scheduled, store.job_by_key("u")?),
        (1, None)
    );
    Ok(())
}

#[test]
fn a_call_that_fails_halfway_leaves_nothing_whether_or_not_a_transaction_is_open() -> Result<()> {
    let site = Site::new()?;
    let (store, mut conn) = (site.store()?, site.connect()?);
    conn.run("CREATE TRIGGER refuse BEFORE INSERT ON outbox_records BEGIN SELECT RAISE(ABORT, 'no'); END")?;
    for (begin, end) in [("SELECT 1", "SELECT 1"), ("BEGIN", "COMMIT")] {
        conn.run(begin)?;
        assert!(store.on(&mut conn).put(job("a").expires(HOUR)).is_err());
        assert!(
            store
                .on(&mut conn)
                .put_workflow(Workflow::batch("w", [job("a")], job("b")))
                .is_err()
        );
        conn.run(end)?;
        assert_eq!(payloads(&store)?, [""; 0]);
    }
    Ok(())
}

#[test]
fn a_route_that_holds_keys_is_refused_on_format_1_before_any_claim() -> Result<()> {
    let (site, prefix) = (Site::new()?, Prefix::default());
    let (all, later) = (migration_sql(&prefix), migration_sql_after(&prefix, 1)?);
    site.connect()?.run(&all[..all.len() - later.len()])?;
    let store = SqliteStore::builder(site.path()).open()?;
    let id = store.put(job("a").ordering_key("k"))?.id;
    let worker = Worker::builder(store.clone()).handle(Route::raw(NAME).hold_key(), |_, _| Ok(()));
    assert_eq!(failure(worker.build()?.run()), Some(ErrorKind::NotMigrated));
    assert_eq!(store.job(id)?.map(|row| row.job.attempts), Some(0));
    Ok(())
}

#[test]
fn a_claim_does_not_pay_for_members_that_wait() -> Result<()> {
    assert_claims_ignore(|store, jobs| {
        let id = store.stats()?.counts.total().to_string();
        let first = Step::new("first").job(job("").due(HOUR * 1000));
        let waiting = Step::new("rest")
            .jobs(vec![job("").ordering_key("mine"); jobs])
            .after("first");
        Ok(store
            .put_workflow(Workflow::new(id).step(first).step(waiting))
            .map(drop)?)
    })
}

#[test]
fn the_end_of_a_member_and_a_look_at_the_counts_cost_the_same_at_any_size() -> Result<()> {
    let costs = |jobs: usize| -> Result<_> {
        let metered = Metered::new()?;
        let store = &metered.store;
        let mine = [job("").due(HOUR / 3600), job("").due(HOUR / 1800)];
        let parts = mine.into_iter().chain(vec![NewJob::new("other", ""); jobs]);
        store.put_workflow(Workflow::batch("w", parts, job("")))?;
        let mut worker = Worker::builder(store.clone())
            .unlisted()
            .handle(NAME, |_, _| Ok(()))
            .build()?;
        let mut pass = || {
            metered.clock.advance(HOUR / 3600);
            assert_eq!(worker.run_due()?.done, 1);
            Ok(store.workflow("w")?)
        };
        // The first pass prepares statements, which takes instructions too.
        pass()?;
        Ok(metered.cost(pass)?.0)
    };
    let (few, many) = (costs(100)?, costs(size(20_000, 999_000))?);
    assert!(
        few > 0 && many <= few + 10,
        "{few} instructions, then {many}"
    );
    Ok(())
}

#[test]
fn two_steps_cost_their_sum_and_a_chain_its_length() -> Result<()> {
    let cost_of_a_job = |steps: usize, jobs: usize| -> Result<_> {
        let metered = Metered::new()?;
        let step = |number: usize| {
            let step = Step::new(number.to_string()).jobs(vec![job(""); jobs]);
            number
                .checked_sub(1)
                .into_iter()
                .fold(step, |step, it| step.after(it.to_string()))
        };
        let worker = Worker::builder(metered.store.clone())
            .batch(32)
            .handle(NAME, |_, _| Ok(()));
        let (cost, report) = metered.cost(|| {
            metered.store.put_workflow(
                (0..steps)
                    .map(step)
                    .fold(Workflow::new("w"), Workflow::step),
            )?;
            Ok(worker.build()?.run_due()?)
        })?;
        assert_eq!(report.done, (steps * jobs) as u64);
        Ok(cost / (steps * jobs))
    };
    for (small, large) in [((2, 200), (2, 2000)), ((100, 1), (1000, 1))] {
        let (small, large) = (
            cost_of_a_job(small.0, small.1)?,
            cost_of_a_job(large.0, large.1)?,
        );
        assert!(
            large * 10 <= small * 11,
            "{small} instructions a job, then {large}"
        );
    }
    Ok(())
}
