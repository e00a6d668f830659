//! The parts of a round that expiry, coalescing, held keys and workflows add.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::worker::context::Context;
use crate::worker::follow_up::Settled;
use crate::worker::machine::held::Unsaved;
use crate::worker::machine::round::{Claiming, Round, Statement, WorkflowLocks};
use crate::worker::machine::state::Machine;
use crate::{ErrorText, Job, JobId, Verdict};

const NEXT_PROBE: Duration = Duration::from_millis(100);

/// Whether following up on a job will lock its workflow.
fn is_counted((attempt, settled): &(Context, Settled)) -> bool {
    matches!(settled, Settled::Done | Settled::Dead) && attempt.job().member().is_some()
}

/// The workflow that saving `unsaved` may lock. Even a retry can end its job.
pub(super) fn workflow_of(unsaved: &Unsaved) -> Option<&str> {
    Some(unsaved.followed.as_ref()?.job().member()?.workflow)
}

/// No follow-up sees a lapse, nor a successor or a cancel that commits after a retry was saved. So a
/// job that is claimed once more is looked at before it runs.
pub(super) fn plan_search_for_needless(claiming: &Claiming) -> Option<Statement> {
    let may_be_needless = |job: &Job| {
        (job.lapses > 0 || job.attempts > 1)
            && (job.coalescing_key().is_some() || job.member().is_some())
    };
    let arrivals = claiming.plan.jobs().iter();
    let attempts = arrivals.filter(|it| may_be_needless(it.job()));
    let attempts = Vec::from_iter(attempts.map(|it| it.attempt.clone()));
    (!attempts.is_empty()).then_some(Statement::FindNeedless(attempts))
}

impl Machine {
    pub(super) fn plan_probe(&self, round: &Round) -> Option<Statement> {
        if self.workflow_locks == WorkflowLocks::Awaited {
            return None;
        }
        let workflows = round.saving.iter().filter_map(workflow_of);
        let workflows = BTreeSet::from_iter(workflows.map(str::to_owned));
        (!workflows.is_empty()).then_some(Statement::FindLocked(workflows))
    }

    /// Takes the outcomes for `locked` workflows out of the round. Their kinds wait with them, so
    /// that outcomes do not pile up.
    pub(super) fn postpone_locked(
        &mut self,
        round: &mut Round,
        locked: &BTreeSet<String>,
        now: Instant,
    ) {
        let must_wait = |it: &mut Unsaved| workflow_of(it).is_some_and(|id| locked.contains(id));
        let until = now + NEXT_PROBE;
        for unsaved in round.saving.extract_if(.., must_wait) {
            self.close_kind(unsaved.kind, until);
            self.held.outcomes.postpone(unsaved, until);
            round.postponed += 1;
        }
    }

    pub(super) fn plan_check(&self, round: &Round) -> Option<Statement> {
        let done = round.saving.iter().filter(|it| it.verdict == Verdict::Done);
        let attempts = done.filter_map(|unsaved| unsaved.followed.as_ref());
        let adding = Vec::from_iter(attempts.filter(|it| it.additions().is_some()).cloned());
        (!adding.is_empty()).then_some(Statement::CheckAdditions(adding))
    }

    /// A job is done only together with all that it adds.
    pub(super) fn fail_refused(&mut self, round: &mut Round, refused: Vec<(JobId, ErrorText)>) {
        for (job, reason) in refused {
            let is_it = |it: &&mut Unsaved| it.lease.job == job && it.verdict == Verdict::Done;
            if let Some(unsaved) = round.saving.iter_mut().find(is_it)
                && let Some(attempt) = &unsaved.followed
            {
                unsaved.verdict = self.judge(unsaved.kind, attempt).die(reason);
            }
        }
    }

    /// This comes before the claim, which could take a job that is to be dropped.
    pub(super) fn plan_follow_up(&self, round: &Round) -> Option<Statement> {
        let jobs = Vec::from_iter(self.followed(round).filter(|it| !is_counted(it)));
        (!jobs.is_empty()).then_some(Statement::FollowUp(jobs))
    }

    pub(super) fn plan_counting(&self, round: &Round) -> Option<Statement> {
        let mut jobs = Vec::from_iter(self.followed(round).filter(is_counted));
        jobs.extend(round.ended.iter().cloned());
        let given_back = round.claiming.iter().flat_map(|it| &it.given_back);
        let marked = given_back.filter(|arrival| arrival.job().headers.has_marks());
        jobs.extend(marked.map(|arrival| (arrival.attempt.clone(), Settled::Requeued)));
        (!jobs.is_empty()).then_some(Statement::Count(jobs))
    }

    fn followed(&self, round: &Round) -> impl Iterator<Item = (Context, Settled)> {
        let has_any = round
            .saving
            .iter()
            .any(|unsaved| unsaved.followed.is_some());
        let applied = has_any.then(|| round.applied()).into_iter().flatten();
        applied.filter_map(|unsaved| {
            let attempt = unsaved.followed.clone()?;
            let policy = &self.kinds.route(unsaved.kind).policy;
            let settled = match policy.stops(attempt.job(), &unsaved.verdict) {
                true => Settled::Stopped,
                false => Settled::by(&unsaved.verdict),
            };
            Some((attempt, settled))
        })
    }
}
