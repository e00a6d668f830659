//! Jobs under policies, and pauses that end by themselves.

use storage_core::Priority;

use super::*;
use crate::plan::{Reach, Wakes};

fn fair(names: &'static str) -> PolicyPlan {
    PolicyPlan::new(names).with(|it| it.fair = true)
}

fn wide<const N: usize>(routes: [RoutePlan; N]) -> WorkerPlan {
    worker(routes).with(|w| (w.concurrency, w.batch) = (4, 32))
}

fn start_times(plan: &Plan) -> Vec<u64> {
    Vec::from_iter(plan.run().calls().into_iter().map(|(at, _)| at))
}

#[test]
fn a_worker_sleeps_until_the_next_permit_and_goes_on_with_other_kinds() {
    let plan = Plan::of([wide([blocking("a"), blocking("b")])]).under(one_in("a", 100));
    let trace = plan.put(0, job("a").times(3)).put(150, [job("b")]).run();
    let starts = [(0, vec![0]), (100, vec![1]), (150, vec![3]), (200, vec![2])];
    assert_eq!(trace.calls(), starts);
    assert_eq!(trace.history(2), "200 claim, 200 start, 200 done");
    for role in [Role::Poll, Role::Round] {
        let mut times = trace.asked(role);
        times.dedup();
        assert_eq!(times, [0, 100, 150, 200], "{role:?}");
    }
}

#[test]
fn every_style_of_handler_keeps_a_cap_and_a_rate() {
    let transactional = RoutePlan::new("a", Style::Transactional);
    let batch = batched(blocking("a"), 8, 1000, 500);
    for route in [blocking("a"), task("a"), transactional, batch] {
        let plan = || Plan::of([wide([route])]).put(0, job("a").takes(10).times(3));
        assert_eq!(start_times(&plan().under(one_in("a", 40))), [0, 40, 80]);
        assert_eq!(start_times(&plan().under(capped("a", 1))), [0, 10, 20]);
    }
}

#[test]
fn a_batch_waits_to_fill_under_a_cap_that_is_not_reached() {
    let plan = Plan::of([wide([batched(blocking("a"), 8, 1000, 500)])]).under(capped("a", 100));
    let trace = plan.put(0, [job("a")]).put(10, [job("a")]).run();
    assert_eq!(trace.calls(), [(500, vec![0, 1])]);
}

#[test]
fn a_capped_kind_does_not_wait_for_the_older_backlog_of_another() {
    let worker = worker([blocking("a"), blocking("b")]).with(|w| w.batch = 7);
    let plan = Plan::of([worker.with(|w| w.starts_at = ms(2))]).under(capped("a", 1));
    let trace = plan.put(0, job("b").times(100)).put(1, [job("a")]).run();
    assert!(trace.started_by(2)[..20].contains(&100));
}

#[test]
fn a_freed_slot_is_offered_to_every_kind_that_shares_it() {
    for priority in [Priority::High, Priority::Normal] {
        let plan = Plan::of([wide([blocking("ax"), blocking("ay")])]).under(capped("a*", 1));
        let late = JobPlan {
            priority,
            ..job("ay")
        };
        let trace = plan
            .put(0, job("ax").takes(10).times(30))
            .put(35, [late])
            .run();
        assert_eq!(trace.history(30), "40 claim, 40 start, 40 done");
    }
}

#[test]
fn a_kind_that_is_busy_in_one_group_gets_its_turn_in_another() {
    let cap = |it: &mut PolicyPlan| it.each_group.cap = Some(1);
    let rate = |it: &mut PolicyPlan| it.each_group.rate = Some(Rate::new(1, ms(50)).unwrap());
    for policy in [fair("a*").with(cap), fair("a*").with(rate)] {
        let plan = Plan::of([wide([blocking("ax"), blocking("ay")])]).under(policy);
        let trace = plan
            .put(0, job("ax").group("p").takes(50).times(20))
            .put(0, job("ay").group("q").takes(7).times(150))
            .put(125, [job("ay").group("p")])
            .run();
        assert!(
            trace.started_by(200).contains(&170),
            "{}",
            trace.history(170)
        );
    }
}

#[test]
fn a_batch_stops_waiting_when_another_kind_takes_the_last_slot() {
    let routes = [batched(blocking("ax"), 8, 1000, 500), blocking("ay")];
    let plan = Plan::of([wide(routes)]).under(capped("a*", 2));
    let plan = plan.put(0, [job("ax")]).put(20, [job("ay").takes(900)]);
    assert_eq!(plan.run().history(0), "0 claim, 20 start, 20 done");
}

