//! When an idle worker wakes, and when a run ends by itself.

use super::*;
use crate::plan::{DELIVERY, TICK, Wakes};

/// Only there so that the jobs of this kind end.
fn late_worker(kind: &'static str) -> WorkerPlan {
    worker([blocking(kind)]).with(|w| w.starts_at = ms(5000))
}

fn before(end: u64, mut times: Vec<u64>) -> Vec<u64> {
    times.retain(|&at| at < end);
    times
}

#[test]
fn an_idle_worker_writes_nothing_and_wakes_at_each_put() {
    let plan = Plan::of([worker([blocking("a")]), late_worker("b")]).put(5, [job("b")]);
    let trace = plan.put(100, [job("a")]).put(300, [job("a")]).run();
    assert_eq!(trace.calls()[..2], [(100, vec![1]), (300, vec![2])]);
    assert_eq!(before(5000, trace.asked(Role::Round)), [100, 100, 300, 300]);
}

#[test]
fn a_stream_of_other_kinds_causes_polls_at_a_bounded_pace() {
    let dispatcher = worker([]).with(|w| w.housekeeping = vec![Housekeeping::Dispatch]);
    for (idle, most) in [(worker([blocking("a")]), 8 + 50), (dispatcher, 5)] {
        let mut plan = Plan::of([idle, late_worker("b")]);
        let puts = (0..500).map(|n| (ms(n) / 10, Action::Put(vec![job("b")])));
        plan.actions.extend(puts);
        let polls = before(50, plan.run().asked(Role::Poll)).len();
        assert!((most - 2..=most).contains(&polls), "{polls} polls");
    }
}

#[test]
fn a_worker_with_no_free_slot_ignores_puts() {
    let plan = Plan::of([worker([blocking("a")]).with(|w| w.batch = 5)]);
    let trace = plan.put(0, [job("a").takes(100)]).put(50, [job("a")]).run();
    let calls = [Role::Poll, Role::Round].map(|role| before(100, trace.asked(role)));
    assert_eq!(calls, [[0], [0]]);
    assert_eq!(trace.history(1), "100 claim, 100 start, 100 done");
}

#[test]
fn work_that_claims_skip_is_tried_again_soon_but_ever_less_often() {
    let dispatcher =
        worker([blocking(DELIVERY)]).with(|w| w.housekeeping = vec![Housekeeping::Dispatch]);
    let publish = Action::Publish {
        targets: 1,
        delay: ms(0),
    };
    // The commit of an empty claim wakes the worker here, which then polls at a steady pace.
    for (worker, work, role, longest) in [
        (
            worker([blocking("a")]),
            Action::Put(vec![job("a")]),
            Role::Round,
            64,
        ),
        (dispatcher, publish, Role::Housekeeping, 512),
    ] {
        let skips = Action::Store(StoreFault::SkipsRows, ms(3000));
        let trace = Plan::of([worker]).at(0, skips).at(0, work).run();
        let pauses = gaps(&before(3000, trace.asked(role)));
        assert!(
            pauses[0] <= 2 && pauses[9..].iter().all(|&pause| pause == longest),
            "{pauses:?}"
        );
        assert!((3000..=3000 + longest).contains(&trace.calls()[0].0));
    }
}

#[test]
fn polling_finds_what_a_lost_wake_up_missed() {
    let plan = Plan::of([worker([blocking("a")]).with(|w| w.poll = ms(1000))]);
    let plan = plan.at(0, Action::Store(StoreFault::Silent, FOR_EVER));
    let trace = plan.put(1500, [job("a")]).run();
    assert_eq!(before(2000, trace.asked(Role::Poll)), [0, 1000]);
    assert_eq!(trace.history(0), "2000 claim, 2000 start, 2000 done");
}

#[test]
fn a_worker_sleeps_until_a_job_falls_due() {
    let delayed = JobPlan {
        delay: ms(700),
        ..job("a")
    };
    let trace = Plan::of([worker([blocking("a")])]).put(0, [delayed]).run();
    assert_eq!(before(700, trace.asked(Role::Poll)), [0]);
    assert_eq!(trace.asked(Role::Round), [700, 700]);
}

#[test]
fn an_event_is_dispatched_when_it_is_published_or_falls_due() {
    let worker =
        worker([blocking(DELIVERY)]).with(|w| w.housekeeping = vec![Housekeeping::Dispatch]);
    let publish = |delay| Action::Publish { targets: 1, delay };
    let trace = Plan::of([worker])
        .at(20, publish(ms(0)))
        .at(40, publish(ms(50)))
        .run();
    assert_eq!(trace.calls(), [(20, vec![1]), (90, vec![3])]);
    // One step makes the delivery, and the next finishes the event.
    assert_eq!(trace.asked(Role::Housekeeping), [20, 20, 90, 90]);
}

#[test]
fn after_a_day_of_downtime_two_schedulers_fire_one_run_and_rest() {
    let minutely = Housekeeping::Schedule(ms(60_000));
    let scheduler = worker([blocking(TICK)]).with(|w| w.housekeeping = vec![minutely]);
    let later = scheduler.clone().with(|w| w.starts_at = ms(30_000));
    let plan = Plan::of([scheduler, later.clone(), later]).at(10, Action::Drain(0, FOR_EVER));
    let trace = plan
        .at(20, Action::StepClock(86_400_000))
        .put(61_000, [])
        .run();
    let starts = trace.calls().into_iter().map(|(at, _)| at);
    assert_eq!(Vec::from_iter(starts), [30_000, 60_000]);
    // Each looks once more, for housekeeping that the last commit may have called for.
    let mut polls = trace.asked(Role::Poll);
    polls.retain(|at| (30_100..60_000).contains(at));
    assert!(polls.len() <= 2, "{polls:?}");
}

fn until_empty<const N: usize>(routes: [RoutePlan; N]) -> WorkerPlan {
    worker(routes).with(|w| (w.until, w.starts_at) = (Until::Empty, ms(1)))
}

#[test]
fn until_empty_waits_for_the_lease_of_another() {
    let plan = Plan::of([worker([blocking("a")]), until_empty([blocking("a")])]);
    let trace = plan.put(0, [job("a").takes(400)]).put(900, []).run();
    assert_eq!((trace.exit(1).0, trace.tally(1)), (400, ""));
}

#[test]
fn a_run_ends_with_its_last_job_although_that_commit_wakes_nobody() {
    for route in [blocking("a"), batched(blocking("a"), 2, 1000, 0)] {
        for last in 1..20 {
            let mut plan = Plan::of([until_empty([route]).with(|w| w.concurrency = 2)]);
            (plan.wakes, plan.latency) = (Wakes::WhenItMust, ms(2));
            let jobs = [1, 1, last].map(|takes| job("a").takes(takes));
            let trace = plan.put(0, jobs).put(5000, []).run();
            assert!(trace.exit(0).0 < 200, "{last}: {:?}", trace.exit(0).0);
        }
    }
}

#[test]
fn until_empty_waits_for_paused_and_blocked_jobs() {
    let plan = Plan::of([until_empty([blocking("a"), blocking("b")])]);
    let plan = plan.put(0, [job("a"), job("other").key("k"), job("b").key("k")]);
    let plan = plan.at(0, Action::Pause("a")).at(200, Action::Resume("a"));
    let trace = plan.at(400, Action::Cancel(1)).put(900, []).run();
    assert_eq!(trace.calls(), [(200, vec![0]), (400, vec![2])]);
    assert_eq!(trace.exit(0).0, 400);
}
