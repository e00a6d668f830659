//! A file of format version 1, which every later release must be able to finish.
//!
//! The committed file never changes. `write_sample` made it; for a new format, give that a new
//! file name, and keep a test for each.

use std::sync::mpsc::channel;
use std::time::Duration;

use anyhow::{Result, ensure};
use storage_core::backend::{CheckedJob, dispatch_step};
use storage_core::prelude::*;
use storage_core::worker::{Route, Worker};
use storage_core::{
    Claim, DeadFilter, ErrorKind, ErrorText, Event, JobState, Kind, LeaseTtl, LeasedJob,
    ManualClock, Priority, Target, Timestamp, Verdict,
};
use storage_sqlite::SqliteStore;

use crate::site::{NAME, Site, claim, failure, job};
use crate::support::{HOUR, Sql, assert_intact, dead_letters, queued};

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1.db");
const WRITTEN_AT: &str = "2026-01-01T00:00:00Z";

fn with_every_field() -> NewJob {
    NewJob::new((NAME, 2), b"\x00\xff".to_vec())
        .priority(Priority::High)
        .unique_key("every field")
        .ordering_key("ordre")
        .group("société")
        .header("traceparent", "00-4bf9-00f0-01")
}

/// Two steps of dispatch.
fn event() -> Event {
    let target = |n| Target::new("hook", format!("{n:04}")).snapshot(format!("address {n}"));
    Event::new("order-17", "paid", "{}").targets((0..1002).map(target))
}

fn open(site: &Site) -> Result<(SqliteStore, ManualClock)> {
    let clock = ManualClock::new(WRITTEN_AT.parse()?);
    let builder = SqliteStore::builder(site.database().pragma("page_size", 1024));
    Ok((builder.clock(clock.clone()).migrate()?, clock))
}

fn take(store: &SqliteStore, job: NewJob) -> Result<LeasedJob> {
    store.put(job)?;
    store.write(|tx| Ok(tx.claim(&claim(1)?)?.remove(0)))
}

fn end(store: &SqliteStore, job: NewJob, verdict: Verdict) -> Result<()> {
    let settlement = take(store, job)?.lease().settle(verdict);
    Ok(store.write(|tx| tx.settle(&[settlement])).map(drop)?)
}

#[test]
#[ignore = "it writes the sample if that is missing"]
fn write_sample() -> Result<()> {
    if std::fs::exists(SAMPLE)? {
        println!("{SAMPLE} exists, and is left as it is");
        return Ok(());
    }
    let site = Site::new()?;
    let (store, _clock) = open(&site)?;
    let error = ErrorText::new;
    end(&store, job("done").unique_key("done"), Verdict::Done)?;
    end(&store, job("replayed"), Verdict::Dead(error("a slip")))?;
    let dead = job("dead").unique_key("dead").header("from", "shop");
    end(&store, dead, Verdict::Dead(error("no such address")))?;
    let retry = Verdict::Retry((HOUR * 2).into(), error("timed out"));
    end(&store, job("retrying"), retry)?;
    take(&store, job("running").ordering_key("line"))?;
    store.put(job("blocked").ordering_key("line").priority(Priority::High))?;
    store.put(job("scheduled").due(HOUR * 3))?;
    store.put(job("low").priority(Priority::Low))?;
    store.put(job("available"))?;
    ensure!(store.replay(dead_letters(&store)?[1].id)?.is_some());
    store.put(with_every_field())?;
    store.put(NewJob::new("report", "paused"))?;
    store.pause("report")?;

    store.publish(event())?;
    store.write(|tx| {
        ensure!(dispatch_step(tx)? == Some(1000));
        let deliveries = Kind::new("fanout.hook.paid", 1)?;
        let most = Claim::new(999, LeaseTtl::new(HOUR)?)?.with_kind(deliveries, 999);
        let done = tx.claim(&most)?.into_iter();
        tx.settle(&Vec::from_iter(
            done.map(|it| it.lease().settle(Verdict::Done)),
        ))?;
        Ok(())
    })?;
    Ok(site.connect()?.vacuum_into(None, SAMPLE)?)
}

type Sample = (Site, SqliteStore, ManualClock);

/// Runs `check` on the sample as it is, and on one that is upgraded.
fn on_each_format(check: fn(Sample) -> Result<()>) -> Result<()> {
    for format in [1, 2] {
        let site = Site::new()?;
        std::fs::write(site.path(), std::fs::read(SAMPLE)?)?;
        let (store, clock) = open_at(&site, format)?;
        let newest = "SELECT max(version) FROM outbox_migrations";
        assert_eq!(site.connect()?.integers(newest)?, [format]);
        check((site, store, clock))?;
    }
    Ok(())
}

