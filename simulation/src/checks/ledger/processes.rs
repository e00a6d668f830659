//! Enters what a process did, and what was done to it.

use std::time::Duration;

use storage_core::ErrorKind;

use super::Ledger;
use super::records::{Call, Drain, RunResult};
use crate::plan::Action;
use crate::trace::{Event, Observation, ProcessNo, Role, Said, WriteEnd};

/// How late the guarantees allow a success to be saved.
const SAVE_DELAY: Duration = Duration::from_millis(2);

impl Ledger<'_> {
    pub(super) fn process_event(&mut self, number: ProcessNo, event: &Event) {
        let (now, process) = (self.at, &mut self.processes[number]);
        match event {
            Event::Fault(Action::Freeze(_, lasts)) => {
                process.frozen_until = process.frozen_until.max(now + *lasts);
                process.disturb_until(now + *lasts);
            }
            Event::Fault(Action::StallRuntime(_, lasts)) => process.disturb_until(now + *lasts),
            Event::Fault(Action::Drain(_, timeout)) => {
                let (began, deadline) = (now, now + *timeout);
                let drain = process.drain.get_or_insert(Drain { began, deadline });
                drain.deadline = drain.deadline.min(deadline);
            }
            Event::Crashed(_) | Event::Exited(_) => process.is_alive = false,
            Event::Woke => process.idle_turns += 1,
            Event::Asked(role) => {
                process.idle_turns += 1;
                process.waiting.push((*role, now));
            }
            Event::Answered(role, took) => {
                process.waiting.retain(|(own, _)| own != role);
                if *took > process.long_wait() {
                    process.disturb_until(now);
                }
            }
            Event::ReadFailed | Event::LockRefused => process.disturb_until(now),
            Event::Wrote(role, end) => self.wrote(number, *role, *end),
            Event::Started(start) => {
                let call = Call {
                    start: start.clone(),
                    started_at: now,
                    returned: None,
                    write_end: None,
                };
                process.calls.insert(start.call, call);
                self.note_progress();
            }
            Event::AskedForPause(call) => {
                let numbers = process.calls[call].start.jobs.iter();
                let jobs = numbers.filter_map(|(number, _)| self.jobs.get(number));
                self.rules
                    .asked_to_pause
                    .extend(jobs.map(|job| job.kind.clone()));
            }
            Event::Returned(call, said) => {
                process.calls.get_mut(call).unwrap().returned = Some((now, said.clone()));
            }
            Event::CallEnded(call, told) => {
                process.empty_rounds = 0;
                if let Some(call) = process.calls.remove(call) {
                    process.call_ended_at.insert(call.start.kind, now);
                    let was_told = told.iter().map(Option::is_some);
                    self.call_ended(number, &call, was_told);
                }
            }
            Event::Observed(Observation::Claimed) => process.observed_open += 1,
            Event::Observed(..) => {
                process.observed_open -= 1;
                process.empty_rounds = 0;
                // Finding that an old outcome was saved after all changes no job, and is no spin.
                if process.observed_open < process.least_open {
                    (process.idle_turns, process.least_open) = (0, process.observed_open);
                }
            }
            _ => {}
        }
    }

    fn wrote(&mut self, number: ProcessNo, role: Role, end: WriteEnd) {
        let process = &mut self.processes[number];
        if end.is_store_error() {
            process.disturb_until(self.at);
        }
        if let Role::Handler(call) = role
            && let Some(call) = process.calls.get_mut(&call)
        {
            call.write_end = Some(end);
        } else if role == Role::Round {
            process.empty_rounds += 1;
            for outcome in &mut process.outcomes {
                outcome.rounds_waited = match end {
                    WriteEnd::Failed(_) => None,
                    _ if self.at <= outcome.may_wait_until => outcome.rounds_waited,
                    _ => outcome.rounds_waited.map(|rounds| rounds + 1),
                };
            }
        }
    }

    fn call_ended(&mut self, number: ProcessNo, call: &Call, was_told: impl Iterator<Item = bool>) {
        let (returned_at, said) = call.returned.as_ref().unwrap();
        for (position, was_told) in was_told.enumerate() {
            let job = self.jobs.get(&call.start.jobs[position].0);
            let lease = job.and_then(|job| job.lease);
            let has_lease = lease.is_some_and(|lease| lease.holder == number);
            let store_error = match call.write_end {
                Some(WriteEnd::Committed) => continue,
                Some(WriteEnd::Failed(kind)) => Some(kind),
                Some(WriteEnd::TooLarge) => Some(ErrorKind::Full),
                Some(WriteEnd::CommittedUnheard) => Some(ErrorKind::CommitUnknown),
                Some(WriteEnd::RolledBack) | None => None,
            };
            // A transaction that is committing is past its timeout.
            let was_committing = call.write_end.is_some() && said[position] == Said::Done;
            let ended_at = if was_committing {
                *returned_at
            } else {
                self.at
            };
            let result = match store_error {
                Some(_) if *returned_at >= call.deadline() => RunResult::TimedOut,
                Some(kind) => RunResult::StoreFailed(kind),
                None if ended_at >= call.deadline() => RunResult::TimedOut,
                None if was_told || was_committing => RunResult::CutOff,
                None => RunResult::Said(said[position]),
            };
            let process = &mut self.processes[number];
            let mut outcome = call.outcome(position, result);
            outcome.may_wait_until = self.at + SAVE_DELAY;
            let may_have_lapsed = lease.is_some_and(|lease| {
                self.at >= lease.claimed_at + process.plan.lease
                    || self.clock_stepped_forward_at >= Some(lease.claimed_at)
            });
            // Taking a coalescing job over ends its run, even if that claim then fails unseen.
            let may_be_taken_over = job.is_some_and(|job| job.coalescing_key.is_some())
                && may_have_lapsed
                && process.was_disturbed(call.started_at, self.at);
            outcome.is_binding = has_lease
                && !was_told
                && !may_be_taken_over
                && lease.is_some_and(|lease| lease.held_since <= call.started_at)
                && !process.may_abandon(call, self.at);
            process.outcomes.push(outcome);
        }
    }
}
