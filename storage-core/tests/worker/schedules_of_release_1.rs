//! A schedule that workers of release 1 keep too, or kept before.

use storage_core::Timestamp;
use storage_core::backend::{CheckedJob, KeySpace};

use crate::schedules::{every, scheduler};
use crate::support::*;

/// Does what a worker of release 1 does after each tick: it queues the next tick's job itself.
fn queue_as_release_1(store: &MemoryStore, tick: Timestamp) {
    let job = NewJob::new("tick", "old").due(tick);
    let mut job = CheckedJob::new(job.unique_key(format!("s@{}", tick.as_millis()))).unwrap();
    job.unique.as_mut().unwrap().space = KeySpace::Tick;
    store.write(|tx| tx.insert(&[job])).unwrap();
}

#[test]
fn each_tick_fires_once_beside_release_1_and_after_it() {
    for (interval, step) in [(HOUR, secs(600)), (DAY * 7, HOUR)] {
        for first_of_release_1 in [0, 1, 2] {
            let ((store, clock), ticks, schedule) = (frozen(), Log::new(), every(interval));
            let start = schedule.next_after(clock.now()).unwrap();
            let tick = |n| start.saturating_add(interval * n);
            clock.set(start);
            let mut worker = scheduler(&store, &schedule, &ticks);
            for n in 0..5 {
                run_due(&mut worker);
                if (first_of_release_1..3).contains(&n) {
                    queue_as_release_1(&store, tick(n + 1));
                }
                while clock.now() < tick(n + 1) {
                    run_due(&mut worker);
                    clock.advance(step);
                }
            }
            run_due(&mut worker);
            assert_eq!(ticks.all(), [1, 2, 3, 4, 5].map(tick));
        }
    }
}

#[test]
fn a_tick_that_release_1_left_queued_fires_once() {
    for interval in [HOUR, DAY * 7] {
        let ((store, clock), ticks, schedule) = (frozen(), Log::new(), every(interval));
        let tick = schedule.next_after(clock.now()).unwrap();
        clock.set(tick.checked_sub(interval).unwrap());
        queue_as_release_1(&store, tick);
        clock.advance(interval / 2);
        for _ in 0..4 {
            run_due(&mut scheduler(&store, &schedule, &ticks));
            clock.advance(interval / 2);
        }
        assert_eq!(ticks.all(), [tick, tick.saturating_add(interval)]);
    }
}

#[test]
fn a_tick_that_release_1_fired_during_a_rollback_does_not_fire_again() {
    let ((store, clock), ticks, schedule) = (frozen(), Log::new(), every(DAY));
    clock.set(schedule.next_after(clock.now()).unwrap());
    run_due(&mut scheduler(&store, &schedule, &ticks));

    // Release 1 has run the tick, pruned its key, and queued the next.
    clock.advance(DAY);
    queue_as_release_1(&store, clock.now().saturating_add(DAY));
    clock.advance(secs(1200));
    run_due(&mut scheduler(&store, &schedule, &ticks));
    assert_eq!(ticks.all(), []);
}

#[test]
fn a_missed_tick_fires_although_release_1_comes_back_first() {
    let ((store, clock), ticks, schedule) = (frozen(), Log::new(), every(DAY));
    let tick = schedule
        .next_after(clock.now().saturating_add(DAY))
        .unwrap();
    clock.set(tick.checked_sub(HOUR * 15).unwrap());
    run_due(&mut scheduler(&store, &schedule, &ticks));

    clock.advance(HOUR * 18);
    queue_as_release_1(&store, tick.saturating_add(DAY));
    run_due(&mut scheduler(&store, &schedule, &ticks));
    assert_eq!(ticks.all(), [tick]);
}
