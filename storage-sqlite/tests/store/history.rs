//! History on the application's connection, on damaged rows and in a full file, and what it costs.

use std::time::Duration;

use anyhow::{Context, Result};
use storage_core::backend::{Position, Sweep};
use storage_core::prelude::*;
use storage_core::worker::{Failure, Until, Worker};
use storage_core::{
    Cancelled, DeadFilter, DeadLetterStore, HistoryFilter, JobOutcome, JobStatus, ManualClock,
    Paging, PolicyChange,
};
use storage_sqlite::SqliteStore;

use crate::costs::Metered;
use crate::site::{NAME, Running, Site, finish_due, job};
use crate::support::{HOUR, Sql, assert_intact, dead_letters, queued, size};

fn keep_history(store: &SqliteStore) -> Result<()> {
    Ok(store
        .set_policy(PolicyChange::new("*").history(HOUR))
        .map(drop)?)
}

fn records(store: &SqliteStore) -> Result<usize> {
    Ok(store
        .history(HistoryFilter::all(), Paging::limit(1000))?
        .rows
        .len())
}

#[test]
fn a_cancel_and_a_replay_are_recorded_with_the_callers_transaction() -> Result<()> {
    let site = Site::new()?;
    let (store, mut conn) = (site.store()?, site.connect()?);
    keep_history(&store)?;
    let dead = store.put(job("dead"))?.id;
    let worker = Worker::builder(store.clone()).handle(NAME, |_, _| Err(Failure::permanent("no")));
    worker.build()?.run_due()?;
    let (letter, waiting) = (
        dead_letters(&store)?.remove(0),
        store.put(job("waiting"))?.id,
    );

    for (end, expected) in [
        ("ROLLBACK", [Some(JobOutcome::Dead), None]),
        ("COMMIT", [None, Some(JobOutcome::Cancelled)]),
    ] {
        conn.run("BEGIN")?;
        let mut outbox = store.on(&mut conn);
        assert_eq!(outbox.cancel(waiting, false)?, Cancelled::Removed);
        outbox.replay_batch(&Sweep::new(DeadFilter::all(), Position::from(&letter), 1))?;
        conn.run(end)?;
        let outcome = |id| anyhow::Ok(store.find_job(id)?.context("unknown")?.outcome());
        assert_eq!([outcome(dead)?, outcome(waiting)?], expected);
        assert_eq!(records(&store)?, 1);
    }
    Ok(())
}

#[test]
fn a_row_that_cannot_be_read_has_its_death_or_its_cancel_recorded() -> Result<()> {
    for change in ["headers = x'ff'", "attempts = -1", "job_group = ''"] {
        for fair in [false, true] {
            let site = Site::new()?;
            let store = site.store()?;
            store.set_policy(PolicyChange::new("*").history(HOUR).fair(fair))?;
            let receipts = store.put_all([job(0), job(0), job(1)])?;
            let sql = format!("UPDATE outbox_jobs SET {change} WHERE payload = CAST('0' AS BLOB)");
            site.connect()?.run(&sql)?;
            let _ = store.cancel(receipts[0].id, false)?;
            assert_eq!(finish_due(&store)?, 1);

            let mut ends = store.history(HistoryFilter::all(), Paging::default())?.rows;
            ends.sort_by_key(|record| record.job.id);
            let outcomes = Vec::from_iter(ends.iter().filter_map(|it| it.outcome()));
            assert_eq!(
                outcomes,
                [JobOutcome::Cancelled, JobOutcome::Dead, JobOutcome::Done]
            );
            let JobStatus::Ended {
                reason: Some(reason),
                ..
            } = &ends[1].status
            else {
                panic!("{change}: {ends:?}");
            };
            assert!(reason.as_str().contains("cannot be read"), "{reason}");
        }
    }
    Ok(())
}

