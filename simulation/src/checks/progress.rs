//! Every job ends, once, and without needless waits; and nothing spins.

use std::time::Duration;

use storage_core::backend::Hold;

use super::ledger::{Ledger, Process};
use super::{Checked, require};
use crate::plan::{RoutePlan, TICK, ms};
use crate::trace::{Change, Entry, Event};

/// While no job moves, a process may wake or call the store this often, and then once more for
/// each millisecond.
const FREE_TURNS: u32 = 100;
/// After a fault, a shorter lease allows two turns a millisecond: a backoff is at most a sixth of
/// the lease.
const SHORT_LEASE: Duration = ms(100);

/// When nothing at all has happened for this long, no work may be left that could be done.
const SILENCE: Duration = ms(100);

pub(super) fn check(ledger: &Ledger<'_>, entry: &Entry) -> Checked {
    match &entry.event {
        Event::Halted(why) => {
            require!(false, ledger.jobs.keys().next().copied(), "{why}");
        }
        Event::Changed { change, .. } => check_change(ledger, change)?,
        _ => {}
    }
    if let Some(process) = ledger.process(entry) {
        let still_for = entry.at - ledger.progress_at;
        let may_back_off = process.was_disturbed(Duration::ZERO, entry.at);
        let is_quick = may_back_off && process.plan.lease < SHORT_LEASE;
        let per_milli = if is_quick { 2 } else { 1 };
        let most = FREE_TURNS + per_milli * still_for.as_millis() as u32;
        let turns = process.idle_turns;
        require!(
            turns <= most,
            None,
            "a worker spins: {turns} turns in {still_for:?}"
        );
    }
    if entry.at - ledger.at > SILENCE {
        let at_ease = |process: &&Process<'_>| process.is_at_ease(entry.at);
        for process in ledger.processes.iter().filter(at_ease) {
            check_rest(ledger, entry, process)?;
        }
    }
    Ok(())
}

fn check_change(ledger: &Ledger<'_>, change: &Change) -> Checked {
    match change {
        Change::Put(job, stored) => {
            let is_repeat = stored.kind.as_str() == TICK && ledger.ticks.contains(&stored.due);
            require!(!is_repeat, *job, "a tick fires twice");
        }
        Change::Replayed(job, _) | Change::Purged(job) => {
            require!(ledger.dead.contains_key(job), *job, "it has not died");
        }
        // A later put of the same call may have dropped it.
        Change::Coalesced(..) => {}
        _ => {
            let job = change.job();
            let has_ended = job.is_some_and(|job| !ledger.jobs.contains_key(&job));
            require!(!has_ended, job, "it is changed after its end");
        }
    }
    Ok(())
}

/// `process` has done nothing for a while. Was that right?
fn check_rest(ledger: &Ledger<'_>, entry: &Entry, process: &Process<'_>) -> Checked {
    let is_isolating = ledger
        .jobs
        .values()
        .any(|job| job.is_suspect() || job.lapses > 0);
    let steps_clock = matches!(entry.event, Event::Fault(_));
    if is_isolating || steps_clock || process.calls.len() >= process.plan.concurrency {
        return Ok(());
    }
    let has_slot = |route: &&RoutePlan| {
        let calls = process
            .calls
            .values()
            .filter(|call| route.takes(call.start.kind));
        calls.count() < route.concurrency
    };
    let route_with_slot = |kind| process.plan.route(kind).filter(has_slot);

    let a_while_ago = entry.store_time.checked_sub(SILENCE).unwrap();
    for (number, job) in ledger.available(a_while_ago) {
        let could_take = route_with_slot(job.kind.as_str()).is_some();
        require!(
            !could_take || ledger.may_be_held(job, a_while_ago),
            number,
            "process {} leaves it waiting",
            process.number
        );
    }
    for (number, job) in ledger.held_by(process.number) {
        let Some(route) = route_with_slot(job.kind.as_str()).filter(|_| !process.runs(number))
        else {
            continue;
        };
        require!(
            route.batch.is_some(),
            number,
            "it is held, and a slot is free"
        );
        // A replayed job is last in its key, but keeps its id, which is what the worker goes by.
        let followers = ledger.with_key_of(job).skip(1);
        let newest = followers
            .filter(|next| ledger.jobs[next].kind == job.kind)
            .max();
        let holds_back = newest.is_some_and(|newest| ledger.jobs[&newest].due <= a_while_ago);
        require!(
            !holds_back,
            number,
            "its batch waits for a job that it holds back"
        );
    }
    Ok(())
}

pub(super) fn check_end(ledger: &Ledger<'_>) -> Checked {
    let owed = ledger.deliveries_owed;
    require!(
        owed == 0,
        None,
        "the events have {owed} more targets than deliveries"
    );
    for (&number, job) in &ledger.jobs {
        let is_scheduled = job.kind.as_str().ends_with(TICK);
        require!(
            is_scheduled || job.hold == Hold::Waiting,
            number,
            "it never ends"
        );
    }
    Ok(())
}
