//! Handlers that run in the transaction that finishes their job.

use super::*;

fn atomic() -> RoutePlan {
    RoutePlan::new("a", Style::Transactional)
}

#[test]
fn a_wait_for_the_lock_that_outlasts_the_timeout_costs_no_attempt() {
    let hurried = atomic().with(|r| (r.timeout, r.max_attempts) = (ms(20), 1));
    let slow = RoutePlan::new("slow", Style::Transactional);
    let plan = Plan::of([worker([hurried, slow]).with(|w| w.concurrency = 2)]);
    let trace = plan.put(0, [job("slow").takes(50), job("a")]).run();
    assert_eq!(trace.steps(1), "claim defer claim start done");
}

#[test]
fn a_wait_for_the_lock_that_outlasts_the_lease_ends_in_an_extend() {
    let plan = Plan::of([worker([atomic()]).with(|w| (w.concurrency, w.lease) = (2, ms(30)))]);
    let trace = plan.put(0, [job("a").takes(50), job("a")]).run();
    assert_eq!(trace.history(1), "0 claim, 50 start, 50 extend, 50 done");
}

#[test]
fn a_put_that_meets_a_full_store_defers_the_job_for_ever_longer() {
    let plan = Plan::of([worker([atomic().with(|r| r.max_attempts = 1)])]);
    let plan = plan.put(0, [job("a").puts(job("a").times(2))]);
    let trace = plan
        .at(0, Action::Store(StoreFault::Full(0), ms(3000)))
        .run();
    assert!(trace.steps(0).ends_with("start defer claim start done"));
    assert_eq!(trace.errors(0), [""; 0]);
    let mut starts = Vec::from_iter(trace.calls().into_iter().map(|(at, _)| at));
    starts.retain(|&at| at < 3000);
    let pauses = gaps(&starts);
    assert!(
        pauses[0] <= 10 && pauses[5..].iter().all(|&pause| pause >= 100),
        "{pauses:?}"
    );
}

#[test]
fn a_job_that_always_loses_its_transaction_dies_at_its_limit() {
    let plan = Plan::of([worker([atomic()])]);
    let trace = plan.put(0, [job("a").then(Act::LoseTransaction)]).run();
    assert_eq!(
        trace.steps(0),
        "claim start retry claim start retry claim start dead"
    );
    let errors = trace.errors(0);
    assert!(
        errors
            .iter()
            .all(|error| error.starts_with("the handler's transaction was lost"))
    );
}

#[test]
fn one_lost_transaction_never_kills_a_job() {
    let plan = Plan::of([worker([atomic().with(|r| r.max_attempts = 1)])]);
    let trace = plan
        .put(0, [job("a").then(Act::LoseTransaction).next_time()])
        .run();
    assert_eq!(trace.steps(0), "claim start retry claim start done");
}

#[test]
fn jobs_whose_puts_do_not_fit_delay_no_other_job_of_their_kind() {
    let mut jobs = job("a").puts(job("a").times(2)).times(20);
    jobs.push(job("a"));
    let plan = Plan::of([worker([atomic()])]).put(0, jobs);
    let trace = plan
        .at(0, Action::Store(StoreFault::Full(0), ms(3000)))
        .run();
    assert_eq!(trace.history(20), "0 claim, 0 start, 0 done");
}

#[test]
fn a_handler_that_has_timed_out_has_failed_even_if_the_store_is_full() {
    let plan = Plan::of([worker([atomic().with(|r| r.timeout = ms(20))])]);
    let late = job("a").takes(30).puts(job("a").times(2)).next_time();
    let full = Action::Store(StoreFault::Full(0), ms(3000));
    let trace = plan.put(0, [late]).at(0, full).run();
    assert_eq!(trace.errors(0), ["the handler timed out after 20ms"]);
}
