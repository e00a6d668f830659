//! Stopping a worker. Another takes over afterwards, so that every job ends.

use super::*;

fn restarted(worker: WorkerPlan) -> Plan {
    Plan::of([worker.with(|w| w.restarts_after = Some(ms(1000)))])
}

#[test]
fn a_drain_releases_what_waits_and_finishes_what_runs() {
    let worker = worker([blocking("a")]).with(|w| (w.concurrency, w.batch) = (2, 5));
    let plan = restarted(worker).put(0, job("a").takes(50).times(8));
    let trace = plan.at(10, Action::Drain(0, FOR_EVER)).run();
    assert_eq!(trace.leased_at(9), [0, 1, 2, 3, 4]);
    assert_eq!(trace.leased_at(10), [0, 1]);
    assert_eq!((trace.exit(0).0, trace.tally(0)), (50, "2 done"));
}

#[test]
fn a_round_that_waits_for_the_lock_claims_nothing_after_a_drain() {
    let plan = restarted(worker([blocking("a")])).put(0, [job("a")]);
    let plan = plan.at(0, Action::HoldLock(ms(50)));
    let trace = plan.at(10, Action::Drain(0, FOR_EVER)).run();
    assert_eq!(trace.exit(0).0, 50);
    assert_eq!(trace.history(0), "1050 claim, 1050 start, 1050 done");
}

#[test]
fn a_claim_that_is_committing_is_released_even_by_a_stop() {
    for timeout in [FOR_EVER, ms(0)] {
        let slow = Action::Store(StoreFault::Slow(ms(40)), ms(500));
        let plan = restarted(worker([blocking("a")]))
            .put(0, [job("a")])
            .at(0, slow);
        let asked_at = plan.run().asked(Role::Round)[0];
        let trace = plan.at(asked_at + 1, Action::Drain(0, timeout)).run();
        assert_eq!(trace.steps(0), "claim release claim start done");
    }
}

#[test]
fn at_its_deadline_a_drain_names_the_handler_that_ignores_it() {
    let worker = worker([blocking("a")]).with(|w| w.lease = ms(6000));
    let plan = restarted(worker).put(0, [job("a").takes(5000).next_time()]);
    let plan = plan.at(10, Action::Drain(0, ms(1000)));
    let trace = plan.at(20, Action::Drain(0, FOR_EVER)).run();
    let (at, exit) = trace.exit(0);
    assert_eq!((at, &exit.still_running[..]), (1110, &[0][..]));
    assert_eq!(
        trace.history(0),
        "0 claim, 0 start, 6000 claim, 6000 start, 6000 done"
    );
}

#[test]
fn a_handler_that_obeys_a_drains_deadline_is_released() {
    let plan = restarted(worker([blocking("a")])).put(0, [job("a").takes(5000).obeys()]);
    let trace = plan.at(10, Action::Drain(0, ms(100))).run();
    assert_eq!(trace.exit(0).0, 110);
    assert!(
        trace
            .history(0)
            .starts_with("0 claim, 0 start, 110 release, 1110 claim")
    );
}

#[test]
fn a_stop_cuts_a_drain_short() {
    let worker = worker([blocking("a")]).with(|w| w.lease = ms(6000));
    let plan = restarted(worker).put(0, [job("a").takes(5000).next_time()]);
    let plan = plan.at(10, Action::Drain(0, FOR_EVER));
    let trace = plan.at(30, Action::Drain(0, ms(0))).run();
    let (at, exit) = trace.exit(0);
    assert_eq!((at, &exit.still_running[..]), (30, &[0][..]));
}

#[test]
fn a_long_task_survives_any_number_of_deploys() {
    let plan = restarted(worker([task("a")])).put(0, [job("a").takes(5000)]);
    let deploy = |plan: Plan, n: u64| plan.at(n * 2000, Action::Drain(0, ms(100)));
    let trace = (1..=7).fold(plan, deploy).run();
    assert_eq!(
        trace.steps(0),
        "claim start release ".repeat(7) + "claim start done"
    );
}

#[test]
fn a_deadline_holds_while_the_store_is_locked() {
    let plan = restarted(worker([task("a")])).put(0, [job("a").takes(5000).next_time()]);
    let plan = plan.at(5, Action::HoldLock(ms(9000)));
    let trace = plan.at(10, Action::Drain(0, ms(100))).run();
    let (at, exit) = trace.exit(0);
    assert_eq!((at, &exit.unsaved[..]), (610, &[0][..]));
}
