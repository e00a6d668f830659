//! The markers of schedules, and the keys that make each tick fire once.

use std::time::Duration;

use proptest::prelude::*;
use storage_core::backend::{CheckedJob, KeySpace};
use storage_core::prelude::*;
use storage_core::worker::{Report, Schedule, Worker};
use storage_core::{ErrorKind, Job, JobFilter, ManualClock, Paging, Result};
use storage_memory::MemoryStore;

use crate::{damaged, seeded};

const HOUR: Duration = Duration::from_secs(3600);

fn every(name: &str, interval: Duration) -> Result<Schedule> {
    Schedule::every(name, interval, NewJob::new("tick", "x"))
}

fn run_due(store: &MemoryStore, schedule: Schedule) -> Result<Report> {
    let worker = Worker::builder(store.clone()).handle("tick", |_, _| Ok(()));
    worker.schedule(schedule).build()?.run_due()
}

fn newest_job(store: &MemoryStore) -> Result<Job> {
    Ok(store
        .jobs(JobFilter::all(), Paging::default())?
        .rows
        .remove(0)
        .job)
}

/// The name, payload and ordering key of the first marker of `schedule`.
fn marker(store: &MemoryStore, schedule: Schedule) -> Result<[String; 3]> {
    run_due(store, schedule)?;
    let job = newest_job(store)?;
    Ok([
        job.kind.name().to_string(),
        job.payload.escape_ascii().to_string(),
        job.ordering_key
            .map(|it| it.to_string())
            .unwrap_or_default(),
    ])
}

/// No call lists keys, but a put with other content runs into one.
fn has_key(store: &MemoryStore, space: KeySpace, key: &str) -> Result<bool> {
    let mut job = CheckedJob::new(NewJob::new("other", "").unique_key(key))?;
    job.unique.as_mut().expect("a unique key").space = space;
    let put = store.write(|tx| tx.insert(&[job]));
    Ok(put.is_err_and(|error| error.kind() == ErrorKind::Conflict))
}

#[test]
fn a_marker_and_the_keys_of_its_tick_are_frozen() -> Result<()> {
    let clock = ManualClock::default();
    let store = MemoryStore::with_clock(clock.clone());
    let expected = [
        "outbox.schedule.s",
        "2030-01-01T01:00:00.000Z every 3600000ms",
        "outbox.schedule.s@1893459600000",
    ];
    assert_eq!(marker(&store, every("s", HOUR)?)?, expected);
    assert!(has_key(
        &store,
        KeySpace::Tick,
        "s@1893459600000#a3b313e5a2c7df9b"
    )?);

    clock.advance(HOUR);
    assert_eq!(run_due(&store, every("s", HOUR)?)?.done, 1);
    assert!(has_key(&store, KeySpace::Tick, "s@1893459600000")?);
    Ok(())
}

#[test]
fn the_keys_of_a_rare_tick_are_frozen() -> Result<()> {
    let (clock, daily) = (ManualClock::default(), every("s", 24 * HOUR)?);
    let store = MemoryStore::with_clock(clock.clone());
    run_due(&store, daily.clone())?;
    assert!(has_key(
        &store,
        KeySpace::RareTick,
        "s@1893542400000#d29bbae7c3ccde19"
    )?);

    clock.advance(24 * HOUR);
    assert_eq!(run_due(&store, daily)?.done, 1);
    assert!(has_key(&store, KeySpace::RareTick, "s@1893542400000")?);
    Ok(())
}

#[test]
fn the_marker_of_a_long_name_is_frozen() -> Result<()> {
    let [name, ..] = marker(&MemoryStore::new(), every(&"s".repeat(255), HOUR)?)?;
    assert_eq!(name, "outbox.schedule.123eafc7865f747d");
    Ok(())
}

#[test]
#[cfg(feature = "cron")]
fn the_marker_of_a_cron_pattern_is_frozen() -> Result<()> {
    let store = MemoryStore::with_clock(ManualClock::default());
    let schedule = Schedule::cron("s", "30 2 * * *", "Europe/Paris", NewJob::new("tick", "x"))?;
    let [_, payload, _] = marker(&store, schedule)?;
    assert_eq!(
        payload,
        "2030-01-01T01:30:00.000Z 30 2 * * * in Europe/Paris"
    );
    Ok(())
}

#[test]
fn the_request_for_an_extra_run_is_frozen() -> Result<()> {
    let store = MemoryStore::with_clock(ManualClock::default());
    store.put(NewJob::new("outbox.schedule.s", "extra run"))?;
    assert_eq!(run_due(&store, every("s", HOUR)?)?.done, 1);
    Ok(())
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_damaged_marker_fires_at_most_once_and_ends(
        payload in damaged(Just(b"2030-01-01T00:00:00.000Z every 3600000ms".to_vec())),
    ) {
        let store = MemoryStore::with_clock(ManualClock::default());
        let id = store.put(NewJob::new("outbox.schedule.s", payload))?.id;
        let fired = run_due(&store, every("s", HOUR)?)?.done;
        prop_assert!(fired + store.stats()?.counts.dead <= 1);
        prop_assert_eq!(store.job(id)?, None);
    }
}
