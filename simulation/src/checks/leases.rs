//! A lease lapses only for a reason, and a suspect takes no other job's lapse.

use super::ledger::Ledger;
use super::{Checked, require};
use crate::trace::{Change, Entry, Event};

pub(super) fn check(ledger: &Ledger<'_>, entry: &Entry) -> Checked {
    match (&entry.event, ledger.process(entry)) {
        (
            Event::Changed {
                change: Change::Claimed { job, .. } | Change::Lapsed(job),
                ..
            },
            _,
        ) => {
            if let Some(lease) = ledger.jobs[job].lease {
                let holder = &ledger.processes[lease.holder];
                let has_reason =
                    !holder.is_alive || holder.was_disturbed(lease.renewed_at, entry.at);
                require!(
                    has_reason,
                    *job,
                    "process {} let its lease lapse",
                    holder.number
                );
            }
        }
        (Event::Crashed(Some(call)), Some(process)) => {
            // To its worker, an abandoned call is not running.
            if process.may_abandon(&process.calls[call], entry.at) {
                return Ok(());
            }
            for (number, job) in ledger.held_by(process.number) {
                let is_at_risk = job.is_suspect() && job.lapses < process.plan.max_lapses;
                let claimed_at = job.lease.unwrap().claimed_at;
                let has_reason =
                    process.runs(number) || process.was_disturbed(claimed_at, entry.at);
                require!(
                    !is_at_risk || has_reason,
                    number,
                    "it is blamed for another job's crash"
                );
            }
        }
        _ => {}
    }
    Ok(())
}
