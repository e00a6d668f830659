//! Jobs with an expiry.

use super::*;
use crate::plan::UNHANDLED;

#[test]
fn a_retry_that_would_be_too_late_never_starts() {
    let failing = job("a").expires(20).takes(30).then(Act::Fail(1));
    let trace = Plan::of([worker([blocking("a")])]).put(0, [failing]).run();
    assert_eq!(trace.history(0), "0 claim, 0 start, 30 retry, 30 expire");
}

#[test]
fn a_worker_that_seldom_polls_ends_jobs_that_nobody_claims() {
    let plan = Plan::of([worker([blocking("a")])]).at(0, Action::Pause("a"));
    let trace = plan
        .put(10, [job("a").expires(20), job(UNHANDLED).expires(20)])
        .run();
    assert_eq!([trace.steps(0), trace.steps(1)], ["expire"; 2]);
}

#[test]
fn a_worker_with_no_free_slot_ends_them_too() {
    let patient = blocking("a").with(|r| r.timeout = ms(200_000));
    for poll in [ms(1000), FOR_EVER] {
        let plan = Plan::of([worker([patient]).with(|w| w.poll = poll)]);
        let plan = plan.put(0, [job(UNHANDLED).expires(20)]);
        let trace = plan.put(10, [job("a").takes(100_000)]).run();
        assert_eq!(trace.steps(0), "expire");
    }
}

#[test]
fn a_job_that_is_reserved_behind_a_long_one_ends_at_its_expiry() {
    let patient = blocking("a").with(|r| r.timeout = ms(200_000));
    let plan = Plan::of([worker([patient]).with(|w| w.batch = 2)]);
    let trace = plan
        .put(0, [job("a").takes(100_000), job("a").expires(20)])
        .run();
    assert_eq!(trace.steps(1), "claim release expire");
}

#[test]
fn so_does_one_whose_slots_were_taken_before_the_first_expiry_was_put() {
    let patient = blocking("a").with(|r| r.timeout = ms(200_000));
    let plan = Plan::of([worker([patient]).with(|w| w.poll = FOR_EVER)]);
    let plan = plan.put(0, [job("a").takes(100_000)]);
    let trace = plan.put(10, [job(UNHANDLED).expires(20)]).run();
    assert_eq!(trace.steps(1), "expire");
}
