//! Each transaction of a replay, purge or prune is short, whatever the rows are like.

use std::num::NonZeroU32;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Result;
use diesel::Connection;
use diesel::connection::{InstrumentationEvent, SimpleConnection};
use diesel::sqlite::ProgressDecision;
use storage_core::prelude::*;
use storage_core::worker::Worker;
use storage_core::{
    Batches, Claim, Clock, DeadFilter, ErrorText, Event, Kind, LeaseTtl, ManualClock, Target,
    Verdict,
};
use storage_sqlite::SqliteStore;

use crate::site::{NAME, Site, job};
use crate::support::{HOUR, size};

/// Ends every job of `kind` with `verdict`.
fn end_all(store: &SqliteStore, kind: Kind, verdict: &Verdict) -> Result<()> {
    let claim = Claim::new(1000, LeaseTtl::new(HOUR)?)?.with_kind(kind, 1000);
    let end = |tx: &mut storage_sqlite::SqliteTx| {
        let claimed = tx.claim(&claim)?;
        let ends = claimed.iter().map(|it| it.lease().settle(verdict.clone()));
        tx.settle(&Vec::from_iter(ends))
    };
    while !store.write(end)?.is_empty() {}
    Ok(())
}

fn bury(store: &SqliteStore, name: &str) -> Result<()> {
    end_all(
        store,
        Kind::new(name, 1)?,
        &Verdict::Dead(ErrorText::new("no")),
    )
}

fn sizes(batches: Batches) -> Result<Vec<usize>> {
    Ok(batches.collect::<Result<_, _>>()?)
}

#[test]
fn a_batch_takes_four_mebibytes_or_one_letter() -> Result<()> {
    let site = Site::new()?;
    let store = site.store()?;
    let of = |bytes| NewJob::new(NAME, vec![0_u8; bytes]);
    store.put_all([1_500_000, 1_500_000, 1_500_000, 5_000_000, 1, 1].map(of))?;
    bury(&store, NAME)?;
    assert_eq!(sizes(store.replay_all(DeadFilter::all())?)?, [2, 1, 1, 2]);
    bury(&store, NAME)?;
    assert_eq!(sizes(store.purge_all(DeadFilter::all())?)?, [2, 1, 1, 2]);
    Ok(())
}

#[test]
fn headers_and_the_pages_of_events_count() -> Result<()> {
    let site = Site::new()?;
    let store = site.store()?;
    store.put_all(vec![job("").header("big", "x".repeat(60_000)); 100])?;
    bury(&store, NAME)?;
    assert_eq!(sizes(store.purge_all(DeadFilter::all())?)?, [69, 31]);

    for id in ["1", "2", "3"] {
        let target = |n: u32| Target::new("hook", n.to_string()).snapshot(vec![0_u8; 15_000]);
        store.publish(Event::new(id, "paid", "").targets((0..100).map(target)))?;
    }
    end_all(&store, Kind::event(), &Verdict::Dead(ErrorText::new("no")))?;
    assert_eq!(sizes(store.purge_all(DeadFilter::all())?)?, [2, 1]);
    Ok(())
}

#[test]
fn a_letter_from_the_future_does_not_move_the_cutoff_of_another_name() -> Result<()> {
    let (site, clock) = (Site::new()?, ManualClock::default());
    let store = SqliteStore::builder(site.path())
        .clock(clock.clone())
        .migrate()?;
    let now = clock.now();
    clock.advance(HOUR);
    store.put(NewJob::new("other", ""))?;
    bury(&store, "other")?;
    clock.set(now);
    store.put(job("before"))?;
    bury(&store, NAME)?;
    let purge = store.purge_all(DeadFilter::all().name(NAME.parse()?))?;
    store.put(job("after"))?;
    bury(&store, NAME)?;
    assert_eq!(purge.total()?, 1);
    Ok(())
}

/// SQLite's instructions in the current transaction and in the longest, and how many had the lock.
#[derive(Clone, Copy, Debug, Default)]
struct Meter {
    current: usize,
    longest: usize,
    writes: usize,
}

