//! Jobs that kill their workers.

use super::*;

/// It starts again 100 ms after a crash, when its leases have just lapsed.
fn fragile() -> WorkerPlan {
    worker([blocking("a"), blocking("b")]).with(|w| {
        (w.concurrency, w.batch, w.lease) = (4, 32, ms(90));
        w.restarts_after = Some(ms(100));
    })
}

/// Its third run is that of a suspect.
fn crashes_twice() -> JobPlan {
    job("a")
        .then(Act::Crash)
        .next_time()
        .then(Act::Crash)
        .next_time()
}

#[test]
fn a_suspect_runs_with_nothing_else_held_and_then_the_slots_fill_again() {
    let plan = Plan::of([fragile()]).put(0, [crashes_twice().takes(20)]);
    let trace = plan.put(150, job("a").takes(10).times(9)).run();
    assert_eq!(
        (trace.leased_at(219), trace.started_by(219)),
        (vec![0], vec![0, 0, 0])
    );
    assert_eq!(trace.started_by(220), [0, 0, 0, 1, 2, 3, 4]);
}

#[test]
fn a_suspect_waits_unleased_until_running_jobs_are_saved() {
    let plan = Plan::of([fragile()]).put(0, [crashes_twice()]);
    let plan = plan
        .at(150, Action::Pause("a"))
        .put(210, [job("b").takes(20)]);
    let plan = plan
        .at(215, Action::Resume("a"))
        .at(225, Action::HoldLock(ms(25)));
    let trace = plan.run();
    assert_eq!(trace.leased_at(249), [1]);
    assert!(
        trace
            .history(0)
            .ends_with("215 claim, 215 release, 250 claim, 250 start, 250 done")
    );
}

#[test]
fn a_suspect_that_waits_takes_no_lapse_for_another_jobs_crash() {
    let plan = Plan::of([fragile().with(|w| w.max_lapses = 3)]).put(0, [crashes_twice()]);
    let plan = plan
        .at(150, Action::Pause("a"))
        .at(215, Action::Resume("a"));
    let trace = plan.put(210, [job("b").takes(20).then(Act::Crash)]).run();
    assert!(
        trace.steps(0).ends_with("start done"),
        "{}",
        trace.history(0)
    );
    assert!(trace.errors(1)[0].contains("a poison job"));
}

#[test]
fn a_poison_job_takes_none_of_its_batch_with_it() {
    let mut jobs = job("a").takes(5).times(30);
    jobs[1] = job("a").then(Act::Crash);
    let trace = Plan::of([fragile()]).put(0, jobs).run();
    let died = (0..30).filter(|&job| trace.steps(job).ends_with("dead"));
    assert_eq!(Vec::from_iter(died), [1]);
}

#[test]
fn a_job_that_comes_back_as_a_suspect_is_not_held_beside_its_own_cancelled_run() {
    let first = worker([blocking("a")]).with(|w| (w.concurrency, w.lease) = (2, ms(30)));
    let second = first.clone().with(|w| w.starts_at = ms(1));
    let runs = job("a").takes(70).next_time().then(Act::Crash).next_time();
    let plan = Plan::of([first, second]).put(0, [runs]);
    let trace = plan.at(5, Action::Freeze(0, ms(45))).run();
    let end = "60 claim, 60 release, 70 claim, 70 start, 70 done";
    assert_eq!(
        trace.history(0),
        format!("0 claim, 0 start, 30 claim, 30 start, {end}")
    );
}

#[test]
fn a_suspect_whose_runtime_has_stalled_keeps_no_other_kind_waiting() {
    let mut worker = fragile().with(|w| w.grace = ms(10));
    worker.routes[0] = task("a").with(|r| r.timeout = ms(50));
    let urgent = JobPlan {
        priority: storage_core::Priority::High,
        ..job("a")
    };
    let plan = Plan::of([worker]).put(0, [crashes_twice()]);
    let plan = plan.at(150, Action::Pause("a")).put(160, [urgent]);
    let plan = plan.at(205, Action::StallRuntime(0, ms(1000)));
    let trace = plan.at(210, Action::Resume("a")).put(215, [job("b")]).run();
    assert!(trace.history(1).contains("310 release"));
    assert_eq!(trace.history(2), "310 claim, 310 start, 310 done");
}
