//! What is saved for a job follows from how it ran. So it dies only of its own failures or crashes.

use storage_core::ErrorKind::{CommitUnknown, Full, Unavailable};

use super::ledger::{Job, Ledger, Outcome, Process, RunResult};
use super::{Checked, require};
use crate::plan::{JobNo, RoutePlan, Style};
use crate::trace::{Change, Entry, Event, Role, Said, word};

/// A success needs no room, so a full store may keep it waiting only for a few rounds of others.
const MOST_ROUNDS_FOR_A_SUCCESS: u32 = 12;

/// Its record does need room. Each outcome ahead of it may fail in a group and alone, before it is
/// saved without.
const MOST_ROUNDS_WITH_HISTORY: u32 = MOST_ROUNDS_FOR_A_SUCCESS + 3 * 100;

pub(super) fn check(ledger: &Ledger<'_>, entry: &Entry) -> Checked {
    let Some(process) = ledger.process(entry) else {
        return Ok(());
    };
    match &entry.event {
        Event::Changed {
            role,
            change: Change::Settled(job, verdict, _),
            ..
        } => match role {
            Role::Round => check_verdict(ledger, entry, process, *job, word(verdict)),
            Role::Handler(call) => {
                let call = &process.calls[call];
                let (at, said) = call.returned.as_ref().unwrap();
                let has_succeeded = said[..] == [Said::Done] && *at < call.deadline();
                require!(
                    has_succeeded,
                    *job,
                    "a transaction commits that did not succeed in time"
                );
                Ok(())
            }
            _ => Ok(()),
        },
        Event::Asked(Role::Round) => process.outcomes.iter().try_for_each(|outcome| {
            // One that adds jobs needs room for them.
            let adds_jobs = ledger.jobs.get(&outcome.job).is_some_and(Job::adds_jobs);
            let is_success =
                outcome.is_binding && !adds_jobs && outcome.result == RunResult::Said(Said::Done);
            let most = match ledger.plan.has_history {
                true => MOST_ROUNDS_WITH_HISTORY,
                false => MOST_ROUNDS_FOR_A_SUCCESS,
            };
            let is_late = outcome.rounds_waited > Some(most);
            require!(
                !(is_success && is_late),
                outcome.job,
                "its success is held up by others"
            );
            Ok(())
        }),
        _ => Ok(()),
    }
}

fn check_verdict(
    ledger: &Ledger<'_>,
    entry: &Entry,
    process: &Process<'_>,
    number: JobNo,
    saved: &str,
) -> Checked {
    let job = &ledger.jobs[&number];
    let route = process.plan.route(job.kind.as_str()).unwrap();
    let holds_key = route.holds_key && job.key.is_some();
    let (death, wrong_death) = if holds_key {
        ("stop", "dead")
    } else {
        ("dead", "stop")
    };
    require!(
        saved != wrong_death,
        number,
        "it is saved as {saved}, and not as {death}"
    );
    let saved = if saved == death { "dead" } else { saved };
    let is_refused = ledger.refuses_additions(job);

    let own = process.outcomes.iter().filter(|own| own.job == number);
    let mut outcomes: Vec<_> = own.copied().collect();
    if let Some(last) = outcomes.iter().rfind(|own| own.is_binding) {
        let fitting = fitting_verdicts(last, job, route, is_refused);
        let may_blame_record =
            ledger.plan.has_history && last.result == RunResult::StoreFailed(Full);
        require!(
            fitting.contains(&saved) || (may_blame_record && saved == "release"),
            number,
            "it is saved as {saved} after {last:?}"
        );
        return Ok(());
    }

    // Its lease was in doubt, so a worker may save any outcome that it has, or none.
    for call in process.calls.values() {
        let position = call.start.jobs.iter().position(|&(own, _)| own == number);
        if let Some(position) = position.filter(|_| process.may_abandon(call, entry.at)) {
            outcomes.push(call.outcome(position, RunResult::TimedOut));
        }
    }
    let fits_a_run = |outcome| fitting_verdicts(outcome, job, route, is_refused).contains(&saved);
    let fits_no_run = match saved {
        "release" => true,
        "dead" => job.lapses >= process.plan.max_lapses,
        "defer" => route.style == Style::Transactional,
        _ => false,
    };
    let fits = fits_no_run || outcomes.iter().any(fits_a_run);
    require!(fits, number, "it is saved as {saved} after {outcomes:?}");
    Ok(())
}

fn fitting_verdicts(
    outcome: &Outcome,
    job: &Job,
    route: &RoutePlan,
    is_refused: bool,
) -> &'static [&'static str] {
    let is_last = outcome.attempt >= route.max_attempts;
    match outcome.result {
        RunResult::Said(Said::Done) if is_refused => &["dead"],
        // From outside, the rollback for a refusal looks like one for a lost lease or a timeout.
        RunResult::CutOff if is_refused && route.style == Style::Transactional => {
            &["dead", "release", "retry"]
        }
        RunResult::Said(Said::Done) => &["done"],
        RunResult::Said(Said::Deferred) => &["defer"],
        RunResult::Said(Said::FailedForGood) => &["dead"],
        RunResult::Said(Said::Failed) if is_last => &["dead"],
        RunResult::Said(Said::CallFailed | Said::Panicked) | RunResult::TimedOut
            if is_last && outcome.ran_alone =>
        {
            &["dead"]
        }
        RunResult::Said(Said::Failed | Said::CallFailed | Said::Panicked) | RunResult::TimedOut => {
            &["retry"]
        }
        RunResult::StoreFailed(Unavailable) if is_last && job.has_lost_transaction => &["dead"],
        RunResult::StoreFailed(Unavailable) => &["retry"],
        // One may have succeeded. Several in a row count as lost transactions.
        RunResult::StoreFailed(CommitUnknown) if is_last && job.has_lost_transaction => {
            &["defer", "dead"]
        }
        RunResult::StoreFailed(CommitUnknown) => &["defer", "retry"],
        RunResult::StoreFailed(_) | RunResult::Said(Said::StoreError) => &["defer"],
        RunResult::CutOff | RunResult::Said(Said::Nothing) => &["release"],
    }
}
