//! A job never starts from its expiry on, and ends soon after it, in the way that its put asked for.

use super::ledger::Ledger;
use super::{Checked, HOUSEKEEPING_DELAY, require};
use crate::trace::{Change, Entry, Event, Start};

pub(super) fn check(ledger: &Ledger<'_>, entry: &Entry) -> Checked {
    match &entry.event {
        Event::Started(start) => check_start(ledger, entry, start)?,
        Event::Changed { change, .. } => check_change(ledger, entry, change)?,
        _ => {}
    }
    let since = entry.at.checked_sub(HOUSEKEEPING_DELAY);
    if since.is_some_and(|since| ledger.has_had_a_worker(since, entry.at)) {
        let long_ago = entry.store_time.checked_sub(HOUSEKEEPING_DELAY).unwrap();
        for (&number, job) in &ledger.jobs {
            let is_overdue = job.expires_at.is_some_and(|at| at < long_ago);
            // An attempt that has started is left to end, or its lease to lapse.
            let is_tried = job.lease.is_some_and(|lease| {
                let holder = &ledger.processes[lease.holder];
                holder.runs(number) || !holder.is_at_ease(entry.at)
            });
            let has_just_ended = job.due >= long_ago && job.failures > 0;
            require!(
                !is_overdue || is_tried || has_just_ended,
                number,
                "it expired over a minute ago"
            );
        }
    }
    Ok(())
}

fn check_start(ledger: &Ledger<'_>, entry: &Entry, start: &Start) -> Checked {
    for (number, _) in &start.jobs {
        let job = ledger.jobs.get(number);
        let Some(job) = job.filter(|job| job.is_held_by(entry.process.unwrap())) else {
            continue;
        };
        // A worker reads the store's clock only when it claims, and not again for a job in a slot.
        let claimed_at = job.first_claim.map(|(_, at)| at);
        let is_misled = ledger.clock_stepped_forward_at >= claimed_at;
        let late_by = (job.expires_at.filter(|&at| at <= entry.store_time))
            .map(|at| entry.store_time.since(at));
        require!(
            late_by.is_none() || is_misled,
            *number,
            "it starts {:?} after its expiry",
            late_by.unwrap()
        );
    }
    Ok(())
}

fn check_change(ledger: &Ledger<'_>, entry: &Entry, change: &Change) -> Checked {
    match change {
        Change::Put(job, stored) | Change::Saved(job, stored) => {
            let wanted = match &stored.content {
                Some(content) => content.plan.expires_after.is_some(),
                None => ledger
                    .jobs
                    .get(job)
                    .is_some_and(|it| it.expires_at.is_some()),
            };
            require!(
                stored.expires_at.is_some() == wanted,
                *job,
                "it has gained or lost an expiry"
            );
        }
        Change::Replayed(job, stored) => {
            require!(
                stored.expires_at.is_none(),
                *job,
                "a replay keeps its expiry"
            );
        }
        Change::Buried(number, reason) => {
            let job = &ledger.jobs[number];
            let has_expired = ledger.may_have_expired(job, entry);
            require!(
                has_expired && reason.as_str().starts_with("expired"),
                *number,
                "it is buried before its expiry, or for another reason"
            );
            require!(
                !ledger.may_drop_as_expired(job, entry),
                *number,
                "it was to leave no dead letter"
            );
        }
        _ => {}
    }
    Ok(())
}