fn open_at(site: &Site, format: i64) -> Result<(SqliteStore, ManualClock)> {
    if format > 1 {
        return open(site);
    }
    let clock = ManualClock::new(WRITTEN_AT.parse()?);
    let builder = SqliteStore::builder(site.database()).clock(clock.clone());
    Ok((builder.open()?, clock))
}

#[test]
fn version_1_reads_as_it_was_written() -> Result<()> {
    on_each_format(|(_site, store, _clock)| {
        let stats = store.stats()?;
        let counts = &stats.counts;
        assert_eq!((counts.available, counts.scheduled), (7, 2));
        assert_eq!((counts.blocked, counts.processing, counts.dead), (1, 1, 1));
        assert_eq!(
            Vec::from_iter(stats.paused.iter().map(|it| it.as_str())),
            ["report"]
        );

        let stored = store.job_by_key("every field")?.unwrap();
        let written_at: Timestamp = WRITTEN_AT.parse()?;
        let expected = CheckedJob::new(with_every_field())?;
        assert_eq!(stored.job, expected.to_job(stored.job.id, written_at));
        assert!(stored.job.id.to_string().starts_with("019b76da-a800-7"));
        assert_eq!(stored.state, JobState::Available);

        let letter = dead_letters(&store)?.remove(0);
        assert_eq!(letter.reason.as_str(), "no such address");
        assert_eq!((letter.died_at, letter.job.attempts), (written_at, 1));
        assert_eq!(letter.job.headers.get("from"), Some("shop"));
        Ok(())
    })
}

#[test]
fn version_1_still_knows_its_keys() -> Result<()> {
    on_each_format(|(_site, store, _clock)| {
        for key in ["done", "dead"] {
            assert!(!store.put(job(key).unique_key(key))?.created, "{key}");
            let other = store.put(job("other").unique_key(key));
            assert_eq!(failure(other), Some(ErrorKind::Conflict), "{key}");
        }
        assert!(!store.put(with_every_field())?.created);
        assert!(!store.publish(event())?.created);
        assert_eq!(store.prune_keys(Duration::ZERO)?.total()?, 1);
        Ok(())
    })
}

#[test]
fn the_work_of_version_1_is_finished_in_order() -> Result<()> {
    on_each_format(|(_site, store, clock)| {
        let ((ran, runs), (delivered, deliveries)) = (channel(), channel());
        let mut worker = Worker::builder(store.clone()).dispatch_fanout();
        for kind in [(NAME, 1), ("report", 1)] {
            let ran = ran.clone();
            worker = worker.handle(kind, move |payload, context| {
                let (name, job) = (str::from_utf8(&payload)?, context.job());
                let error = job.last_error.as_ref().map_or("", ErrorText::as_str);
                let line = format!("{name} {}/{} {error}", job.attempts, job.lapses);
                Ok(ran.send(line.trim_end().to_owned())?)
            });
        }
        let mut worker = worker
            .handle((NAME, 2), |_, _| Ok(()))
            .handle(Route::deliveries("hook", "paid", 1), move |it, _| {
                let snapshot = str::from_utf8(&it.target.snapshot)?;
                Ok(delivered.send(format!("{} {snapshot} {}", it.event.id, it.id))?)
            })
            .build()?;
        let mut run = || worker.run_due().map(|_| Vec::from_iter(runs.try_iter()));

        assert_eq!(run()?, ["available 1/0", "replayed 1/0", "low 1/0"]);
        let expected = [
            "order-17 address 999 ac20e268-6ed4-8682-b2a4-d66dc976a2b9",
            "order-17 address 1000 116ba1b8-3023-8120-9ad6-a2ca7962dc94",
            "order-17 address 1001 4d922877-bef8-8be9-874e-680fc08d1a01",
        ];
        assert_eq!(Vec::from_iter(deliveries.try_iter()), expected);
        clock.advance(HOUR);
        assert_eq!(run()?, ["running 1/1", "blocked 1/0"]);
        clock.advance(HOUR * 2);
        assert_eq!(run()?, ["retrying 2/0 timed out", "scheduled 1/0"]);
        store.resume("report")?;
        assert_eq!(run()?, ["paused 1/0"]);
        assert_eq!(store.replay_all(DeadFilter::all())?.total()?, 1);
        assert_eq!(run()?, ["dead 1/0"]);

        assert_eq!((queued(&store)?, dead_letters(&store)?), (0, vec![]));
        assert_intact(&store)
    })
}
