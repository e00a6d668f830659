//! A run ends by its deadline, and accounts for each job that it leaves leased.

use std::time::Duration;

use storage_core::worker::Cancellation;

use super::ledger::{Ledger, Process};
use super::{Checked, require};
use crate::plan::{Style, ms};
use crate::trace::{Entry, Event, Exit};

/// The documented half second for releases, and a little for threads to wake.
const OVERTIME: Duration = ms(510);

pub(super) fn check(ledger: &Ledger<'_>, entry: &Entry) -> Checked {
    let Some(process) = ledger.process(entry) else {
        return Ok(());
    };
    let deadline = process.drain.map(|drain| drain.deadline);
    let is_past_deadline = deadline.is_some_and(|deadline| deadline <= entry.at);
    match &entry.event {
        Event::CallEnded(_, told) => {
            let is_early = told.contains(&Some(Cancellation::Stopped)) && !is_past_deadline;
            require!(
                !is_early,
                None,
                "a handler is stopped before a drain's deadline"
            );
        }
        Event::Exited(exit) if is_past_deadline => {
            let is_late = entry.at > deadline.unwrap().max(process.frozen_until) + OVERTIME;
            require!(!is_late, None, "a drain misses its deadline");
            check_cut_off(ledger, entry, process, exit)?;
        }
        Event::Exited(exit) => {
            let held = ledger.held_by(process.number).next().map(|(job, _)| job);
            require!(
                held.is_none(),
                held,
                "a run ends in good time, and leaves it leased"
            );
            let is_clean = exit.still_running.is_empty() && exit.unsaved.is_empty();
            require!(is_clean, None, "a run ends in good time with work left");
            let open = process.observed_open;
            require!(
                open == 0,
                None,
                "an observer heard of {open} more claims than ends"
            );
        }
        _ => {}
    }
    Ok(())
}

fn check_cut_off(
    ledger: &Ledger<'_>,
    entry: &Entry,
    process: &Process<'_>,
    exit: &Exit,
) -> Checked {
    let has_reason = process.was_disturbed(process.drain.unwrap().began, entry.at);
    for (number, job) in ledger.held_by(process.number) {
        let is_named = exit.still_running.contains(&number) || exit.unsaved.contains(&number);
        require!(
            is_named,
            number,
            "a report does not name it, though it is left leased"
        );

        let style = process.plan.route(job.kind.as_str()).unwrap().style;
        let was_dropped = style == Style::Async && !exit.unsaved.contains(&number);
        require!(
            !was_dropped || has_reason,
            number,
            "its task is dropped, and it is not released"
        );
    }
    Ok(())
}