#[test]
fn a_freed_slot_wakes_a_worker_of_another_kind() {
    let workers = [worker([blocking("ax")]), worker([blocking("ay")])];
    let mut plan = Plan::of(workers).under(capped("a*", 1));
    plan.wakes = Wakes::WhenItMust;
    let trace = plan.put(0, [job("ax").takes(70)]).put(5, [job("ay")]).run();
    assert_eq!(trace.history(1), "70 claim, 70 start, 70 done");
    assert!(!trace.asked(Role::Round).contains(&5));
}

#[test]
fn the_slot_of_a_frozen_worker_is_free_when_its_lease_ends_and_its_outcome_frees_nothing() {
    let first = worker([blocking("ax")]).with(|w| w.lease = ms(90));
    let plan = Plan::of([first, wide([blocking("ay")])]).under(capped("a*", 1));
    let plan = plan.put(0, [job("ax").takes(20)]);
    let plan = plan.put(5, job("ay").takes(100).times(2));
    let trace = plan.at(10, Action::Freeze(0, ms(110))).run();
    assert_eq!(trace.history(1), "90 claim, 90 start, 190 done");
    assert_eq!(trace.leased_at(189), [1]);
    assert_eq!(trace.steps(0), "claim start lapse claim start done");
}

#[test]
fn reserved_jobs_leave_half_of_a_cap_to_other_workers() {
    let hoarder = worker([blocking("a")]).with(|w| w.batch = 32);
    let late = wide([blocking("a")]).with(|w| w.starts_at = ms(5));
    let plan = Plan::of([hoarder, late]).under(capped("a", 6));
    let trace = plan.put(0, job("a").takes(50).times(20)).run();
    assert_eq!(trace.leased_at(4), [0, 1, 2]);
    assert_eq!(trace.started_by(5), [0, 3, 4, 5]);
}

#[test]
fn a_busy_worker_follows_a_new_policy_within_its_poll_interval() {
    let plan = Plan::of([worker([blocking("a")]).with(|w| w.poll = ms(100))]);
    let plan = plan.put(0, job("a").takes(10).times(14));
    let starts = start_times(&plan.at(35, Action::SetPolicy(one_in("a", 500))));
    assert_eq!(gaps(&starts)[11..], [500, 500], "{starts:?}");
}

#[test]
fn a_job_that_was_claimed_before_its_worker_knew_of_a_cap_counts_against_it() {
    let busy = worker([blocking("ax")]).with(|w| (w.concurrency, w.poll) = (2, ms(100)));
    let plan = Plan::of([busy, worker([blocking("ay")])]);
    let plan = plan.put(0, [30, 40, 500].map(|millis| job("ax").takes(millis)));
    let plan = plan.at(20, Action::SetPolicy(capped("a*", 1)));
    assert_eq!(start_times(&plan.put(200, [job("ay")])), [0, 0, 30, 530]);
}

#[test]
fn until_empty_waits_for_a_permit_and_until_idle_does_not() {
    for (until, exit) in [
        (Until::Empty, (101, "2 done")),
        (Until::Idle, (1, "1 done")),
    ] {
        for route in [blocking("a"), RoutePlan::new("a", Style::Transactional)] {
            let brief = worker([route]).with(|w| (w.until, w.starts_at) = (until, ms(1)));
            let late = worker([blocking("a")]).with(|w| w.starts_at = ms(900));
            let plan = Plan::of([brief, late]).under(one_in("a", 100));
            let trace = plan.put(0, job("a").times(2)).put(1000, []).run();
            assert_eq!((trace.exit(0).0, trace.tally(0)), exit);
        }
    }
}

#[test]
fn a_handler_pauses_its_group_or_its_name_and_reserved_jobs_are_given_back() {
    for (reach, others_start) in [(Reach::Group, 5), (Reach::Name, 305)] {
        let refused = job("a").group("p").takes(5).then(Act::FailForGood);
        let jobs = [refused.pauses(reach, 300), job("a").group("p"), job("a")];
        let plan = Plan::of([worker([blocking("a")]).with(|w| w.batch = 8)]);
        let trace = plan.put(0, jobs).run();
        let history = "0 claim, 5 release, 305 claim, 305 start, 305 done";
        assert_eq!(trace.history(1), history);
        assert!(trace.calls().contains(&(others_start, vec![2])));
    }
}

#[test]
fn a_job_behind_a_long_line_has_the_next_turn_but_one() {
    let plan = Plan::of([worker([blocking("a")])]).under(fair("a"));
    let plan = plan.put(0, job("a").group("large").takes(10).times(100));
    let trace = plan.put(25, [job("a").group("small"), job("a")]).run();
    assert_eq!(trace.started_by(40), [0, 1, 2, 3, 100, 101, 4]);
}

