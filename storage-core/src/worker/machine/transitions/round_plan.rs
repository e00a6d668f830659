//! When a round is due, and what its transaction does.

use std::time::Instant;

use super::marks::plan_search_for_needless;
use crate::Verdict;
use crate::time::earliest;
use crate::worker::kinds::KindIndex;
use crate::worker::machine::arrival::Arrival;
use crate::worker::machine::fairness::{ClaimPlan, PerKind};
use crate::worker::machine::held::Unsaved;
use crate::worker::machine::isolation::{Isolation, Standing};
use crate::worker::machine::notice::Notice;
use crate::worker::machine::phase::Phase;
use crate::worker::machine::round::{
    Answer, Claiming, Extension, Progress, Purpose, Round, Statement,
};
use crate::worker::machine::state::Machine;

impl Machine {
    /// When the next round is due, if one is wanted and none is under way.
    pub(super) fn round_due(&self, now: Instant) -> Option<Instant> {
        if !self.can_begin_round() {
            return None;
        }
        earliest(Purpose::ALL.map(|purpose| self.purpose_due(purpose, now)))
    }

    fn can_begin_round(&self) -> bool {
        self.round.is_none() && self.phase != Phase::Ended
    }

    /// When a round for `purpose` is due, if one is wanted.
    fn purpose_due(&self, purpose: Purpose, now: Instant) -> Option<Instant> {
        let due = match purpose {
            Purpose::Regular => {
                let mut due = self.held.outcomes.fresh_due();
                if !self.renewal.backoff.is_failing() {
                    due = earliest([due, self.renewal_due()]);
                }
                if !self.claim_backoff.is_failing() {
                    due = earliest([due, self.claim_due(now)]);
                }
                due
            }
            Purpose::RetryOutcomes => self.held.outcomes.retry_due(now),
            Purpose::RetryRenewal if self.renewal.backoff.is_failing() => self.renewal_due(),
            Purpose::RetryClaim if self.claim_backoff.is_failing() => self.claim_due(now),
            Purpose::RetryRenewal | Purpose::RetryClaim => None,
        };
        due.map(|due| self.round_backoff.postpone(due))
    }

    fn renewal_due(&self) -> Option<Instant> {
        self.renewal.due().filter(|_| !self.held.is_empty())
    }

    fn claim_due(&self, now: Instant) -> Option<Instant> {
        self.wants_claim().then(|| self.claim_backoff.postpone(now))
    }

    /// Whether to take a round now. If so, the driver begins a write transaction, runs each
    /// [`next_statement`](Self::next_statement) in it, and commits. It then calls
    /// [`on_round_ended`](Self::on_round_ended), delivers the notices, and calls
    /// [`close_round`](Self::close_round).
    pub(crate) fn begin_round(&mut self, now: Instant) -> bool {
        if !self.can_begin_round() {
            return false;
        }
        let is_due = |&purpose: &_| self.purpose_due(purpose, now).is_some_and(|due| due <= now);
        let Some(purpose) = self.last_purpose.next_in_turn().find(is_due) else {
            return false;
        };
        self.round = Some(Box::new(Round::new(purpose, now)));
        self.last_purpose = purpose;
        true
    }

    /// Whether a reserved job could use the thread that asks. If not, it may as well take a round.
    pub(crate) fn has_waiting_jobs(&self) -> bool {
        self.held.waiting() > 0
    }

