//! The deadline, the retry limit, the hook and the counters, against real lock holders.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use storage_core::{Error, ErrorKind, Result};
use storage_sqlite::database::{Builder, Counters, JournalMode, WaitExceeded, WaitLimit};

use crate::support::*;

const READING: &str = "BEGIN; SELECT count(*) FROM items";

/// Checks that `attempt` ends at `deadline`, long before a busy timeout of [`AGES`] would.
#[track_caller]
pub(crate) fn times_out(deadline: Duration, attempt: impl FnOnce() -> Result<()>) -> Error {
    let start = Instant::now();
    let error = refused(
        attempt(),
        ErrorKind::TimedOut,
        &format!("deadline of {deadline:?}"),
    );
    let figures = error.find_source::<WaitExceeded>().unwrap();
    assert_eq!(figures.limit, WaitLimit::Deadline(deadline));
    assert!(
        (deadline..=start.elapsed()).contains(&figures.elapsed),
        "{error}"
    );
    assert!(figures.attempts >= 1 && start.elapsed() < AGES / 2 && error.is_retryable());
    error
}

/// Drops `holder` in the hook, at the third failed attempt.
fn releasing(builder: Builder, holder: impl Send + 'static) -> Builder {
    let holder = Mutex::new(Some(holder));
    builder
        .busy_timeout(ms(5))
        .deadline(None)
        .on_retry(move |retry| {
            holder.lock().unwrap().take_if(|_| retry.attempt == 3);
        })
}

#[test]
fn the_deadline_cuts_an_attempt_short_and_reports_its_figures() {
    let scratch = Scratch::new();
    let db = with_items(scratch.builder().busy_timeout(AGES).deadline(ms(150)));
    let holder = scratch.hold("BEGIN IMMEDIATE");
    times_out(ms(150), || db.write(|_| panic!("it ran without the lock")));
    assert!(db.counters().longest_wait >= ms(150));
    drop(holder);
    let timeout = db.write(|conn| integer(conn, "PRAGMA busy_timeout"));
    assert_eq!(timeout.unwrap(), 60_000);
}

#[test]
fn the_deadline_cuts_a_pause_short() {
    let scratch = Scratch::new();
    let builder = scratch.builder().busy_timeout(ms(0)).deadline(ms(50));
    let db = with_items(builder.backoff(AGES * 1000, AGES * 1000));
    let _holder = scratch.hold("BEGIN IMMEDIATE");
    times_out(ms(50), || write(&db, INSERT));
}

#[test]
fn the_retry_limit_fires_with_its_figures_and_the_hook_sees_each_retry() {
    let (scratch, seen) = (Scratch::new(), Arc::new(Mutex::new(Vec::new())));
    let in_hook = Arc::clone(&seen);
    let builder = scratch
        .builder()
        .busy_timeout(ms(10))
        .deadline(None)
        .retry_limit(3);
    let db = with_items(builder.on_retry(move |retry| {
        assert_eq!(retry.error.kind(), ErrorKind::Busy);
        in_hook.lock().unwrap().push((retry.attempt, retry.elapsed));
    }));
    let _holder = scratch.hold("BEGIN IMMEDIATE");

    let error = refused(write(&db, INSERT), ErrorKind::TimedOut, "retry limit of 3");
    let figures = error.find_source::<WaitExceeded>().unwrap();
    assert_eq!(
        (figures.limit, figures.attempts),
        (WaitLimit::Retries(3), 4)
    );
    assert!(figures.elapsed >= ms(40));
    assert!(error.find_source::<diesel::result::Error>().is_some());
    let (attempts, elapsed): (Vec<u32>, Vec<Duration>) =
        seen.lock().unwrap().iter().copied().unzip();
    assert_eq!(attempts, [1, 2, 3]);
    assert!(elapsed.is_sorted() && elapsed[0] >= ms(10) && elapsed[2] < figures.elapsed);
    assert_eq!(db.counters().retries, 3);
}

#[test]
fn the_deadline_covers_the_wait_for_a_connection() {
    let scratch = Scratch::new();
    let db = with_items(
        scratch
            .builder()
            .pool_size(2)
            .busy_timeout(AGES)
            .deadline(ms(50)),
    );
    let held = (Held::write(&db), Held::read(&db));
    times_out(ms(50), || write(&db, INSERT));
    times_out(ms(50), || db.read(|conn| run(conn, COUNT)));
    drop(held);
    write(&db, INSERT).unwrap();
    assert_eq!(count(&db), 2);
}

