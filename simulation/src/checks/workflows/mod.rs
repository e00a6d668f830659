//! After every commit, each workflow is what a plain [`model`] of it is.

mod commit;
mod model;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use storage_core::backend::Hold;
use storage_core::{Timestamp, Verdict, WorkflowStatus};

use self::commit::{Commit, check_status};
use self::model::{Model, Phase, Standing, count};
use super::ledger::Ledger;
use super::{Checked, HOUSEKEEPING_DELAY, require};
use crate::plan::{JobNo, WorkflowNo};
use crate::trace::{CallNo, Change, Entry, Event, Said, Start, StepResults};

/// A workflow of up to this many jobs needs no housekeeping, unless a row is locked.
const SMALL: u64 = 24;

/// Each job, and a call that said that it was done.
type Successes = BTreeSet<(JobNo, CallNo)>;

#[derive(Default)]
pub(super) struct Workflows {
    /// Those that are stored, and not pruned.
    stored: BTreeMap<WorkflowNo, Tracked>,
    successes: Successes,
    /// The members that are done, and have left a result.
    with_result: BTreeSet<JobNo>,
    /// A cancel does not reach a job that is replayed after it.
    replayed: BTreeSet<JobNo>,
    has_skipped_a_row: bool,
}

struct Tracked {
    model: Model,
    commit: Commit,
    ended_at: Option<Timestamp>,
    /// A job that is yet to be let go or cancelled, and since when there has been one.
    overdue: Option<(JobNo, Duration)>,
}

