//! Handlers that run out of time.

use super::*;

fn hurried(kind: &'static str, timeout: u64) -> RoutePlan {
    blocking(kind).with(|r| (r.timeout, r.max_attempts) = (ms(timeout), 1))
}

#[test]
fn a_timed_out_handler_keeps_its_slot_and_its_lease_until_it_stops() {
    let worker = worker([hurried("a", 10)]).with(|w| w.lease = ms(90));
    let trace = Plan::of([worker])
        .put(0, [job("a").takes(70), job("a")])
        .run();
    assert_eq!(
        trace.history(0),
        "0 claim, 0 start, 30 extend, 60 extend, 70 dead"
    );
    assert_eq!(trace.history(1), "70 claim, 70 start, 70 done");
}

#[test]
fn after_its_grace_a_stuck_handler_loses_its_slot() {
    let worker = worker([hurried("a", 10)]).with(|w| w.grace = ms(50));
    let trace = Plan::of([worker])
        .put(0, [job("a").takes(9000), job("a")])
        .run();
    assert_eq!(trace.history(0), "0 claim, 0 start, 60 dead");
    assert_eq!(trace.errors(0), ["the handler timed out after 10ms"]);
    assert_eq!(trace.history(1), "60 claim, 60 start, 60 done");
}

#[test]
fn an_abandoned_handler_that_returns_changes_nothing() {
    let worker = worker([hurried("a", 10), blocking("b")]).with(|w| w.grace = ms(10));
    let jobs = [job("a").takes(50), job("b").takes(80), job("b")];
    let trace = Plan::of([worker]).put(0, jobs).run();
    // Its return at 50 frees no slot.
    assert_eq!(trace.calls(), [(0, vec![0]), (20, vec![1]), (100, vec![2])]);
    assert_eq!(trace.tally(0), "2 done, 1 dead");
}

#[test]
fn each_stuck_handler_has_its_own_grace() {
    let worker = worker([hurried("a", 10), hurried("b", 100)]);
    let worker = worker.with(|w| (w.concurrency, w.grace) = (2, ms(5)));
    let jobs = [job("a").takes(9000), job("b").takes(9000)];
    let trace = Plan::of([worker]).put(0, jobs).run();
    assert_eq!(trace.history(0), "0 claim, 0 start, 15 dead");
    assert_eq!(trace.history(1), "0 claim, 0 start, 105 dead");
}