/// Meters `sweep` on a store that `fill` has filled, all within one millisecond.
fn meter(
    fill: impl FnOnce(&SqliteStore) -> Result<()>,
    sweep: impl FnOnce(&SqliteStore) -> Result<()>,
) -> Result<Meter> {
    let (site, clock) = (Site::new()?, ManualClock::default());
    fill(
        &SqliteStore::builder(site.path())
            .clock(clock.clone())
            .migrate()?,
    )?;
    let meter = Arc::new(Mutex::new(Meter::default()));
    let shared = Arc::clone(&meter);
    let database = site.database().on_open(move |conn| {
        let meter = Arc::clone(&shared);
        conn.on_progress(NonZeroU32::MIN, move || {
            let mut meter = meter.lock().unwrap_or_else(PoisonError::into_inner);
            meter.current += 1;
            meter.longest = meter.longest.max(meter.current);
            ProgressDecision::Continue
        });
        let meter = Arc::clone(&shared);
        conn.set_instrumentation(move |event: InstrumentationEvent<'_>| {
            if let InstrumentationEvent::StartQuery { query, .. } = event
                && let Some(mode) = query.to_string().strip_prefix("BEGIN")
            {
                let mut meter = meter.lock().unwrap_or_else(PoisonError::into_inner);
                meter.current = 0;
                meter.writes += usize::from(mode.starts_with(" IMMEDIATE"));
            }
        });
        Ok(())
    });
    sweep(&SqliteStore::builder(database).clock(clock).open()?)?;
    Ok(*meter.lock().unwrap_or_else(PoisonError::into_inner))
}

/// `run` sweeps 3 rows that lie among as many others as it is given.
fn assert_bounded(run: impl Fn(usize) -> Result<Meter>) -> Result<()> {
    let (few, many) = (run(4000)?, run(size(12_000, 500_000))?);
    println!("{few:?} among few, {many:?} among many");
    assert!(few.longest > 0 && many.longest <= few.longest + few.longest / 10);
    assert!((1..=3).contains(&many.writes));
    Ok(())
}

#[test]
fn a_filtered_replay_or_purge_passes_over_other_letters_in_steps() -> Result<()> {
    let fill = |store: &SqliteStore, others: usize| {
        for _ in 0..3 {
            store.put(NewJob::new("rare", "").group("rare"))?;
            bury(store, "rare")?;
            store.put_all(vec![job(""); others / 3])?;
            bury(store, NAME)?;
        }
        Ok(())
    };
    let by_name = DeadFilter::all().name("rare".parse()?);
    let by_group = DeadFilter::all().group("rare".parse()?);
    let replay = |store: &SqliteStore| {
        assert_eq!(store.replay_all(by_name.clone())?.total()?, 3);
        Ok(())
    };
    let purge = |store: &SqliteStore| {
        assert_eq!(store.purge_all(by_group.clone())?.total()?, 3);
        Ok(())
    };
    assert_bounded(|others| meter(|store| fill(store, others), replay))?;
    assert_bounded(|others| meter(|store| fill(store, others), purge))
}

fn fill_with_keys(store: &SqliteStore, live: usize) -> Result<()> {
    for part in 0..3 {
        store.put_all((0..live / 3).map(|n| job("").unique_key(format!("{part} {n}"))))?;
        store.put(NewJob::new("rare", "").unique_key(part.to_string()))?;
    }
    end_all(store, Kind::new("rare", 1)?, &Verdict::Done)
}

#[test]
fn a_prune_passes_over_the_live_keys_of_one_millisecond_in_steps() -> Result<()> {
    let prune = |store: &SqliteStore| {
        assert_eq!(store.prune_keys(Duration::ZERO)?.total()?, 3);
        Ok(())
    };
    assert_bounded(|live| meter(|store| fill_with_keys(store, live), prune))
}

#[test]
fn so_does_the_prune_of_a_worker() -> Result<()> {
    let prune = |store: &SqliteStore| {
        let worker = Worker::builder(store.clone()).retain_keys(Duration::ZERO);
        worker.unlisted().build()?.run_due()?;
        assert_eq!(store.prune_keys(Duration::ZERO)?.total()?, 0);
        Ok(())
    };
    assert_bounded(|live| meter(|store| fill_with_keys(store, live), prune))
}

#[test]
fn a_damaged_id_does_not_keep_a_sweep_from_ending() -> Result<()> {
    let site = Site::new()?;
    let store = site.store()?;
    store.put(job(0).unique_key("done"))?;
    end_all(&store, Kind::new(NAME, 1)?, &Verdict::Done)?;
    store.put_all(vec![NewJob::new(NAME, vec![0_u8; 3 << 20]); 2])?;
    bury(&store, NAME)?;
    site.connect()?.batch_execute(
        "UPDATE outbox_keys SET job_nonce = job_nonce | 1 << 60;
         UPDATE outbox_dead SET nonce = nonce | 1 << 60 WHERE rowid = 1",
    )?;
    assert!(store.prune_keys(Duration::ZERO)?.take(10).count() < 10);
    assert!(store.purge_all(DeadFilter::all())?.take(10).count() < 10);
    assert_eq!(store.stats()?.counts.dead, 0);
    Ok(())
}
