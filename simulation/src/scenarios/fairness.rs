//! Sharing a worker between kinds.

use storage_core::Priority;

use super::*;

#[test]
fn a_capped_kind_leaves_the_other_slots_to_the_rest() {
    for batch in [1, 10] {
        let routes = [
            blocking("capped").with(|r| r.concurrency = 2),
            blocking("free"),
        ];
        let worker = worker(routes).with(|w| (w.concurrency, w.batch) = (5, batch));
        let plan = Plan::of([worker]).put(0, job("capped").takes(100).times(20));
        let trace = plan.put(10, job("free").takes(100).times(20)).run();
        assert_eq!(trace.leased_at(9).len(), batch.max(2));
        assert_eq!(trace.started_by(99), [0, 1, 20, 21, 22]);
    }
}

#[test]
fn urgent_follow_ups_keep_no_other_kind_waiting() {
    let follow_up = JobPlan {
        priority: Priority::High,
        ..job("busy")
    };
    for batch in [1, 7, 50] {
        let busy = RoutePlan::new("busy", Style::Transactional);
        let worker = worker([busy, blocking("other")]).with(|w| w.batch = batch);
        let mut jobs = job("busy").puts(follow_up.clone().times(2)).times(1000);
        jobs.push(job("other"));
        let started = Plan::of([worker]).put(0, jobs).run().started_by(0);
        let ahead = started.iter().take_while(|&&job| job != 1000);
        let ahead = ahead.filter(|&&job| job < 1000).count();
        assert!(ahead <= 20, "{ahead} jobs went ahead at a batch of {batch}");
    }
}

#[test]
fn async_and_blocking_handlers_share_the_slots() {
    let worker = worker([blocking("a"), task("b")]).with(|w| w.concurrency = 2);
    let jobs = [job("a").takes(50), job("b").takes(10), job("b").takes(10)];
    let trace = Plan::of([worker]).put(0, jobs).run();
    assert_eq!(trace.calls(), [(0, vec![0]), (0, vec![1]), (10, vec![2])]);
}

const SHARING: [&str; 3] = ["p.a", "p.b", "p.c"];

/// Runs backlogs of the kinds that share a limit, beside a kind that is idle or busy.
fn assert_kinds_take_turns(routes: &[RoutePlan], policies: &[PolicyPlan]) {
    for (batch, other_jobs) in [(1, 0), (1, 2000), (32, 0), (32, 2000)] {
        let worker = worker([blocking("other")]).with(|w| {
            w.routes.extend(routes);
            (w.concurrency, w.batch, w.poll) = (2, batch, ms(100));
        });
        let mut jobs = Vec::new();
        for kind in SHARING {
            jobs.extend(job(kind).takes(20).times(100));
        }
        jobs.extend(job("other").takes(1).times(other_jobs));
        let mut plan = Plan::of([worker]).put(0, jobs);
        plan.policies = policies.to_vec();
        let started = plan.run().started_by(60_000);

        let ahead = started.iter().take_while(|&&job| job != 200);
        let count = ahead.filter(|&&job| job < 100).count();
        assert!(count <= 20, "{count} went ahead, at batch {batch}");
    }
}

#[test]
fn kinds_that_share_a_capped_route_take_turns() {
    let shared = blocking("p.*").with(|r| (r.is_by_name, r.concurrency) = (true, 1));
    assert_kinds_take_turns(&[shared], &[]);
}

#[test]
fn kinds_that_share_a_policy_take_turns() {
    assert_kinds_take_turns(&SHARING.map(blocking), &[capped("p.*", 1)]);
    assert_kinds_take_turns(&SHARING.map(blocking), &[one_in("p.*", 50)]);
}

#[test]
fn a_capped_kind_gets_a_new_quota_when_the_others_do() {
    for is_by_name in [false, true] {
        let capped = blocking("capped").with(|r| (r.is_by_name, r.concurrency) = (is_by_name, 1));
        let worker = worker([capped, blocking("b"), blocking("c")]).with(|w| w.concurrency = 2);
        let mut jobs = job("capped").takes(210).times(100);
        jobs.extend(job("b").takes(30).times(400));
        jobs.extend(job("c").takes(30).times(400));
        let calls = Plan::of([worker]).put(0, jobs).run().calls();
        let of_capped = calls.iter().filter(|(_, jobs)| jobs[0] < 100);
        let starts = Vec::from_iter(of_capped.map(|(at, _)| *at));
        assert_eq!(starts[99] - starts[0], 99 * 210, "{starts:?}");
    }
}
