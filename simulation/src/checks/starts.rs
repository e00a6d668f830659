//! A handler starts only under a lease, alone for its job, in its key's order, and within the caps.

use super::ledger::{Call, Ledger, Process};
use super::{Checked, require};
use crate::plan::JobNo;
use crate::trace::{Entry, Event, Start};

pub(super) fn check(ledger: &Ledger<'_>, entry: &Entry) -> Checked {
    let (Event::Started(start), Some(process)) = (&entry.event, ledger.process(entry)) else {
        return Ok(());
    };
    require!(process.drain.is_none(), None, "a call starts in a drain");
    let timeout = process.plan.route(start.kind).unwrap().timeout;
    require!(
        start.deadline == entry.at + timeout,
        None,
        "a call does not get its time"
    );
    let in_slot = |call: &&Call| !process.may_abandon(call, entry.at);
    let running: Vec<_> = process.calls.values().filter(in_slot).collect();
    for &(job, _) in &start.jobs {
        let is_running = running.iter().any(|call| call.has(job));
        require!(!is_running, job, "it starts beside another run of itself");
        let mut outcomes = process.outcomes.iter();
        let has_outcome = outcomes.any(|own| own.job == job && own.is_binding);
        require!(
            !has_outcome,
            job,
            "it starts again, and its outcome is dropped"
        );
        if !start.has_extended {
            check_lease(ledger, entry, process, job)?;
        }
    }
    check_caps(process, start, &running)
}

fn check_lease(ledger: &Ledger<'_>, entry: &Entry, process: &Process<'_>, job: JobNo) -> Checked {
    let renewed_at = process.renewed_at.get(&job).copied();
    let is_fresh = renewed_at.is_some_and(|at| entry.at < at + process.plan.lease);
    require!(is_fresh, job, "it starts with no lease that could be valid");

    // A worker learns of either only at its next extend.
    let taken_away_at = ledger.taken_away_at.get(&job).copied();
    if ledger.clock_stepped_forward_at.max(taken_away_at) >= renewed_at {
        return Ok(());
    }
    let record = ledger.jobs.get(&job);
    let lease = record.and_then(|record| record.lease);
    let is_held =
        lease.is_some_and(|own| own.holder == process.number && entry.store_time < own.end);
    require!(is_held, job, "it starts, and the store has no lease for it");
    let first = record.and_then(|record| ledger.with_key_of(record).next());
    require!(
        first.unwrap_or(job) == job,
        job,
        "it starts before job {first:?} of its key"
    );
    Ok(())
}

fn check_caps(process: &Process<'_>, start: &Start, running: &[&Call]) -> Checked {
    let route = process.plan.route(start.kind).unwrap();
    let of_route = running.iter().filter(|call| route.takes(call.start.kind));
    require!(
        running.len() < process.plan.concurrency,
        None,
        "too many calls run"
    );
    require!(
        of_route.count() < route.concurrency,
        None,
        "too many calls of a route run"
    );
    let fits = match route.batch {
        _ if start.jobs.len() == 1 => true,
        Some(limits) => start.jobs.len() <= limits.jobs && start.bytes <= limits.bytes,
        None => false,
    };
    require!(fits, None, "a call is too large");
    Ok(())
}