    /// Takes the `answer` to the round's last statement, and gives the next; `None` to commit.
    pub(crate) fn next_statement(&mut self, answer: Answer, now: Instant) -> Option<Statement> {
        let mut round = self.round.take()?;
        match (answer, round.progress, &mut round.extension) {
            (Answer::Fenced(results), Progress::Settling, _) => round.settled = results,
            (Answer::Fenced(results), Progress::Extending, Some(extension)) => {
                extension.results = results;
            }
            (Answer::Claimed(jobs), ..) => {
                if let Some(claiming) = &mut round.claiming {
                    claiming.taken += jobs.len();
                    claiming.plan.record(&self.kinds, jobs);
                }
            }
            (Answer::Kinds(list), ..) => {
                self.narrowing.answered(&list, self.kinds.len(), now);
                round.queued_kinds = list.kinds;
            }
            (Answer::Locked(workflows), ..) => self.postpone_locked(&mut round, &workflows, now),
            (Answer::Needless(jobs), ..) => {
                if let Some(claiming) = &mut round.claiming {
                    claiming.needless = jobs;
                }
            }
            (Answer::Ended(members), ..) => round.ended = members,
            (Answer::Refused(jobs), ..) => self.fail_refused(&mut round, jobs),
            (Answer::ClaimedRuled(claimed), ..) => self.claimed_ruled(&mut round, claimed, now),
            (Answer::Paused(result), ..) => {
                self.notices.extend(result.err().map(Notice::NotPaused))
            }
            (Answer::Began | Answer::Fenced(_) | Answer::Done, ..) => {}
        }

        let mut statement = None;
        while statement.is_none() && round.progress < Progress::Committing {
            (round.progress, statement) = match round.progress {
                Progress::WaitingForLock => {
                    round.saving = self.take_outcomes(round.purpose);
                    (Progress::Probing, self.plan_probe(&round))
                }
                Progress::Probing => (Progress::Checking, self.plan_check(&round)),
                Progress::Checking => {
                    let settle = || Statement::Settle(round.settlements());
                    (Progress::Settling, (!round.saving.is_empty()).then(settle))
                }
                Progress::Settling => (Progress::Recording, self.plan_history(&round)),
                Progress::Recording => (Progress::FollowingUp, self.plan_follow_up(&round)),
                Progress::FollowingUp => (Progress::Pausing, self.plan_pauses(&mut round, now)),
                Progress::Pausing => (Progress::Extending, self.plan_extend(&mut round, now)),
                Progress::Extending => (Progress::Tracking, self.plan_tracking(&round)),
                Progress::Tracking => (Progress::Listing, self.plan_listing(&round, now)),
                Progress::Listing => {
                    round.freed_slots = self.slots_being_freed(&round);
                    round.claiming = self.plan_claims(&round, now);
                    (Progress::Claiming, None)
                }
                Progress::Claiming => match &mut round.claiming {
                    None => (Progress::GivingBack, None),
                    Some(claiming) => match claiming.plan.next_claim(&self.kinds) {
                        Some(claim) => (
                            Progress::Claiming,
                            Some(self.claim_statement(claim, claiming)),
                        ),
                        None => (
                            Progress::FindingNeedless,
                            plan_search_for_needless(claiming),
                        ),
                    },
                },
                Progress::FindingNeedless => {
                    let claiming = round.claiming.as_mut();
                    (
                        Progress::GivingBack,
                        claiming.and_then(|it| self.screen(it, now)),
                    )
                }
                Progress::GivingBack => (Progress::Refunding, self.plan_refund(&round)),
                Progress::Refunding => (Progress::Counting, self.plan_counting(&round)),
                Progress::Counting if !round.freed_slots.is_empty() => {
                    (Progress::Waking, Some(Statement::WakeWorkers))
                }
                _ => (Progress::Committing, None),
            };
        }
        self.round = Some(round);
        statement
    }

    fn take_outcomes(&mut self, purpose: Purpose) -> Vec<Unsaved> {
        match purpose {
            Purpose::Regular => self.held.outcomes.take_fresh(),
            Purpose::RetryOutcomes => self.held.outcomes.take_retry(),
            Purpose::RetryRenewal | Purpose::RetryClaim => Vec::new(),
        }
    }

    /// On a full store, whatever has failed alone with history is tried again without: a claim here,
    /// an outcome by `retry_without_note`, and a handler's transaction by `note_for_commit`.
    fn plan_history(&self, round: &Round) -> Option<Statement> {
        if round.purpose == Purpose::RetryClaim && self.was_too_full_to_claim {
            return Some(Statement::SkipHistory);
        }
        let noted = |it: &Unsaved| Some((it.note.as_deref()?.clone(), it.verdict.clone()));
        let notes = Vec::from_iter(round.applied().filter_map(noted));
        (!notes.is_empty()).then_some(Statement::RecordHistory(notes))
    }

    /// The extend comes before the claim, or the worker would take over its own lapsed leases.
    fn plan_extend(&mut self, round: &mut Round, now: Instant) -> Option<Statement> {
        let is_its_turn = match round.purpose {
            Purpose::Regular | Purpose::RetryClaim => !self.renewal.backoff.is_failing(),
            Purpose::RetryRenewal => true,
            Purpose::RetryOutcomes => false,
        };
        if !is_its_turn || self.renewal.due()? > now || self.phase == Phase::Ended {
            return None;
        }
        let leases = self.held.all_leases();
        round.extension = Some(Extension {
            began: now,
            leases: leases.clone(),
            results: Vec::new(),
        });
        (!leases.is_empty()).then_some(Statement::Extend(leases))
    }

