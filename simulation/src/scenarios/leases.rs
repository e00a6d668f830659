//! Holding leases, and losing them.

use super::*;

fn leasing(route: RoutePlan, millis: u64) -> WorkerPlan {
    worker([route]).with(|w| w.lease = ms(millis))
}

#[test]
fn a_lease_is_extended_at_each_third_of_its_length() {
    let plan = Plan::of([leasing(blocking("a"), 150)]);
    let trace = plan.put(0, [job("a").takes(170)]).run();
    let expected = "0 claim, 0 start, 50 extend, 100 extend, 150 extend, 170 done";
    assert_eq!(trace.history(0), expected);
}

#[test]
fn a_reserved_batch_that_outlasts_its_lease_runs_once_beside_a_second_worker() {
    let first = leasing(blocking("a"), 2000).with(|w| w.batch = 10);
    let second = first.clone().with(|w| w.starts_at = ms(1));
    let plan = Plan::of([first, second]);
    let trace = plan.put(0, job("a").takes(1000).times(10)).run();
    assert_eq!([trace.tally(0), trace.tally(1)], ["10 done", ""]);
    assert_eq!(trace.calls().len(), 10);
}

#[test]
fn a_job_whose_lease_ran_out_starts_only_after_an_extend() {
    let worker = leasing(blocking("a"), 30).with(|w| w.batch = 2);
    let plan = Plan::of([worker]).put(0, [job("a").takes(50), job("a")]);
    let trace = plan.at(5, Action::HoldLock(ms(95))).run();
    assert_eq!(trace.history(1), "0 claim, 100 extend, 100 start, 100 done");
}

#[test]
fn a_waiting_job_that_another_worker_took_never_starts_here() {
    let first = leasing(blocking("a"), 30).with(|w| w.batch = 2);
    let second = leasing(blocking("a"), 30).with(|w| w.starts_at = ms(1));
    let plan = Plan::of([first, second]).put(0, job("a").takes(8).times(2));
    let trace = plan.at(5, Action::Freeze(0, ms(100))).run();
    assert_eq!(trace.history(1), "0 claim, 38 claim, 38 start, 46 done");
    assert_eq!([trace.tally(0), trace.tally(1)], ["2 lost", "2 done"]);
}

#[test]
fn a_lone_worker_that_waits_for_the_lock_past_its_lease_runs_its_job_once() {
    let worker = leasing(blocking("a"), 300).with(|w| w.concurrency = 2);
    let plan = Plan::of([worker]).put(0, [job("a").takes(2000)]);
    // A claim is what waits, and no extend was due when it began to.
    let plan = plan.put(10, [job("a")]).at(10, Action::HoldLock(ms(1000)));
    assert_eq!(plan.run().steps(0), "claim start done");
}

#[test]
fn a_run_goes_on_under_the_token_of_its_own_workers_claim() {
    let worker = leasing(blocking("a"), 3000).with(|w| w.concurrency = 2);
    let plan = Plan::of([worker]).put(0, [job("a").takes(500)]);
    let trace = plan
        .at(10, Action::StepClock(60_000))
        .put(20, [job("a")])
        .run();
    assert_eq!(trace.history(0), "0 claim, 0 start, 20 claim, 500 done");
    assert_eq!(trace.tally(0), "2 done");
}

#[test]
fn extends_and_polls_keep_their_pace_when_the_clock_steps_back() {
    let worker = leasing(blocking("a"), 90).with(|w| (w.concurrency, w.poll) = (2, ms(25)));
    let plan = Plan::of([worker]).put(0, [job("a").takes(100)]);
    let plan = plan.at(1, Action::Store(StoreFault::Silent, FOR_EVER));
    let trace = plan
        .at(5, Action::StepClock(-3_600_000))
        .put(40, [job("a")])
        .run();
    let expected = "0 claim, 0 start, 30 extend, 60 extend, 90 extend, 100 done";
    assert_eq!(trace.history(0), expected);
    assert_eq!(trace.history(1), "50 claim, 50 start, 50 done");
}

#[test]
fn a_task_that_a_stalled_runtime_never_started_costs_nothing_and_keeps_its_key_in_order() {
    let route = task("a").with(|r| (r.timeout, r.max_attempts) = (ms(100), 1));
    let first = worker([route]).with(|w| w.grace = ms(100));
    let second = first.clone().with(|w| w.starts_at = ms(20));
    let plan = Plan::of([first, second]).at(5, Action::StallRuntime(0, ms(1000)));
    let trace = plan.put(10, job("a").key("k").times(2)).put(2000, []).run();
    assert_eq!(
        trace.history(0),
        "10 claim, 210 release, 210 claim, 210 start, 210 done"
    );
    assert_eq!(trace.calls(), [(210, vec![0]), (210, vec![1])]);
}

#[test]
fn an_attempts_time_counts_from_its_start() {
    let plan = Plan::of([worker([task("a").with(|r| r.timeout = ms(100))])]);
    let plan = plan.at(5, Action::StallRuntime(0, ms(495)));
    let trace = plan.put(10, [job("a").takes(90)]).run();
    assert_eq!(trace.history(0), "10 claim, 500 start, 590 done");
}
