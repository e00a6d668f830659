//! A store that fails, or is full.

use super::*;

/// Whether each pause is within its jitter of twice the one before, from 10 ms to `cap`.
fn doubles_up_to(pauses: &[u64], cap: u64) -> bool {
    let mut limits = std::iter::successors(Some(10), |most| Some(cap.min(most * 2)));
    let fits = |pause| {
        limits
            .next()
            .is_some_and(|most| (most / 2 - 1..=most + 1).contains(pause))
    };
    pauses.len() > 7 && pauses.iter().all(fits)
}

#[test]
fn the_pauses_between_failures_grow_to_a_second() {
    let no_reads = Action::Store(StoreFault::Reads(1.0), ms(5000));
    for (fault, role) in [(outage(5000), Role::Round), (no_reads, Role::Poll)] {
        let plan = Plan::of([worker([blocking("a")])]).put(0, [job("a")]);
        let mut tries = plan.at(0, fault).run().asked(role);
        tries.retain(|&at| at < 5000);
        assert!(doubles_up_to(&gaps(&tries), 1000), "{tries:?}");
    }
}

#[test]
fn the_pauses_stay_within_a_sixth_of_a_lease() {
    let plan = Plan::of([worker([blocking("a")]).with(|w| w.lease = ms(600))]);
    let trace = plan
        .put(0, [job("a").takes(2000)])
        .at(1, outage(1500))
        .run();
    let mut tries = trace.asked(Role::Round);
    tries.retain(|at| (1..1500).contains(at));
    assert!(doubles_up_to(&gaps(&tries), 100), "{tries:?}");
    assert_eq!(trace.tally(0), "1 done");
}

#[test]
fn on_a_full_store_an_outcome_that_does_not_fit_holds_up_no_other() {
    let mut jobs = job("a").takes(1).times(60);
    jobs[0] = job("a").then(Act::Fail(2000)).next_time();
    for batch in [1, 8, 100] {
        let plan = Plan::of([worker([blocking("a")]).with(|w| w.batch = batch)]);
        let full = Action::Store(StoreFault::Full(0), FOR_EVER);
        let trace = plan.put(0, jobs.clone()).at(0, full).run();
        assert_eq!(trace.started_by(60).len(), 60);
        // The others have made room for it by then.
        assert_eq!(trace.errors(0), ["e".repeat(2000)]);
    }
}

#[test]
fn an_error_that_never_fits_is_saved_without_its_text() {
    let plan = Plan::of([worker([blocking("a")])]);
    let plan = plan.put(0, [job("a").then(Act::Fail(2000)).next_time()]);
    let trace = plan
        .at(0, Action::Store(StoreFault::Full(0), FOR_EVER))
        .run();
    assert_eq!(trace.errors(0), ["(no room)"]);
    assert_eq!(trace.started_by(5000), [0]);
}

#[test]
fn any_number_of_errors_that_never_fit_wait_no_longer_than_one() {
    let plan = Plan::of([worker([blocking("a")])]);
    let plan = plan.put(0, job("a").then(Act::Fail(16_000)).next_time().times(40));
    let trace = plan
        .at(0, Action::Store(StoreFault::Full(0), FOR_EVER))
        .run();
    assert_eq!(trace.started_by(5000).len(), 40);
    assert_eq!(trace.started_by(7500).len(), 80);
}