#[test]
fn a_suspect_that_is_given_back_keeps_its_permit() {
    let worker = wide([blocking("a"), blocking("b")]);
    let worker = worker.with(|w| (w.lease, w.restarts_after) = (ms(90), Some(ms(10))));
    let crashes_twice = (0..2).fold(job("a"), |job, _| job.then(Act::Crash).next_time());
    let plan = Plan::of([worker]).under(one_in("a", 1000));
    let plan = plan.put(0, [crashes_twice]).put(1990, [job("b").takes(20)]);
    let history = plan.run().history(0);
    let end = "2000 claim, 2000 release, 2010 claim, 2010 start, 2010 done";
    assert!(history.ends_with(end), "{history}");
}

#[test]
fn a_poison_job_dies_alone_under_turns_and_a_cap() {
    let worker = wide([blocking("a")]);
    let worker = worker.with(|w| (w.lease, w.restarts_after) = (ms(90), Some(ms(100))));
    let job_of = |group| job("a").group(group).takes(5);
    let mut jobs = Vec::from_iter(["p", "q", "r"].repeat(8).into_iter().map(job_of));
    jobs[1] = job_of("q").then(Act::Crash);
    let policy = fair("a").with(|it| it.each_group.cap = Some(2));
    let trace = Plan::of([worker]).under(policy).put(0, jobs).run();
    let died = (0..24).filter(|&job| trace.steps(job).ends_with("dead"));
    assert_eq!(Vec::from_iter(died), [1]);
}

#[test]
fn a_policy_that_stays_locked_keeps_no_other_kind_waiting() {
    let plan = Plan::of([wide([blocking("a"), blocking("b")])]).under(capped("a", 5));
    let plan = plan.at(0, Action::Store(StoreFault::RecordsLocked, ms(500)));
    let trace = plan.put(0, [job("a")]).put(225, [job("b")]).run();
    let calls = trace.calls();
    assert!(
        matches!(calls[..], [(225..=235, _), (500..=550, _)]),
        "{calls:?}"
    );
}

#[test]
fn a_batch_stops_waiting_when_a_rate_is_set() {
    let worker = wide([batched(blocking("a"), 8, 1000, 500)]).with(|w| w.poll = ms(50));
    let plan = Plan::of([worker]).put(0, [job("a")]);
    let calls = plan
        .at(20, Action::SetPolicy(one_in("a", 10)))
        .run()
        .calls();
    assert!(matches!(calls[..], [(20..=70, _)]), "{calls:?}");
}

#[test]
fn a_batch_stops_waiting_when_a_kind_with_a_rate_needs_its_slot() {
    for (slots, first_call) in [(1, 100..=160), (2, 5000..=5060)] {
        let shared = batched(blocking("p.*"), 8, 1000, 5000);
        let shared = shared.with(|r| (r.is_by_name, r.concurrency) = (true, slots));
        let worker = wide([shared]).with(|w| w.poll = ms(50));
        let plan = Plan::of([worker]).under(one_in("p.a", 10));
        let trace = plan.put(0, [job("p.b")]).put(100, [job("p.a")]).run();

        let calls = trace.calls();
        let start_of = |job| calls.iter().find(|(_, jobs)| *jobs == [job]).unwrap().0;
        assert!(start_of(1) <= 200, "{calls:?}");
        assert!(first_call.contains(&start_of(0)), "{calls:?}");
    }
}

#[test]
fn a_busy_worker_also_ends_a_wait_for_a_kind_with_a_rate() {
    let shared = batched(blocking("p.*"), 8, 1000, 5000);
    let shared = shared.with(|r| (r.is_by_name, r.concurrency) = (true, 1));
    let worker = worker([shared, blocking("busy")]).with(|w| (w.concurrency, w.poll) = (2, ms(50)));
    let plan = Plan::of([worker]).under(one_in("p.a", 10));
    let plan = plan.put(0, [job("p.b")]);
    let plan = plan.put(20, job("busy").takes(20).times(200));
    let started = plan.put(100, [job("p.a")]).run().started_by(600);
    assert!(started.contains(&201), "{started:?}");
}

#[test]
fn a_batch_goes_on_filling_while_the_kind_with_a_rate_is_paused_here() {
    let shared = batched(blocking("p.*"), 8, 1000, 1000);
    let shared = shared.with(|r| (r.is_by_name, r.concurrency) = (true, 1));
    let plan = Plan::of([wide([shared]).with(|w| w.poll = ms(50))]).under(one_in("p.a", 10));
    let refused = job("p.a").then(Act::FailForGood).pauses(Reach::Here, 3000);
    let plan = plan.put(0, [refused]).put(100, [job("p.a")]);
    let plan = plan.put(200, [job("p.b")]).put(500, [job("p.b")]);
    let calls = crate::world::play(&plan.put(2900, [job("p.b")])).calls();

    let start_of = |call: &[_]| calls.iter().find(|it| it.1 == call).map(|it| it.0);
    assert_eq!(start_of(&[2, 3]), Some(1200), "{calls:?}");
    assert!(matches!(start_of(&[1]), Some(3000..=3100)), "{calls:?}");
}
