//! Jobs that recur.

use std::time::Duration;

use conformance::{Fault, Faults, Faulty};
use storage_core::{JobState, Timestamp};

use crate::support::*;

pub(crate) fn every(interval: Duration) -> Schedule {
    Schedule::every("s", interval, NewJob::new("tick", "")).unwrap()
}

/// A worker that puts the ticks of `schedule`, and logs each one that it runs.
pub(crate) fn scheduler(
    store: &impl Transactor,
    schedule: &Schedule,
    ticks: &Log<Timestamp>,
) -> Worker {
    let ticks = ticks.clone();
    let worker = worker(store).handle("tick", move |_, context| Ok(ticks.push(context.job().due)));
    worker.schedule(schedule.clone()).built()
}

#[test]
fn an_interval_ticks_at_its_multiples_since_the_epoch() {
    let next = |at| {
        every(millis(7))
            .next_after(Timestamp::clamped(at))
            .map(Timestamp::as_millis)
    };
    assert_eq!(
        [0, 6, 7, 20, i64::MAX].map(next),
        [Some(7), Some(7), Some(14), Some(21), None]
    );
}

#[test]
fn a_bad_schedule_is_named() {
    let job = || NewJob::new("tick", "");
    for (schedule, message) in [
        (
            Schedule::every("s", Duration::from_micros(999), job()),
            "999µs is too short",
        ),
        (Schedule::every("s", Duration::MAX, job()), "never ticks"),
        (
            Schedule::every("", HOUR, job()),
            "the schedule's name is empty",
        ),
        (
            Schedule::every("s", HOUR, NewJob::new("", "")),
            "name is empty",
        ),
    ] {
        let error = schedule.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(error.to_string().contains(message), "{error}");
    }
}

#[test]
fn any_number_of_workers_fire_each_tick_once() {
    let ((store, clock), ticks) = (frozen(), Log::new());
    let mut workers = [(); 3].map(|()| scheduler(&store, &every(HOUR), &ticks));
    let start = clock.now();
    for half_hour in 0..=10 {
        clock.set(start.saturating_add(HOUR / 2 * half_hour));
        workers.rotate_left(1);
        workers.iter_mut().for_each(|worker| drop(run_due(worker)));
        assert_eq!(queue(&store).len(), 1);
    }
    assert_eq!(
        ticks.all(),
        [1, 2, 3, 4, 5].map(|n| start.saturating_add(HOUR * n))
    );
}

#[test]
fn schedules_with_different_names_fire_apart() {
    let (store, clock) = frozen();
    let other = Schedule::every("t", HOUR, NewJob::new("tick", "")).unwrap();
    let worker = worker(&store).handle("tick", succeed).schedule(every(HOUR));
    let mut worker = worker.schedule(other).built();
    assert_eq!(run_due(&mut worker), "");
    clock.advance(HOUR);
    assert_eq!(run_due(&mut worker), "2 done");
}

#[test]
fn a_queued_tick_is_not_put_again() {
    let (store, clock) = frozen();
    let spy = Spy::on(&store);
    let mut worker = worker(&spy).schedule(every(HOUR)).built();
    run_due(&mut worker);
    let writes = spy.writes.begun();
    clock.advance(secs(1));
    run_due(&mut worker);
    assert_eq!(spy.writes.begun(), writes);
}

#[test]
fn a_running_worker_wakes_for_each_tick() {
    let (store, ticks) = (MemoryStore::new(), Log::new());
    let run = Started::new(scheduler(
        &Spy::on(&store).mute(),
        &every(millis(20)),
        &ticks,
    ));
    let ticks = ticks.wait_for(3);
    run.drain();
    assert!(ticks.is_sorted_by(|a, b| a < b), "{ticks:?}");
    assert!(ticks.iter().all(|tick| tick.as_millis() % 20 == 0));
}

#[test]
fn a_new_payload_applies_from_the_next_tick() {
    let (store, clock) = frozen();
    let schedule = |payload| Schedule::every("s", HOUR, NewJob::new("tick", payload)).unwrap();
    worker(&store).schedule(schedule("old")).run_due();
    let ran = Log::new();
    let mut worker = worker(&store)
        .schedule(schedule("new"))
        .handle("tick", record(&ran))
        .built();
    for _ in 0..3 {
        run_due(&mut worker);
        clock.advance(HOUR);
    }
    assert_eq!(ran.all(), ["new", "new"]);
}

#[test]
fn a_tick_is_queued_once_whatever_fails() {
    for fault in [
        Fault::Full,
        Fault::UnknownCommitted,
        Fault::UnknownRolledBack,
    ] {
        let faulty = Faulty::new(frozen().0);
        faulty.inject(Faults::next(3, fault));
        let run = worker(&faulty)
            .schedule(every(HOUR))
            .until(Until::Idle)
            .start();
        assert_eq!((run.join(), queue(&faulty).len()), (String::new(), 1));
    }
}

#[test]
fn a_clock_that_steps_back_repeats_no_tick() {
    // A weekly tick's key is old enough to be pruned as soon as its job is done.
    for interval in [secs(60), DAY * 7] {
        let ((store, clock), ticks, schedule) = (frozen(), Log::new(), every(interval));
        let mut worker = scheduler(&store, &schedule, &ticks);
        let tick = schedule.next_after(clock.now()).unwrap();
        run_due(&mut worker);
        for offset in [0, 0, 59_000, -30_000, -30_000, 0, 1000] {
            clock.set(Timestamp::clamped(tick.as_millis() + offset));
            run_due(&mut worker);
        }
        assert_eq!(ticks.all(), [tick]);
    }
}

