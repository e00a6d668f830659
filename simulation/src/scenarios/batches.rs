//! When a batch handler is called, and who pays when a whole call fails.

use super::*;

fn sized(bytes: usize) -> JobPlan {
    JobPlan { bytes, ..job("a") }
}

#[test]
fn a_batch_waits_until_it_has_its_jobs_or_its_bytes() {
    for (jobs, bytes) in [(3, 99), (9, 6)] {
        let plan = Plan::of([worker([batched(blocking("a"), jobs, bytes, 5000)])]);
        let plan = (1..=6).fold(plan, |plan, n| plan.put(n * 10, [sized(2)]));
        assert_eq!(
            plan.run().calls(),
            [(30, vec![0, 1, 2]), (60, vec![3, 4, 5])]
        );
    }
}

#[test]
fn a_batch_that_stays_short_goes_when_its_first_job_has_waited() {
    let plan = Plan::of([worker([batched(blocking("a"), 100, 99, 60)])]);
    let trace = plan.put(0, [job("a")]).put(40, [job("a")]).run();
    assert_eq!(trace.calls(), [(60, vec![0, 1])]);
}

#[test]
fn each_call_takes_one_slot() {
    let worker = worker([batched(blocking("a"), 5, 99, 5000)]).with(|w| w.concurrency = 3);
    let trace = Plan::of([worker])
        .put(0, job("a").takes(10).times(20))
        .run();
    let calls = trace.calls().into_iter().map(|(at, jobs)| (at, jobs.len()));
    assert_eq!(Vec::from_iter(calls), [(0, 5), (0, 5), (0, 5), (10, 5)]);
    assert_eq!(trace.leased_at(9).len(), 15);
}

#[test]
fn a_job_that_is_lost_while_its_batch_fills_leaves_its_bytes_behind() {
    let worker = worker([batched(blocking("a"), 9, 8, 5000)]).with(|w| w.lease = ms(30));
    let plan = Plan::of([worker])
        .put(0, [sized(5), sized(2)])
        .at(5, Action::Cancel(0));
    let trace = plan.put(20, [sized(3)]).put(40, [sized(3)]).run();
    assert_eq!(trace.calls(), [(40, vec![1, 2, 3])]);
    assert_eq!(trace.tally(0), "3 done, 1 lost");
}

#[test]
fn a_task_is_dropped_only_when_all_its_leases_are_lost() {
    let worker = worker([batched(task("a"), 2, 99, 0)]).with(|w| w.lease = ms(30));
    let plan = Plan::of([worker]).put(0, job("a").takes(9000).times(2));
    let plan = plan.at(5, Action::Cancel(0)).at(55, Action::Cancel(1));
    let trace = plan.put(1, job("a").times(2)).run();
    assert_eq!(trace.calls(), [(0, vec![0, 1]), (60, vec![2, 3])]);
    assert_eq!(trace.tally(0), "2 done, 2 lost");
}

#[test]
fn a_batch_never_waits_for_jobs_that_it_holds_back() {
    let plan = Plan::of([worker([batched(blocking("a"), 100, 99, 500)])]);
    let trace = plan.put(0, job("a").key("k").takes(1).times(10)).run();
    assert_eq!(
        trace.calls(),
        Vec::from_iter((0..10).map(|n| (n, vec![n as usize])))
    );
}

#[test]
fn a_batch_stops_waiting_when_a_job_that_it_holds_back_falls_due() {
    let plan = Plan::of([worker([batched(blocking("a"), 100, 99, 500)])]);
    let mut later = job("a").key("k");
    later.delay = ms(200);
    let trace = plan.put(0, [job("a").key("k"), later]).run();
    assert_eq!(trace.calls(), [(200, vec![0]), (200, vec![1])]);
}

#[test]
fn one_job_that_fails_its_whole_call_is_the_only_one_to_die() {
    for (act, max_attempts) in [(Act::FailCall, 3), (Act::Panic, 3), (Act::FailCall, 1)] {
        let route = batched(blocking("a"), 100, 99, 25).with(|r| r.max_attempts = max_attempts);
        let mut jobs = job("a").times(100);
        jobs[37] = job("a").then(act);
        let trace = Plan::of([worker([route])]).put(0, jobs).run();
        let died = (0..100).filter(|&job| trace.steps(job).ends_with("dead"));
        assert_eq!(Vec::from_iter(died), [37]);
    }
}

#[test]
fn an_outage_that_fails_every_call_runs_no_job_more_often_than_its_limit() {
    let plan = Plan::of([worker([batched(blocking("a"), 100, 99, 25)])]);
    let trace = plan.put(0, job("a").then(Act::FailCall).times(100)).run();
    assert_eq!(trace.tally(0), "200 retried, 100 dead");
    // Two attempts in batches, and the last alone.
    assert!(trace.calls().len() <= 105, "{:?}", trace.calls());
}
