//! Plans written by hand, for what must happen at a given time or in a given order. Calls to the
//! store take no time here, and every run passes the same checks as a random one.

mod auto_batch;
mod batches;
mod coalescing;
mod drains;
mod expiry;
mod fairness;
mod held_keys;
mod history;
mod leases;
mod limits;
mod poison;
mod rounds;
mod store_faults;
mod timeouts;
mod transactional;
mod waking;
mod workflows;

use storage_core::worker::{BatchLimits, Until};
use storage_core::{ErrorKind, Rate};

use crate::plan::{
    Act, Action, FOR_EVER, Housekeeping, JobPlan, Plan, PolicyPlan, RoutePlan, StoreFault, Style,
    WorkerPlan, WriteFailure, ms,
};
use crate::trace::{Event, Role};

fn job(kind: &'static str) -> JobPlan {
    JobPlan::new(kind)
}

fn blocking(kind: &'static str) -> RoutePlan {
    RoutePlan::new(kind, Style::Blocking)
}

fn task(kind: &'static str) -> RoutePlan {
    RoutePlan::new(kind, Style::Async)
}

fn batched(route: RoutePlan, jobs: usize, bytes: usize, wait: u64) -> RoutePlan {
    route.with(|route| route.batch = Some(BatchLimits::new(jobs, bytes, ms(wait))))
}

fn worker<const N: usize>(routes: [RoutePlan; N]) -> WorkerPlan {
    WorkerPlan::new(routes)
}

fn capped(names: &'static str, cap: u32) -> PolicyPlan {
    PolicyPlan::new(names).with(|it| it.in_all.cap = Some(cap))
}

fn one_in(names: &'static str, period: u64) -> PolicyPlan {
    PolicyPlan::new(names).with(|it| it.in_all.rate = Some(Rate::new(1, ms(period)).unwrap()))
}

/// Every write of a worker fails as it begins, for this many milliseconds.
fn outage(millis: u64) -> Action {
    let failure = WriteFailure::AtBegin(ErrorKind::Unavailable);
    Action::Store(StoreFault::Writes(1.0, Some(failure)), ms(millis))
}

/// The time from each of `times` to the next.
fn gaps(times: &[u64]) -> Vec<u64> {
    times.windows(2).map(|pair| pair[1] - pair[0]).collect()
}