#[test]
fn a_damaged_record_keeps_no_job_from_ending_and_no_page_from_being_read() -> Result<()> {
    for change in [
        "data = x'ff'",
        "name = ''",
        "job_group = CAST(x'ff' AS TEXT)",
        "outcome = 99",
    ] {
        let site = Site::new()?;
        let store = site.store()?;
        keep_history(&store)?;
        let retried = store.put_all([job("again"), job("")])?[0].id;
        let worker = Worker::builder(store.clone()).handle(NAME, |payload, _| match *payload {
            [] => Ok(()),
            _ => Err(Failure::defer(HOUR)),
        });
        worker.build()?.run_due()?;
        site.connect()?
            .run(&format!("UPDATE outbox_history SET {change}"))?;

        let _ = store.run_now(retried)?;
        assert_eq!(finish_due(&store)?, 1, "{change}");
        let record = store.find_job(retried)?.context(change)?;
        assert_eq!(record.outcome(), Some(JobOutcome::Done), "{change}");
        assert!(records(&store)? >= 1, "{change}");
    }
    Ok(())
}

#[test]
fn in_a_full_file_every_job_ends_and_only_records_are_lost() -> Result<()> {
    for in_transaction in [false, true] {
        let site = Site::new()?;
        let store =
            SqliteStore::builder(site.database().pragma("max_page_count", 120)).migrate()?;
        keep_history(&store)?;
        let first = store.put(job("x"))?.id;
        for size in [100, 10, 1] {
            while store.put_all(vec![job("x"); size]).is_ok() {}
        }
        assert_eq!(store.cancel(first, false)?, Cancelled::Removed);
        let jobs = queued(&store)?;

        let (worker, result) = (Worker::builder(store.clone()).batch(20), [0; 3000]);
        let worker = if in_transaction {
            worker.handle_in_transaction(NAME, move |_, context, _| {
                context.set_result(result);
                Ok(())
            })
        } else {
            worker.handle(NAME, move |_, context| {
                context.set_result(result);
                Ok(())
            })
        };
        let report = Running::start(worker.until(Until::Empty))?.join()??;
        assert_eq!(
            (report.done, report.dead, queued(&store)?),
            (jobs as u64, 0, 0)
        );
        assert!((1..jobs).contains(&records(&store)?));
        assert_intact(&store)?;
    }
    Ok(())
}

#[test]
fn a_lookup_and_a_page_cost_the_same_in_any_history() -> Result<()> {
    let metered = Metered::new()?;
    let Metered { store, clock, .. } = &metered;
    keep_history(store)?;
    let oldest = store.put(job("").group("rare"))?.id;
    let _ = store.cancel(store.put(NewJob::new("rare", ""))?.id, false)?;
    let all = HistoryFilter::all;
    let filters = [
        all(),
        all().try_name("rare")?,
        all().try_group("rare")?,
        all().try_name(NAME)?.try_group("rare")?,
        all().outcome(JobOutcome::Cancelled),
    ];
    let cost_after = |jobs| {
        clock.advance(Duration::from_millis(1));
        store.put_all(vec![job("").group("usual"); jobs])?;
        finish_due(store)?;
        let read = || {
            store.find_job(oldest)?.context("unknown")?;
            for filter in &filters {
                assert!(
                    !store
                        .history(filter.clone(), Paging::limit(5))?
                        .rows
                        .is_empty()
                );
            }
            Ok(())
        };
        // The first reading prepares statements.
        read()?;
        anyhow::Ok(metered.cost(read)?.0)
    };
    let (few, many) = (cost_after(20)?, cost_after(size(3000, 1_000_000))?);
    assert!(few > 0 && many <= few + 10, "{few}, then {many}");
    Ok(())
}

#[test]
fn with_a_short_history_the_file_keeps_a_steady_size() -> Result<()> {
    let (site, clock) = (Site::new()?, ManualClock::default());
    let store = SqliteStore::builder(site.path())
        .clock(clock.clone())
        .migrate()?;
    keep_history(&store)?;
    let pages = || anyhow::Ok(store.read(|tx| tx.connection().integers("PRAGMA page_count"))?[0]);
    let (rounds, mut early) = (size(60, 10_000), 0);
    for round in 0..rounds {
        store.put_all((0..100).map(|n| job("").group(format!("{round} {}", n % 7))))?;
        assert_eq!(finish_due(&store)?, 100);
        clock.advance(HOUR / 5);
        if round == rounds / 4 {
            early = pages()?;
        }
    }
    let late = pages()?;
    println!("{early} pages after a quarter, {late} at the end");
    assert!(late <= early + early / 10, "from {early} pages to {late}");
    assert_eq!(records(&store)?, 500);
    Ok(())
}
