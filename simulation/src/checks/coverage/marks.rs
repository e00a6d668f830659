//! What has been reached of workflows, expiry, coalescing and held keys.

use storage_core::backend::Hold;
use storage_core::{Verdict, WorkflowState};

use super::{Coverage, Reached};
use crate::checks::ledger::{Job, Ledger};
use crate::plan::{Style, UNHANDLED};
use crate::trace::{Change, Entry, Event, Role, Start, Stored, WriteEnd};

impl Coverage {
    pub(super) fn note_marks(&mut self, ledger: &Ledger<'_>, entry: &Entry) {
        match &entry.event {
            Event::Started(start) => self.note_marked_start(ledger, entry, start),
            Event::Changed { role, change, .. } => {
                let number = change.job();
                let job = number.and_then(|it| ledger.jobs.get(&it).or(ledger.dead.get(&it)));
                match (change, job) {
                    (Change::Put(_, stored), _) => self.note_marked_put(ledger, *role, stored),
                    (_, Some(job)) => {
                        self.note_member(ledger, *role, change, job);
                        self.note_edit(ledger, entry, *role, change, job);
                    }
                    _ => {}
                }
            }
            Event::Wrote(_, end) => {
                let has_added = std::mem::take(&mut self.commit_has_added);
                let is_unheard = *end == WriteEnd::CommittedUnheard;
                self.count_if(has_added && is_unheard, Reached::AdditionInUnknownCommit);
            }
            Event::Crashed(_) => {
                let process = ledger.process(entry).unwrap();
                let mut unsaved = process
                    .outcomes
                    .iter()
                    .filter_map(|it| ledger.jobs.get(&it.job));
                self.count_if(
                    unsaved.any(Job::adds_jobs),
                    Reached::CrashWithUnsavedAdditions,
                );
            }
            Event::Workflows(statuses) => {
                for (number, status) in statuses.iter().enumerate() {
                    let reached = match status.as_ref().map(|it| it.summary.state) {
                        Some(WorkflowState::Done) => Reached::WorkflowDone,
                        Some(WorkflowState::Stuck) => Reached::WorkflowStuck,
                        Some(WorkflowState::Cancelled) => Reached::WorkflowCancelled,
                        None if ledger.workflows.contains(&number) => Reached::WorkflowPruned,
                        _ => continue,
                    };
                    self.count_if(true, reached);
                }
            }
            _ => {}
        }
    }

    fn note_marked_start(&mut self, ledger: &Ledger<'_>, entry: &Entry, start: &Start) {
        let (content, told) = &start.given[0];
        let is_member = content.as_ref().is_some_and(|it| it.step.is_some());
        let style = ledger
            .process(entry)
            .unwrap()
            .plan
            .route(start.kind)
            .unwrap()
            .style;
        self.count_if(is_member && start.jobs.len() > 1, Reached::MemberInBatch);
        self.count_if(
            is_member && style == Style::Transactional,
            Reached::MemberInTransaction,
        );
        self.count_if(
            told.is_some_and(|it| it.done < it.total),
            Reached::StepRunsAfterFailure,
        );
    }

    fn note_marked_put(&mut self, ledger: &Ledger<'_>, role: Role, stored: &Stored) {
        if stored
            .content
            .as_ref()
            .is_some_and(|it| it.addition.is_some())
        {
            self.commit_has_added = true;
            self.count_if(stored.is_waiting, Reached::AdditionWaits);
            self.count_if(role == Role::Round, Reached::AdditionInRound);
            self.count_if(role != Role::Round, Reached::AdditionInTransaction);
        }
        if stored.coalescing_key.is_some() {
            let mut running = ledger.jobs.values().filter(|it| it.lease.is_some());
            let is_successor = running
                .any(|it| it.coalescing_key == stored.coalescing_key && it.kind == stored.kind);
            self.count_if(is_successor, Reached::SuccessorPut);
        }
    }

    fn note_member(&mut self, ledger: &Ledger<'_>, role: Role, change: &Change, job: &Job) {
        if job.step().is_none() {
            return;
        }
        let reached = match change {
            Change::LetGo(..) if role == Role::Housekeeping => Reached::HousekeepingLetsGo,
            Change::LetGo(..) if role == Role::Application => Reached::OperatorLetsGo,
            Change::LetGo(_, stored) if stored.key.is_some() => Reached::MemberJoinsItsKey,
            Change::Claimed { .. } if ledger.rules.caps(job).count() > 0 => Reached::MemberUnderCap,
            Change::Settled(_, Verdict::Dead(reason), _) if reason.as_str().contains("refused") => {
                Reached::AdditionRefused
            }
            Change::Removed(_) if job.hold == Hold::Waiting => Reached::WaitingMemberDropped,
            Change::Removed(_) if job.failures > 0 => Reached::RetryOfMemberDropped,
            Change::Cancelled(_) => Reached::MemberCancelled,
            Change::Replayed(..) => Reached::MemberReplayed,
            Change::Purged(_) => Reached::MemberPurged,
            Change::Buried(..) => Reached::MemberExpires,
            _ => return,
        };
        self.count_if(true, reached);
    }

    fn note_edit(
        &mut self,
        ledger: &Ledger<'_>,
        entry: &Entry,
        role: Role,
        change: &Change,
        job: &Job,
    ) {
        let has_follower = || ledger.with_key_of(job).count() > 1;
        let reached = match change {
            Change::Buried(..) if job.kind.as_str() == UNHANDLED => Reached::UnhandledJobExpires,
            Change::Buried(..) if job.failures > 0 => Reached::RetryExpires,
            Change::Buried(..) if role == Role::Round => Reached::ClaimedJobExpires,
            Change::Removed(_) if ledger.may_drop_as_expired(job, entry) => {
                Reached::ExpiredJobDropped
            }
            Change::Removed(_) if job.coalescing_key.is_some() => match role {
                Role::Round | Role::Housekeeping => Reached::RequeuedJobSuperseded,
                _ => Reached::SupersededByPut,
            },
            Change::Coalesced(_, content) if job.content.as_ref() != Some(content) => {
                Reached::PutKeepsJob
            }
            Change::Saved(_, stored) if stored.content.is_some() => Reached::PutRewritesJob,
            Change::Saved(..) if job.lease.is_some() => Reached::LeaseEndedByOperator,
            Change::Saved(_, stored) if stored.due != job.due => Reached::Rescheduled,
            Change::Stopped(_) if has_follower() => Reached::StoppedJobHoldsItsKey,
            Change::RanNow(..) if job.hold == Hold::Stopped => Reached::StoppedJobRun,
            Change::RanNow(..) if job.hold == Hold::Waiting => Reached::WaitingMemberRun,
            _ => return,
        };
        self.count_if(true, reached);
    }
}
