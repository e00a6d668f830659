//! Handlers that run out of time.

use std::time::{Duration, Instant};

use crate::support::*;

const TIMED_OUT: &str = "the handler timed out after 10ms";

fn hurried() -> Route<Payload> {
    Route::raw("slow").timeout(millis(10))
}

#[test]
fn a_timed_out_attempt_fails_whatever_it_returns() {
    for result in [
        Ok(()),
        Err(Failure::defer(HOUR)),
        Err(Failure::permanent("no")),
    ] {
        let ((store, _), told) = (frozen(), Log::new());
        let (id, log) = (put(&store, "slow"), told.clone());
        let worker = worker(&store).handle(hurried(), move |_, context| {
            log.push(context.wait_for_cancellation(Duration::MAX));
            log.push(context.cancellation());
            result.clone()
        });
        assert_eq!(worker.until(Until::Idle).start().join(), "1 retried");
        assert_eq!(told.all(), [Some(Cancellation::TimedOut); 2]);
        assert_eq!(last_error(&store, id), TIMED_OUT);
    }
}

#[test]
fn a_timed_out_handler_keeps_its_slot_and_its_lease_until_it_stops() {
    let ((store, clock), ran, gate) = (frozen(), Log::new(), Gate::default());
    let (id, _) = (put(&store, "slow"), put(&store, "next"));
    let run = worker(&store).handle(hurried(), held(&ran, &gate));
    let run = run
        .handle("next", record(&ran))
        .lease(millis(30))
        .grace(HOUR);
    let run = run.until(Until::Idle).start();
    ran.wait_for(1);
    linger();
    clock.advance(millis(10));
    let end = clock.now().saturating_add(millis(30));
    eventually("an extend", || queued(&store, id).lease_end == Some(end));
    assert_eq!(ran.all(), ["slow"]);
    gate.open();
    assert_eq!(run.join(), "1 done, 1 retried");
}

#[test]
fn after_its_grace_a_stuck_handler_loses_its_slot() {
    let ((store, _), ran, gate) = (frozen(), Log::new(), Gate::default());
    let (id, _, began) = (put(&store, "slow"), put(&store, "next"), Instant::now());
    let run = worker(&store).handle(hurried(), held(&ran, &gate));
    let run = run.handle("next", record(&ran)).grace(millis(50));
    assert_eq!(run.until(Until::Idle).start().join(), "1 done, 1 retried");
    assert!(began.elapsed() >= millis(60));
    assert_eq!(last_error(&store, id), TIMED_OUT);
    gate.open();
}

#[test]
fn an_abandoned_handler_that_returns_changes_nothing() {
    let ((store, _), ran, heard) = (frozen(), Log::new(), Log::new());
    let (spy, stuck, busy) = (Spy::on(&store), Gate::default(), Gate::default());
    let (id, _) = (put(&store, "slow"), put(&store, "next"));
    let run = worker(&spy).handle(hurried(), held(&ran, &stuck));
    let run = run
        .handle("next", held(&ran, &busy))
        .concurrency(2)
        .grace(millis(10));
    let run = run.observer(heard.clone()).start();
    heard.wait_for_line("retry slow");
    spy.assert_rests();
    stuck.open();
    linger();
    assert_eq!(queued(&store, id).job.attempts, 1);

    // The handler beside it kept its slot, and only one is free.
    put_many(&store, "next", 2);
    ran.wait_for(3);
    linger();
    assert_eq!(ran.sorted(), ["next", "next0", "slow"]);
    busy.open();
    ran.wait_for(4);
    assert_eq!(run.drain(), "3 done, 1 retried");
}

#[test]
fn each_stuck_handler_has_its_own_grace() {
    let ((store, _), ran, gate) = (frozen(), Log::new(), Gate::default());
    let (ids, began) = ([put(&store, "slow"), put(&store, "slower")], Instant::now());
    let slower = Route::raw("slower").timeout(millis(100));
    let run = worker(&store).handle(hurried(), held(&ran, &gate));
    let run = run
        .handle(slower, held(&ran, &gate))
        .concurrency(2)
        .grace(Duration::ZERO);
    assert_eq!(
        run.max_attempts(1).until(Until::Empty).start().join(),
        "2 dead"
    );
    assert!(began.elapsed() >= millis(100));
    let reasons = [TIMED_OUT.into(), "the handler timed out after 100ms".into()];
    assert_eq!(deaths(&store), Vec::from_iter(ids.into_iter().zip(reasons)));
    gate.open();
}