#[test]
fn tick_keys_are_pruned_after_a_day_and_users_keys_are_spared() {
    let ((store, clock), ticks) = (frozen(), Log::new());
    let (start, schedule) = (clock.now(), every(HOUR));
    let first = start.saturating_add(HOUR);
    // The very text of the first tick's key.
    let users = NewJob::new("mine", "").unique_key(format!("s@{}", first.as_millis()));
    let _ = store
        .cancel(store.put(users.clone()).unwrap().id, false)
        .unwrap();

    // A scheduler that starts in the past queues the first tick again only if its key is gone.
    let is_forgotten = |now| {
        clock.set(now);
        run_due(&mut scheduler(&store, &schedule, &ticks));
        clock.set(start);
        run_due(&mut scheduler(&store, &schedule, &ticks));
        queue(&store).iter().any(|row| row.job.due == first)
    };
    assert!(is_forgotten(start));
    assert!(!is_forgotten(first));
    assert!(!is_forgotten(start.saturating_add(DAY - millis(1))));
    assert!(is_forgotten(start.saturating_add(DAY)));
    assert!(!store.put(users).unwrap().created);
}

/// The marker of the next tick.
pub(crate) fn marker(store: &MemoryStore) -> JobId {
    let is_marker = |row: &&storage_core::QueuedJob| {
        row.job.kind.name().as_str() == "outbox.schedule.s" && row.state == JobState::Scheduled
    };
    queue(store).iter().find(is_marker).unwrap().job.id
}

#[test]
fn a_new_payload_applies_although_the_tick_was_cancelled() {
    let ((store, clock), ran) = (frozen(), Log::new());
    let schedule = |payload| Schedule::every("s", DAY, NewJob::new("tick", payload)).unwrap();
    worker(&store).schedule(schedule("old")).run_due();
    let _ = store.cancel(marker(&store), false).unwrap();
    let worker = worker(&store).schedule(schedule("new"));
    let mut worker = worker.handle("tick", record(&ran)).built();
    run_due(&mut worker);
    clock.advance(DAY);
    run_due(&mut worker);
    assert_eq!(ran.all(), ["new"]);
}

#[test]
fn a_rare_tick_that_is_cancelled_or_run_early_does_not_come_back() {
    for (is_cancelled, runs) in [(true, 0), (false, 1)] {
        let ((store, clock), ticks, schedule) = (frozen(), Log::new(), every(DAY * 30));
        let tick = schedule.next_after(clock.now()).unwrap();
        clock.set(tick.checked_sub(DAY * 29).unwrap());
        run_due(&mut scheduler(&store, &schedule, &ticks));
        clock.advance(DAY);
        if is_cancelled {
            let _ = store.cancel(marker(&store), false).unwrap();
        } else {
            let _ = store.run_now(marker(&store)).unwrap();
        }
        // Each day a new worker starts, and prunes the keys that it can.
        for _ in 0..40 {
            run_due(&mut scheduler(&store, &schedule, &ticks));
            clock.advance(DAY);
        }
        assert_eq!(ticks.len(), runs);
        clock.advance(DAY * 20);
        run_due(&mut scheduler(&store, &schedule, &ticks));
        assert_eq!(ticks.all()[runs..], [tick.saturating_add(DAY * 30)]);
    }
}

#[test]
fn an_extra_run_leaves_the_tick_alone() {
    let ((store, clock), ticks, schedule) = (frozen(), Log::new(), every(HOUR));
    let (start, mut worker) = (clock.now(), scheduler(&store, &schedule, &ticks));
    run_due(&mut worker);
    store.put(schedule.extra_run()).unwrap();
    assert_eq!(run_due(&mut worker), "1 done");
    clock.advance(HOUR);
    assert_eq!(run_due(&mut worker), "1 done");
    assert_eq!(ticks.all(), [start, start.saturating_add(HOUR)]);
}

#[test]
fn ticks_pile_up_behind_a_pause_unless_the_schedule_skips_them() {
    let minutely = || every(secs(60));
    for (schedule, tally) in [
        (minutely(), "60 done"),
        (minutely().without_overlap(), "1 done"),
    ] {
        let ((store, clock), ticks) = (frozen(), Log::new());
        let mut worker = scheduler(&store, &schedule, &ticks);
        store.pause("tick").unwrap();
        run_due(&mut worker);
        for _ in 0..60 {
            clock.advance(secs(60));
            run_due(&mut worker);
        }
        store.resume("tick").unwrap();
        assert_eq!(run_due(&mut worker), tally);
        clock.advance(secs(60));
        assert_eq!(run_due(&mut worker), "1 done");
    }
}

#[test]
fn a_tick_is_skipped_while_an_earlier_one_runs() {
    let ((store, clock), schedule) = (frozen(), every(secs(60)).without_overlap());
    let mut worker = worker(&store).schedule(schedule).built();
    run_due(&mut worker);
    clock.advance(secs(60));
    run_due(&mut worker);
    assert_eq!(claim(&store, "tick", 9).len(), 1);
    clock.advance(secs(60));
    run_due(&mut worker);
    let ticks = queue(&store)
        .into_iter()
        .filter(|row| row.job.kind.name().as_str() == "tick");
    assert_eq!(ticks.count(), 1);
}

#[test]
fn more_markers_than_a_claim_holds_still_make_one_run() {
    let ((store, clock), ticks) = (frozen(), Log::new());
    let mut worker = scheduler(&store, &every(secs(1)), &ticks);
    store.pause("outbox.schedule.s").unwrap();
    for _ in 0..1100 {
        run_due(&mut worker);
        clock.advance(secs(1));
    }
    store.resume("outbox.schedule.s").unwrap();
    assert_eq!(run_due(&mut worker), "1 done");
}