impl Workflows {
    pub(super) fn check(&mut self, ledger: &Ledger<'_>, entry: &Entry) -> Checked {
        for (job, since) in self.stored.values().filter_map(|it| it.overdue) {
            let is_late = entry.at > since + HOUSEKEEPING_DELAY
                && ledger.has_had_a_worker(entry.at - HOUSEKEEPING_DELAY, entry.at);
            require!(
                !is_late,
                job,
                "its step began or was cancelled over a minute ago"
            );
        }
        match &entry.event {
            Event::Started(start) => return self.check_start(start),
            Event::Returned(call, said) if !self.stored.is_empty() => {
                let jobs = &ledger.process(entry).unwrap().calls[call].start.jobs;
                let done = jobs.iter().zip(said).filter(|(_, it)| **it == Said::Done);
                self.successes.extend(done.map(|(job, _)| (job.0, *call)));
            }
            Event::RowSkipped => self.has_skipped_a_row = true,
            Event::Changed { change, .. } => return self.enter(ledger, entry, change),
            Event::Workflows(statuses) => {
                for (number, status) in statuses.iter().enumerate() {
                    self.check_commit(ledger, entry, number, status.as_ref())?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn check_start(&self, start: &Start) -> Checked {
        for (&(job, _), (content, told)) in start.jobs.iter().zip(&start.given) {
            let place = content.as_ref().and_then(|content| content.step);
            let step =
                place.and_then(|(own, step)| Some(&self.stored.get(&own)?.model.steps[step]));
            if let Some(step) = step {
                require!(
                    step.phase != Phase::Waiting,
                    job,
                    "it starts before its step may"
                );
                require!(
                    *told == step.told,
                    job,
                    "it is told {told:?}, and not {:?}",
                    step.told
                );
            }
        }
        Ok(())
    }

    fn enter(&mut self, ledger: &Ledger<'_>, entry: &Entry, change: &Change) -> Checked {
        match *change {
            Change::WorkflowPut(number) => {
                let mut tracked = Tracked {
                    model: Model::new(&ledger.plan.workflows[number]),
                    commit: Commit::default(),
                    ended_at: None,
                    overdue: None,
                };
                tracked.commit.is_put = true;
                self.stored.insert(number, tracked);
            }
            Change::WorkflowCancelled(number) => {
                if let Some(tracked) = self.stored.get_mut(&number) {
                    tracked.model.cancel();
                }
            }
            _ => return self.enter_member(ledger, entry, change),
        }
        Ok(())
    }

    fn enter_member(&mut self, ledger: &Ledger<'_>, entry: &Entry, change: &Change) -> Checked {
        let Some(number) = change.job() else {
            return Ok(());
        };
        let job = ledger.jobs.get(&number).or(ledger.dead.get(&number));
        let content = match change {
            Change::Put(_, stored) => stored.content.as_ref(),
            _ => job.and_then(|job| job.content.as_ref()),
        };
        let Some((content, (workflow, step))) = content.and_then(|it| Some((it, it.step?))) else {
            return Ok(());
        };
        let Some(Tracked { model, commit, .. }) = self.stored.get_mut(&workflow) else {
            require!(
                job.is_some(),
                number,
                "it is added to a workflow that was pruned"
            );
            return Ok(());
        };
        let (own, place) = ((number, Rc::clone(content)), (number, step));
        let standing = match change {
            Change::Put(_, stored) => {
                require!(step < model.steps.len(), number, "it is added to no step");
                let is_too_late = model.is_cancelled || model.steps[step].phase == Phase::Cancelled;
                require!(
                    !is_too_late,
                    number,
                    "it is added to a step that was cancelled"
                );
                require!(
                    !stored.is_waiting || stored.key.is_none(),
                    number,
                    "it waits, and holds an ordering key"
                );
                commit.stored.push(own);
                commit.freed.extend((!stored.is_waiting).then_some(place));
                Standing::Queued
            }
            Change::LetGo(..) => {
                commit.freed.push(place);
                Standing::Queued
            }
            Change::Settled(_, Verdict::Done, _) => {
                require!(
                    !ledger.refuses_additions(job.unwrap()),
                    number,
                    "it is done, though it adds to a wrong step"
                );
                self.with_result
                    .extend(content.plan.leaves_result.then_some(number));
                commit.done.push(own);
                Standing::Done
            }
            Change::Settled(_, Verdict::Dead(_), _) | Change::Buried(..) => Standing::Dead,
            Change::Settled(..) => {
                commit.requeued.push(place);
                Standing::Queued
            }
            Change::Removed(_) if !ledger.may_drop_as_expired(job.unwrap(), entry) => {
                commit.dropped.push(place);
                Standing::Cancelled
            }
            Change::Removed(_) | Change::Cancelled(_) | Change::Purged(_) => Standing::Cancelled,
            Change::Replayed(..) => {
                self.replayed.extend(model.is_cancelled.then_some(number));
                Standing::Queued
            }
            _ => return Ok(()),
        };
        model.steps[step].members.insert(number, standing);
        Ok(())
    }

    fn check_commit(
        &mut self,
        ledger: &Ledger<'_>,
        entry: &Entry,
        number: WorkflowNo,
        status: Option<&WorkflowStatus>,
    ) -> Checked {
        let plan = &ledger.plan.workflows[number];
        let Some(tracked) = self.stored.get_mut(&number) else {
            require!(
                status.is_none(),
                None,
                "workflow {number} is back, or was never put"
            );
            return Ok(());
        };
        let (commit, model) = (std::mem::take(&mut tracked.commit), &mut tracked.model);
        let mut unstored = Vec::new();
        commit.check_new_jobs(plan, &self.successes, &mut unstored)?;
        for &(_, step) in &unstored {
            model.steps[step].unstored += 1;
        }
        model.advance();
        commit.check_phases(model, &unstored)?;

        let Some(status) = status else {
            let is_old = |at: Timestamp| {
                at.saturating_add(plan.keep_for) <= entry.store_time
                    || ledger.has_clock_stepped_back
            };
            require!(
                tracked.ended_at.is_some_and(is_old),
                None,
                "workflow {number} is pruned too soon"
            );
            self.stored.remove(&number);
            return Ok(());
        };
        check_status(model, status)?;
        tracked.ended_at = status.summary.ended_at;

        let overdue = first_overdue(model, ledger, &self.replayed);
        let may_lag = self.has_skipped_a_row || count(&model.steps).total > SMALL;
        require!(
            overdue.is_none() || may_lag,
            overdue,
            "its step has begun or was cancelled, and it is left as it was"
        );
        let since = tracked.overdue.map_or(entry.at, |(_, since)| since);
        tracked.overdue = overdue.map(|job| (job, since));
        Ok(())
    }

    pub(super) fn check_end(&self, ledger: &Ledger<'_>, results: &StepResults) -> Checked {
        for (&number, Tracked { model, overdue, .. }) in &self.stored {
            let overdue = overdue.map(|(job, _)| job);
            require!(
                overdue.is_none(),
                overdue,
                "it is never let go or cancelled"
            );
            let has_dead = count(&model.steps).dead > 0;
            require!(
                model.has_ended() || has_dead,
                None,
                "workflow {number} has no dead job, and never ends"
            );

            for (own, step) in model.steps.iter().enumerate() {
                let results = &results[&(number, own)];
                let jobs = Vec::from_iter(results.iter().map(|&(job, _)| job));
                let done = step.with(Standing::Done);
                let wanted = Vec::from_iter(done.filter(|job| self.with_result.contains(job)));
                require!(
                    jobs == wanted,
                    None,
                    "step {own} of workflow {number} has the results of {jobs:?}, and not of {wanted:?}"
                );
                for result in results {
                    require!(
                        self.successes.contains(result),
                        result.0,
                        "its result is from a run that failed"
                    );
                }
            }
        }
        for (&number, job) in &ledger.jobs {
            let is_orphan = job
                .step()
                .is_some_and(|it| !self.stored.contains_key(&it.0));
            require!(!is_orphan, number, "it waits for a workflow that is gone");
        }
        Ok(())
    }
}

/// A job that still waits in a step that has begun, or is still in line in one that was cancelled.
fn first_overdue(model: &Model, ledger: &Ledger<'_>, replayed: &BTreeSet<JobNo>) -> Option<JobNo> {
    model.steps.iter().find_map(|step| {
        step.with(Standing::Queued).find(|number| {
            let job = &ledger.jobs[number];
            // One whose lease has lapsed has not ended its attempt.
            let is_under_way = job.lease.is_some() || job.lapses > 0;
            match step.phase {
                Phase::Waiting => false,
                Phase::Begun => job.hold == Hold::Waiting,
                Phase::Cancelled => !is_under_way && !replayed.contains(number),
            }
        })
    })
}
