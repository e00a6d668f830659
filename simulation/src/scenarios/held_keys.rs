//! Routes whose jobs hold their ordering keys when they fail for good.

use super::*;
use crate::plan::Steering;

fn stopped_head() -> Plan {
    let head = job("a").key("k").then(Act::FailForGood).next_time();
    let route = blocking("a").with(|r| r.holds_key = true);
    Plan::of([worker([route])]).put(0, [head, job("a").key("k"), job("a")])
}

#[test]
fn a_stopped_job_that_is_run_goes_before_the_rest_of_its_key() {
    let trace = stopped_head()
        .at(100, Action::Steer(Steering::RunNow, 0))
        .run();
    assert_eq!(trace.steps(0), "claim start stop claim start done");
    assert_eq!(trace.started_by(99), [0, 2]);
    assert_eq!(trace.started_by(100), [0, 2, 0, 1]);
}

#[test]
fn a_stopped_job_that_is_cancelled_frees_its_key() {
    let trace = stopped_head().at(100, Action::Cancel(0)).run();
    assert_eq!(trace.history(1), "100 claim, 100 start, 100 done");
}
