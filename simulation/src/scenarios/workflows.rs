//! Workflows.

use super::*;
use crate::plan::{Steering, StepPlan};
use crate::trace::{Change, Trace};

/// More than the commit that begins their step lets go.
const LARGE_STEP: usize = 1250;

fn step<const N: usize>(jobs: [JobPlan; N]) -> StepPlan {
    StepPlan::of(jobs)
}

fn dying() -> JobPlan {
    job("a").then(Act::FailForGood)
}

/// Job 0 takes 10 ms, and a large step and then one more job follow it.
fn large(worker: WorkerPlan) -> Plan {
    let steps = [
        step([job("a").takes(10)]),
        StepPlan::of(job("b").takes(1).times(LARGE_STEP)).after(0),
        step([job("a")]).after(1),
    ];
    // It has polled before the put, and found no workflow.
    Plan::of([worker]).workflow(5, steps)
}

fn bulk_worker() -> WorkerPlan {
    worker([blocking("a"), batched(blocking("b"), 250, 1 << 20, 0)])
}

/// When housekeeping made each change that `is_meant`.
fn by_housekeeping(trace: &Trace, is_meant: fn(&Change) -> bool) -> Vec<u128> {
    let entries = trace.0.iter().filter(|entry| {
        matches!(&entry.event, Event::Changed { role: Role::Housekeeping, change, .. } if is_meant(change))
    });
    entries.map(|entry| entry.at.as_millis()).collect()
}

fn is_let_go(change: &Change) -> bool {
    matches!(change, Change::LetGo(..))
}

#[test]
fn the_last_step_of_a_diamond_waits_for_both_sides() {
    let steps = [
        step([job("a").takes(10)]),
        step([job("a").takes(10)]).after(0),
        step([job("a").takes(30)]).after(0),
        step([]).after(1).after(2),
        step([job("a")]).after(3),
    ];
    let plan = Plan::of([worker([blocking("a")]).with(|w| w.concurrency = 4)]);
    let trace = plan.workflow(0, steps).run();
    assert_eq!(trace.history(3), "40 go, 40 claim, 40 start, 40 done");
}

#[test]
fn a_replay_resumes_a_workflow_and_a_purge_cancels_what_is_left() {
    let steps = [
        step([dying().next_time()]),
        step([dying()]).after(0),
        step([job("a")]).after(1),
        step([job("a")]).after(2).even_after_failure(),
    ];
    let plan = Plan::of([worker([blocking("a")])]).workflow(0, steps);
    let plan = plan.at(100, Action::ReplayWorkflow(0));
    let trace = plan.at(200, Action::Steer(Steering::Purge, 1)).run();
    assert_eq!(
        trace.history(1),
        "100 go, 100 claim, 100 start, 100 dead, 200 purge"
    );
    assert_eq!(trace.history(2), "200 drop");
    assert_eq!(trace.history(3), "200 go, 200 claim, 200 start, 200 done");
}

#[test]
fn a_job_is_added_once_whether_or_not_a_commit_of_unknown_outcome_held() {
    let unknown = WriteFailure::AtCommit(ErrorKind::CommitUnknown);
    for style in [Style::Blocking, Style::Transactional] {
        for failure in [unknown, WriteFailure::AfterCommit] {
            let adding = job("a").takes(10).adds(1, job("a"));
            let plan = Plan::of([worker([RoutePlan::new("a", style)]).with(|w| w.lease = ms(100))]);
            let plan = plan.workflow(0, [step([adding]), step([]).after(0)]);
            let plan = Plan {
                latency: ms(1),
                ..plan
            };
            let trace = plan
                .at(
                    2,
                    Action::Store(StoreFault::Writes(1.0, Some(failure)), ms(40)),
                )
                .run();
            let puts = trace.0.iter().filter(|entry| {
                matches!(
                    entry.event,
                    Event::Changed {
                        change: Change::Put(..),
                        ..
                    }
                )
            });
            assert_eq!(puts.count(), 2, "{style:?}, {failure:?}");
        }
    }
}

#[test]
fn a_job_that_adds_to_an_earlier_step_dies_and_adds_nothing() {
    let adding = job("a").adds(1, job("a")).adds(0, job("a"));
    let plan = Plan::of([worker([blocking("a")])]);
    let trace = plan.workflow(0, [step([]), step([adding]).after(0)]).run();
    assert_eq!(trace.calls(), [(0, vec![0])]);
    assert!(trace.errors(0)[0].starts_with("the jobs that it added were refused"));
}

#[test]
fn housekeeping_lets_the_rest_of_a_large_step_go_at_once() {
    let trace = large(bulk_worker()).run();
    let times = by_housekeeping(&trace, is_let_go);
    assert!(
        !times.is_empty() && times.iter().all(|&at| at < 100),
        "{times:?}"
    );
    assert_eq!(trace.steps(LARGE_STEP + 1), "go claim start done");
}

#[test]
fn another_worker_lets_the_rest_go_after_a_crash() {
    let plan = large(bulk_worker().with(|w| (w.lease, w.restarts_after) = (ms(100), Some(ms(50)))));
    // Its polls fail, so it does no housekeeping before it crashes.
    let plan = plan.at(14, Action::Store(StoreFault::Reads(1.0), ms(10)));
    let trace = plan.at(17, Action::Crash(0)).run();
    let times = by_housekeeping(&trace, is_let_go);
    assert!(!times.is_empty() && times[0] >= 67, "{times:?}");
}

#[test]
fn housekeeping_cancels_the_rest_of_a_large_step() {
    let trace = large(bulk_worker()).at(10, Action::Cancel(0)).run();
    let times = by_housekeeping(&trace, |change| matches!(change, Change::Removed(_)));
    assert!(!times.is_empty());
    assert_eq!(trace.calls(), [(5, vec![0])]);
}
