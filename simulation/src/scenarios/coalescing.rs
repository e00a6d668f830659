//! Puts with a coalescing key.

use storage_core::OnWaiting;

use super::*;
use crate::plan::{PolicyPlan, Steering};

fn edit(mode: OnWaiting) -> JobPlan {
    job("a").coalesce("doc", mode)
}

#[test]
fn puts_during_a_run_make_one_successor_for_which_a_retry_is_dropped() {
    let plan = Plan::of([worker([blocking("a")])]);
    let plan = plan.put(0, [edit(OnWaiting::Update).takes(30).then(Act::Fail(1))]);
    let plan = plan.put(10, [edit(OnWaiting::Update)]);
    let trace = plan.put(20, [edit(OnWaiting::Update)]).run();
    assert_eq!(trace.steps(0), "claim start retry drop");
    assert_eq!(trace.history(1), "20 rewrite, 30 claim, 30 start, 30 done");
}

#[test]
fn a_run_from_before_a_release_does_not_stand_for_a_later_put() {
    for mode in [OnWaiting::Keep, OnWaiting::Update] {
        let plan = Plan::of([worker([blocking("a")]).with(|w| w.concurrency = 2)]);
        let plan = plan.put(0, [edit(mode).takes(50)]);
        let plan = plan.at(10, Action::Steer(Steering::Release, 0));
        let trace = plan.put(10, [edit(mode)]).run();
        assert_eq!(trace.calls(), [(0, vec![0]), (50, vec![0])], "{mode:?}");
    }
}

#[test]
fn a_run_from_before_a_lapse_does_not_stand_for_a_later_put() {
    // Under a limit, a claim of another kind ends the lapsed lease and leaves the job waiting.
    let limit = PolicyPlan::new("*").with(|p| p.in_all.cap = Some(5));
    let own = worker([blocking("a")]).with(|w| (w.concurrency, w.lease) = (2, ms(1000)));
    for mode in [OnWaiting::Keep, OnWaiting::Update] {
        let plan = Plan::of([own.clone(), worker([blocking("b")])]).under(limit.clone());
        let plan = plan.put(0, [edit(mode).takes(200)]);
        let plan = plan
            .at(10, Action::Freeze(0, ms(50)))
            .at(20, Action::StepClock(1001));
        let trace = plan.put(30, [job("b")]).put(40, [edit(mode)]).run();
        assert_eq!(
            trace.steps(0).matches("start").count(),
            2,
            "{}",
            trace.history(0)
        );
    }
}