    /// The most jobs of each kind that `round` may claim, if it is to claim at all.
    fn most_to_claim(&self, round: &Round) -> Option<usize> {
        let most = match round.purpose {
            Purpose::Regular if !self.claim_backoff.is_failing() => usize::MAX,
            // On a full store one job may fit where many do not, and its end frees room.
            Purpose::RetryClaim => 1,
            _ => return None,
        };
        self.wants_claim().then_some(most)
    }

    fn plan_listing(&self, round: &Round, now: Instant) -> Option<Statement> {
        let most_kinds = self.narrowing.question(self.kinds.len(), now)?;
        self.most_to_claim(round)?;
        Some(Statement::ListKinds(most_kinds))
    }

    /// The kinds that are worth a claim, sorted.
    fn kinds_to_claim(&self, round: &Round) -> PerKind<KindIndex> {
        let all = 0..self.kinds.len();
        let Some(queued) = &round.queued_kinds else {
            return all.collect();
        };
        let queued = queued.iter().filter_map(|kind| self.kinds.index_of(kind));
        let mut kinds = PerKind::from_iter(queued);
        // Only a claim can find that these have no job. Until one does, each poll calls them open.
        kinds.extend(self.policies.found_open());
        // And `room` reserves no job while a kind with a rate may have one.
        if self.policies.has_open_rated() {
            kinds.extend(all.filter(|&kind| self.policies.of(kind).has_rate));
        }
        kinds.sort_unstable();
        kinds.dedup();
        kinds
    }

    fn plan_claims(&self, round: &Round, now: Instant) -> Option<Claiming> {
        let most = self.most_to_claim(round)?;
        let kinds = self.kinds_to_claim(round);
        let mut fairness = self.fairness.clone();
        fairness.owe_only(&kinds);
        let room = |kind| (kind, self.room_to_claim(kind).min(most));
        let rooms = kinds.into_iter().map(room);
        let rooms = rooms.filter(|&(kind, room)| room > 0 || self.kinds.shares_its_route(kind));
        Some(Claiming {
            began: now,
            plan: ClaimPlan::new(&self.kinds, fairness, rooms),
            taken: 0,
            leases_ended: round.freed_slots.len(),
            spent: Vec::new(),
            locked_out: Vec::new(),
            saturated: Vec::new(),
            needless: Vec::new(),
            kept: Vec::new(),
            given_back: Vec::new(),
            isolation: Isolation::Off,
            valid_until: now,
        })
    }

    /// Sorts the claimed jobs into those to keep and those to release before the commit. A crash
    /// can add no lapse to a job that was never seen to be leased.
    fn screen(&mut self, claiming: &mut Claiming, now: Instant) -> Option<Statement> {
        let mut jobs = claiming.plan.take_jobs();
        let held_before = self.held.leases.len();
        let adopted = Vec::from_iter(jobs.extract_if(.., |job| self.held.adopt(job, now)));
        if self.held.leases.len() < held_before {
            self.held.prune_queues();
        }

        let standing = |arrival: &Arrival| Standing::of(arrival.job(), self.settings.max_lapses);
        let keep;
        (claiming.isolation, keep) =
            match adopted.iter().find(|it| standing(it) == Standing::Suspect) {
                // It stays held for at least one more round, and nothing new may run beside it.
                Some(job) => (
                    Isolation::Emptying {
                        suspect: job.job().id,
                        kind: job.kind,
                    },
                    0,
                ),
                None => Isolation::after_claim(&jobs, standing, self.occupancy()),
            };
        if keep < jobs.len() {
            claiming.plan.count_only(&self.fairness, &jobs[..keep]);
        }

        if self.phase == Phase::Running {
            let would_run = |job: &mut Arrival| standing(job) != Standing::Poison;
            claiming.given_back = jobs.extract_if(keep.., would_run).collect();
            let late = self.take_out_late_starters(&mut jobs);
            claiming.given_back.extend(late);
            claiming.kept = jobs;
        } else {
            claiming.given_back = jobs;
        }
        let release = |arrival: &Arrival| arrival.lease().settle(Verdict::Release);
        let releases: Vec<_> = claiming.given_back.iter().map(release).collect();
        (!releases.is_empty()).then_some(Statement::Settle(releases))
    }
}