#[test]
fn a_commit_that_a_reader_blocks_succeeds_in_place() {
    let scratch = Scratch::new();
    drop(scratch.hold(SCHEMA));
    let builder = scratch.builder().journal_mode(JournalMode::Unchanged);
    let db = releasing(builder, scratch.hold(READING)).open().unwrap();
    let retries_inside = db.write(|conn| run(conn, INSERT).map(|()| db.counters().retries));
    assert_eq!((retries_inside.unwrap(), db.counters().retries), (0, 3));
    assert_eq!(count(&db), 1);
}

#[test]
fn a_commit_that_stays_blocked_times_out_and_rolls_back() {
    let scratch = Scratch::new();
    let builder = scratch.builder().journal_mode(JournalMode::Unchanged);
    let db = with_items(builder.busy_timeout(AGES).deadline(ms(50)));
    let reader = scratch.hold(READING);
    times_out(ms(50), || write(&db, INSERT));
    assert_eq!(count(&db), 0);
    drop(reader);
    write(&db, INSERT).unwrap();
}

#[test]
fn begin_and_commit_share_one_transactions_limits() {
    let scratch = Scratch::new();
    drop(scratch.hold(SCHEMA));
    let (_reader, writer) = (scratch.hold(READING), scratch.hold("BEGIN IMMEDIATE"));
    let builder = scratch.builder().journal_mode(JournalMode::Unchanged);
    let db = releasing(builder, writer).retry_limit(5).open().unwrap();
    refused(write(&db, INSERT), ErrorKind::TimedOut, "in attempt 6");
    assert_eq!((db.counters().transactions, db.counters().retries), (1, 5));
}

#[test]
fn a_reads_first_lock_is_retried_before_its_closure_runs() {
    let (scratch, holder) = (Scratch::new(), Arc::new(Mutex::new(None)));
    let builder = scratch.builder().journal_mode(JournalMode::Unchanged);
    let db = with_items(releasing(builder, Arc::clone(&holder)).pool_size(1));
    *holder.lock().unwrap() = Some(scratch.hold("BEGIN EXCLUSIVE"));
    drop(holder);
    let retries_inside = db.read(|conn| run(conn, COUNT).map(|()| db.counters().retries));
    assert_eq!(retries_inside.unwrap(), 3);
}

#[test]
fn the_closures_own_time_is_counted_as_running_and_not_against_the_deadline() {
    let scratch = Scratch::new();
    let db = scratch.builder().deadline(ms(10)).open().unwrap();
    assert_eq!(db.counters(), Counters::default());
    let slow = db.write(|conn| run(conn, SCHEMA).map(|()| std::thread::sleep(ms(30))));
    slow.unwrap();
    assert!(write(&db, "nonsense").is_err());
    assert_eq!(count(&db.clone()), 0);
    let counters = db.counters();
    assert_eq!((counters.transactions, counters.retries), (3, 0));
    assert!(counters.longest_run >= ms(30));
}

#[test]
fn a_panic_in_the_retry_hook_leaves_the_handle_usable() {
    let scratch = Scratch::new();
    let builder = scratch.builder().busy_timeout(ms(1));
    let db = with_items(builder.on_retry(|_| panic!("in the hook")));
    let panics = || assert!(std::thread::scope(|s| s.spawn(|| write(&db, INSERT)).join()).is_err());
    let holders: [&dyn Fn() -> Box<dyn Send>; 3] = [
        &|| Box::new(scratch.hold("BEGIN IMMEDIATE")),
        &|| Box::new(Held::write(&db)),
        &|| Box::new(Held::write(&scratch.open())),
    ];
    for hold in holders {
        let holder = hold();
        panics();
        drop(holder);
        write(&db, INSERT).unwrap();
    }
    assert_eq!(count(&db), 5);
}

#[test]
fn a_slow_open_for_one_caller_does_not_hold_another_past_its_deadline() {
    let (scratch, brake) = (Scratch::new(), Arc::new(Mutex::new(())));
    let in_hook = Arc::clone(&brake);
    let db = with_items(scratch.builder().deadline(ms(20)).on_open(move |_| {
        if std::thread::current().name() == Some("sqlite-open") {
            drop(in_hook.lock());
        }
        Ok(())
    }));
    let _stuck = brake.lock().unwrap();
    assert_eq!(count(&db), 0);
}
