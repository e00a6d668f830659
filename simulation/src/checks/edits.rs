//! No claim takes a job that waits or is stopped, or passes one. No edit takes a running job, or
//! drops one that has nothing to be dropped for.

use storage_core::Timestamp;
use storage_core::backend::Hold;

use super::ledger::Ledger;
use super::{Checked, require};
use crate::trace::{Change, Entry, Event, Role};

pub(super) fn check(ledger: &Ledger<'_>, entry: &Entry) -> Checked {
    match &entry.event {
        Event::Changed { role, change, .. } => check_change(ledger, entry, *role, change),
        Event::Wrote(Role::Round, _) if holds_keys(ledger) => {
            let mut jobs = ledger.jobs.iter();
            let forgotten =
                jobs.find(|(_, it)| it.due == Timestamp::MAX && it.hold != Hold::Stopped);
            let forgotten = forgotten.map(|(&number, _)| number);
            require!(
                forgotten.is_none(),
                forgotten,
                "it is never due, and does not show as stopped"
            );
            Ok(())
        }
        _ => Ok(()),
    }
}

fn holds_keys(ledger: &Ledger<'_>) -> bool {
    let mut routes = ledger.plan.workers.iter().flat_map(|it| &it.routes);
    routes.any(|route| route.holds_key)
}

fn check_change(ledger: &Ledger<'_>, entry: &Entry, role: Role, change: &Change) -> Checked {
    let Some((&number, job)) = change.job().and_then(|it| ledger.jobs.get_key_value(&it)) else {
        return Ok(());
    };
    let head = ledger.with_key_of(job).next().unwrap_or(number);
    let is_running = job.lease.is_some_and(|lease| entry.store_time < lease.end)
        && !ledger.has_clock_stepped_back;
    match change {
        Change::Claimed { .. } => {
            require!(
                job.hold == Hold::None,
                number,
                "it is claimed while it is {:?}",
                job.hold
            );
            require!(
                head == number,
                number,
                "it is claimed before job {head} of its key"
            );
        }
        Change::Stopped(_) => {
            let has_failed = job.due == Timestamp::MAX && job.lease.is_none();
            require!(
                has_failed && head == number,
                number,
                "it is stopped with no such verdict"
            );
        }
        Change::LetGo(_, stored) => {
            require!(
                job.hold == Hold::Waiting,
                number,
                "it is let go, and was not waiting"
            );
            let key = stored.key.as_ref().map(|key| key.as_str());
            let is_as_put = key == job.content.as_ref().unwrap().plan.key && stored.due >= job.due;
            require!(
                is_as_put,
                number,
                "it is let go without its key or its delay"
            );
        }
        Change::Saved(_, stored) => {
            require!(
                job.hold != Hold::Waiting,
                number,
                "it is rewritten while it waits"
            );
            let is_steered = role == Role::Application && stored.content.is_none();
            require!(
                is_steered || job.lease.is_none(),
                number,
                "it is rewritten under a lease"
            );
            require!(
                is_steered || job.hold == Hold::None,
                number,
                "it is rewritten while it is stopped"
            );
        }
        Change::Buried(..) => {
            require!(!is_running, number, "it is buried while it runs");
        }
        Change::Removed(_) => {
            require!(!is_running, number, "it is dropped while it runs");
            // The checks of workflows and of coalescing see to theirs.
            let has_reason = job.step().is_some()
                || job.coalescing_key.is_some()
                || ledger.may_drop_as_expired(job, entry);
            require!(has_reason, number, "it is dropped for no reason");
        }
        _ => {}
    }
    Ok(())
}
