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
