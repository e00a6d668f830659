//! When an idle worker wakes, and when a run ends by itself.

use std::time::Instant;

use storage_core::{Event, Verdict};

use crate::support::*;

#[test]
fn an_idle_worker_writes_nothing_and_wakes_at_each_put() {
    let ((store, _), ran) = (frozen(), Log::new());
    let spy = Spy::on(&store);
    let run = worker(&spy).handle("a", record(&ran)).start();
    put(&store, "other");
    spy.assert_rests();
    assert_eq!(spy.writes.begun(), 0);
    for count in 1..=200 {
        put(&store, "a");
        ran.wait_for(count);
    }
    spy.assert_rests();
    assert_eq!(run.drain(), "200 done");
}

#[test]
fn a_stream_of_other_kinds_causes_looks_at_a_bounded_pace() {
    for (has_handler, pace) in [(true, millis(1)), (false, millis(10))] {
        let (store, _) = frozen();
        let (spy, began) = (Spy::on(&store), Instant::now());
        let run = match has_handler {
            true => worker(&spy).handle("a", succeed).start(),
            false => worker(&spy).dispatch_fanout().start(),
        };
        while spy.reads.begun() < 30 {
            assert!(began.elapsed() < PATIENCE);
            put(&store, "other");
        }
        assert!(began.elapsed() >= pace * 22);
        assert_eq!(run.drain(), "");
    }
}

#[test]
fn a_worker_with_no_free_slot_ignores_puts() {
    let ((store, _), ran, gate) = (frozen(), Log::new(), Gate::default());
    let spy = Spy::on(&store);
    put(&store, "a");
    let run = worker(&spy).handle("a", held(&ran, &gate)).batch(5).start();
    ran.wait_for(1);
    spy.assert_rests();
    let before = (spy.reads.begun(), spy.writes.begun());
    put(&store, "a");
    linger();
    assert_eq!((spy.reads.begun(), spy.writes.begun()), before);
    gate.open();
    ran.wait_for(2);
    assert_eq!(run.drain(), "2 done");
}

#[test]
fn work_that_claims_skip_is_tried_again_soon_but_not_at_once() {
    for (has_handler, pace) in [(true, millis(2)), (false, millis(1))] {
        let (locked, _) = frozen();
        put(&locked, "a");
        locked.publish(Event::new("e", "placed", "")).unwrap();
        let (spy, began) = (Spy::on(&frozen().0).mute().seeing(locked), Instant::now());
        let builder = worker(&spy).until(Until::Idle);
        let run = match has_handler {
            true => builder.handle("a", succeed).start(),
            false => builder.dispatch_fanout().start(),
        };
        eventually("many tries", || spy.writes.begun() > 51);
        assert!(began.elapsed() >= pace * 50);
        assert_eq!(run.drain(), "");
    }
}

#[test]
fn polling_finds_what_a_lost_wake_up_missed() {
    let ((store, _), ran) = (frozen(), Log::new());
    let (spy, began) = (Spy::on(&store).mute(), Instant::now());
    let run = Worker::builder(spy.clone())
        .handle("a", record(&ran))
        .start();
    eventually("the first look", || spy.reads.begun() > 0);
    linger();
    put(&store, "a");
    ran.wait_for(1);
    assert!(spy.reads.begun() as u64 <= 2 + began.elapsed().as_secs());
    assert_eq!(run.drain(), "1 done");
}

#[test]
fn a_worker_wakes_when_a_job_falls_due() {
    let store = MemoryStore::new();
    let spy = Spy::on(&store).mute();
    store.put(NewJob::new("a", "").due(millis(100))).unwrap();
    let run = worker(&spy)
        .handle("a", succeed)
        .until(Until::Empty)
        .start();
    assert_eq!(run.join(), "1 done");
    assert_eq!(spy.writes.begun(), 2);
    assert!(spy.reads.begun() < 10, "{} looks", spy.reads.begun());
}

#[test]
fn until_idle_leaves_what_is_not_available() {
    let (store, _) = frozen();
    put_many(&store, "a", 3);
    claim(&store, "a", 1);
    store.put(NewJob::new("a", "").due(HOUR)).unwrap();
    put(&store, "paused");
    store.pause("paused").unwrap();
    let run = worker(&store)
        .handle("a", succeed)
        .handle("paused", succeed);
    assert_eq!(run.until(Until::Idle).start().join(), "2 done");
}

#[test]
fn until_empty_waits_for_the_lease_of_another() {
    let (store, _) = frozen();
    put(&store, "a");
    let done = [claim(&store, "a", 1)[0].lease().settle(Verdict::Done)];
    let run = worker(&store)
        .handle("a", succeed)
        .until(Until::Empty)
        .start();
    run.assert_goes_on();
    store.write(|tx| tx.settle(&done)).unwrap();
    assert_eq!(run.join(), "");
}

#[test]
fn until_empty_waits_for_paused_and_blocked_jobs() {
    let (store, _) = frozen();
    put(&store, "a");
    store.pause("a").unwrap();
    let head = store
        .put(NewJob::new("other", "").ordering_key("k"))
        .unwrap();
    store.put(NewJob::new("b", "").ordering_key("k")).unwrap();
    let run = worker(&store)
        .handle("a", succeed)
        .handle("b", succeed)
        .handle("c", succeed);
    let run = run.until(Until::Empty).start();
    run.assert_goes_on();
    store.resume("a").unwrap();
    eventually("the paused job is done", || queue(&store).len() == 2);
    run.assert_goes_on();
    let _ = store.cancel(head.id, false).unwrap();
    assert_eq!(run.join(), "2 done");
}

#[test]
fn a_run_after_run_due_starts_at_once() {
    let (store, _) = frozen();
    let mut worker = worker(&store)
        .handle("a", succeed)
        .until(Until::Empty)
        .built();
    assert_eq!(run_due(&mut worker), "");
    put(&store, "a");
    assert_eq!(Started::new(worker).join(), "1 done");
}
