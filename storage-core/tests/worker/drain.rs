//! Stopping.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use storage_core::JobState;

use crate::support::*;

#[test]
fn leases_are_extended_during_a_drain() {
    let ((store, clock), ran, gate) = (frozen(), Log::new(), Gate::default());
    let id = put(&store, "a");
    let run = worker(&store)
        .handle("a", held(&ran, &gate))
        .lease(millis(30))
        .start();
    ran.wait_for(1);
    run.control.drain_within(HOUR);
    clock.advance(millis(20));
    let end = clock.now().saturating_add(millis(30));
    eventually("an extend", || queued(&store, id).lease_end == Some(end));
    gate.open();
    assert_eq!(run.join(), "1 done");
}

#[test]
fn at_its_deadline_a_drain_names_the_handler_that_ignores_it() {
    let ((store, _), ran, gate) = (frozen(), Log::new(), Gate::default());
    let (id, timeout) = (
        put(&store, "a"),
        millis(if is_full_size() { 1000 } else { 100 }),
    );
    let run = worker(&store)
        .handle("a", held(&ran, &gate))
        .drain_timeout(timeout)
        .start();
    ran.wait_for(1);
    let began = Instant::now();
    run.control.drain();
    run.control.drain_within(HOUR);
    let report = run.result().unwrap();
    assert!((timeout..timeout + secs(10)).contains(&began.elapsed()));
    assert_eq!(
        (tally(&report), report.still_running),
        ("1 running".into(), vec![id])
    );

    // Its job is left to its lease, even when it does return.
    gate.open();
    linger();
    assert_eq!(queued(&store, id).state, JobState::Processing);
}

#[test]
fn a_stop_cuts_a_drain_short_and_tells_the_handlers() {
    let ((store, _), told) = (frozen(), Log::new());
    let (id, log) = (put(&store, "a"), told.clone());
    let run = worker(&store).handle("a", move |_, context| {
        log.push(None);
        log.push(context.wait_for_cancellation(HOUR));
        Ok(())
    });
    let run = run.drain_timeout(HOUR).start();
    told.wait_for(1);
    run.control.drain();
    run.assert_goes_on();
    run.control.stop();
    assert_eq!(run.result().unwrap().still_running, [id]);
    assert_eq!(told.wait_for(2), [None, Some(Cancellation::Stopped)]);
}

#[test]
fn a_drain_names_what_it_could_not_save() {
    for is_stalled in [false, true] {
        let ((store, _), ran, gate) = (frozen(), Log::new(), Gate::default());
        let (spy, ids) = (Spy::on(&store), put_many(&store, "a", 2));
        let run = worker(&spy).handle("a", held(&ran, &gate)).batch(2).start();
        ran.wait_for(1);
        match is_stalled {
            true => spy.writes.gate.close(),
            false => spy.writes.refuse(ErrorKind::Full),
        }
        gate.admit(1);
        ran.wait_for(2);
        eventually("a try", || spy.writes.begun() > 1);
        run.control.drain_within(millis(20));
        let report = run.result().unwrap();
        assert_eq!(
            (report.unsaved, report.still_running),
            (vec![ids[0]], vec![ids[1]])
        );
        gate.open();
        spy.writes.gate.open();
    }
}

#[test]
fn a_drain_does_not_wait_for_a_stalled_read() {
    let (store, _) = frozen();
    let spy = Spy::on(&store);
    spy.reads.gate.close();
    let run = worker(&spy).handle("a", succeed).start();
    eventually("a look", || spy.reads.begun() == 1);
    run.control.drain_within(millis(10));
    assert_eq!(run.join(), "");
    spy.reads.gate.open();
}

#[test]
fn a_worker_is_ready_only_between_its_start_and_its_drain() {
    let ((store, _), ran, gate) = (frozen(), Log::new(), Gate::default());
    put(&store, "a");
    let worker = worker(&store).handle("a", held(&ran, &gate)).built();
    let control = worker.control();
    assert!(!control.is_ready());
    let run = Started::new(worker);
    ran.wait_for(1);
    assert!(control.is_ready());
    control.drain();
    assert!(!control.is_ready());
    gate.open();
    assert_eq!(run.join(), "1 done");
    assert!(!control.is_ready());
}

#[test]
fn a_drain_before_the_run_holds() {
    let (store, _) = frozen();
    put(&store, "a");
    let worker = worker(&store)
        .handle("a", succeed)
        .drain_timeout(HOUR)
        .built();
    worker.control().drain();
    assert_eq!(Started::new(worker).join(), "");
}

#[test]
fn a_handler_can_drain_its_own_worker() {
    for is_inline in [false, true] {
        let (store, _) = frozen();
        put_many(&store, "a", 3);
        let control = Arc::new(OnceLock::<Control>::new());
        let inner = Arc::clone(&control);
        let handler = move |_, _| Ok(inner.wait().drain());
        let mut worker = worker(&store).handle("a", handler).batch(2).built();
        control.set(worker.control()).unwrap();
        let tally = match is_inline {
            true => run_due(&mut worker),
            false => Started::new(worker).join(),
        };
        assert_eq!(tally, "1 done");
        assert_eq!(store.stats().unwrap().counts.available, 2);
    }
}

#[test]
fn a_run_that_ends_cleanly_has_dropped_its_handlers() {
    let ((store, _), token) = (frozen(), Arc::new(()));
    for _ in 0..20 {
        put_many(&store, "a", 8);
        let held = Arc::clone(&token);
        let worker = worker(&store).handle("a", move |_, _| Ok(drop(held.clone())));
        worker
            .concurrency(4)
            .until(Until::Empty)
            .built()
            .run()
            .unwrap();
        assert_eq!(Arc::strong_count(&token), 1);
    }
}

#[test]
fn a_drain_with_no_time_still_releases_a_handler_that_obeys() {
    // The handler has 100 ms to obey, which a busy machine may now and then not give it.
    let is_released = |_| {
        let ((store, _), started) = (frozen(), Log::new());
        let (id, log) = (put(&store, "a"), started.clone());
        let run = worker(&store).handle("a", move |_, context| {
            log.push(());
            context.wait_for_cancellation(HOUR);
            Err("stopped".into())
        });
        let run = run.drain_timeout(secs(0)).start();
        started.wait_for(1);
        run.control.drain();
        run.result().unwrap();
        let row = queued(&store, id);
        (row.state, row.job.attempts) == (JobState::Available, 0)
    };
    assert!((0..5).any(is_released));
}
