//! A round under way: what it has asked of the store, and what the store has answered.

use std::collections::BTreeSet;
use std::time::Instant;

use super::arrival::Arrival;
use super::fairness::ClaimPlan;
use super::held::Unsaved;
use super::isolation::Isolation;
use super::narrowing::KindList;
use super::policies::PauseRequest;
use crate::policy::claimer::{Capacity, Claimed};
use crate::worker::context::Context;
use crate::worker::follow_up::Settled;
use crate::worker::kinds::KindIndex;
use crate::worker::note::Note;
use crate::{
    Claim, ErrorText, Fenced, JobId, Kind, Lease, LeasedJob, Result, Settlement, Timestamp, Verdict,
};

/// One call in a round's transaction.
#[derive(Debug)]
pub(crate) enum Statement {
    /// Finds those of these workflows that another transaction has locked.
    FindLocked(BTreeSet<String>),
    /// Checks the jobs that these attempts have added to their workflows.
    CheckAdditions(Vec<Context>),
    Settle(Vec<Settlement>),
    /// Tells the history of the verdicts that have passed the fence.
    RecordHistory(Vec<(Note, Verdict)>),
    /// Lets the claims that follow go through with no record of lapses or of damaged rows.
    SkipHistory,
    /// Follows up on marked jobs, none of which is a member that has ended.
    FollowUp(Vec<(Context, Settled)>),
    /// Follows up on the rest.
    Count(Vec<(Context, Settled)>),
    Pause(Vec<PauseRequest>),
    Extend(Vec<Lease>),
    /// Has the leases on these jobs counted against their limits.
    Track(Vec<JobId>),
    /// Lists the kinds in the queue, if there are at most this many.
    ListKinds(usize),
    Claim(Claim),
    /// A claim with a kind that some rule applies to.
    ClaimRuled {
        claim: Claim,
        capacity: Capacity,
        rules_read_at: Timestamp,
    },
    /// Finds those of these claimed jobs that have a successor, or whose step is cancelled.
    FindNeedless(Vec<Context>),
    /// Gives back the permits of these jobs, which the round has claimed and released.
    Refund(Vec<JobId>),
    WakeWorkers,
}

/// What a driver tells the machine to get the next statement.
#[derive(Debug)]
pub(crate) enum Answer {
    /// The transaction has its lock. A round is planned only now, since that wait can be long.
    Began,
    /// The workflows that another transaction has locked.
    Locked(BTreeSet<String>),
    Needless(Vec<JobId>),
    /// The jobs whose additions cannot be made, and why.
    Refused(Vec<(JobId, ErrorText)>),
    Fenced(Vec<Fenced>),
    /// The members that a follow-up has ended.
    Ended(Vec<(Context, Settled)>),
    Paused(Result<()>),
    Kinds(KindList),
    Claimed(Vec<LeasedJob>),
    ClaimedRuled(Claimed),
    /// For a statement that has no result.
    Done,
}

/// What a round is for. A part of the work that fails is retried in rounds of its own, so that it
/// takes no other part down with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    /// Every part that is not failing.
    Regular,
    RetryOutcomes,
    RetryRenewal,
    RetryClaim,
}

impl Purpose {
    pub(super) const ALL: [Self; 4] = [
        Self::Regular,
        Self::RetryOutcomes,
        Self::RetryRenewal,
        Self::RetryClaim,
    ];

    /// Every purpose, starting after this one, so that none waits for ever.
    pub(super) fn next_in_turn(self) -> impl Iterator<Item = Self> {
        let all = Self::ALL.into_iter();
        all.cycle().skip(self as usize + 1).take(Self::ALL.len())
    }
}

/// How rounds get the locks of the workflows whose members they have ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum WorkflowLocks {
    /// They wait, as a rule only for other workers.
    Awaited,
    /// They first leave out the outcomes that would wait, since an application seems to hold one.
    Probed,
}

/// How far a round has come. These are in order, and a round skips those that it does not need.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Progress {
    WaitingForLock,
    /// Finding out which workflows are locked, after a round has waited for one in vain.
    Probing,
    Checking,
    Settling,
    Recording,
    FollowingUp,
    Pausing,
    Extending,
    Tracking,
    /// Finding out which kinds are worth claiming.
    Listing,
    Claiming,
    FindingNeedless,
    /// Releasing, in the same transaction, the claimed jobs that the worker must not hold.
    GivingBack,
    Refunding,
    /// Counting the members that have ended. That locks their workflows, and so it comes late.
    Counting,
    /// Telling other workers that slots of a limit are free.
    Waking,
    Committing,
    /// Observers are hearing of the claimed jobs, which may not start before that.
    Announcing,
}

#[derive(Debug)]
pub(super) struct Extension {
    pub(super) began: Instant,
    pub(super) leases: Vec<Lease>,
    pub(super) results: Vec<Fenced>,
}

#[derive(Debug)]
pub(super) struct Claiming {
    pub(super) began: Instant,
    pub(super) plan: ClaimPlan,
    /// How many jobs its claims took.
    pub(super) taken: usize,
    /// How many leases under a limit on concurrency the round had ended before them.
    pub(super) leases_ended: usize,
    /// The ruled kinds that have no more jobs that may start.
    pub(super) spent: Vec<KindIndex>,
    /// Those of them whose policies stayed locked, and when to try again.
    pub(super) locked_out: Vec<(KindIndex, Instant)>,
    /// The kinds that have reached a limit on concurrency, so that no batch may wait to fill.
    pub(super) saturated: Vec<KindIndex>,
    /// The claimed jobs that are to be released without a run, and so dropped.
    pub(super) needless: Vec<JobId>,
    pub(super) kept: Vec<Arrival>,
    pub(super) given_back: Vec<Arrival>,
    /// What the worker's isolation becomes if the round commits.
    pub(super) isolation: Isolation,
    /// When the leases of the kept jobs may run out; set once the commit has answered.
    pub(super) valid_until: Instant,
}

#[derive(Debug)]
pub(super) struct Round {
    pub(super) purpose: Purpose,
    pub(super) began: Instant,
    pub(super) progress: Progress,
    pub(super) saving: Vec<Unsaved>,
    /// How many outcomes it has left out, since their workflows are locked.
    pub(super) postponed: usize,
    /// A result for each token of each outcome.
    pub(super) settled: Vec<Fenced>,
    /// The members that its follow-up has ended, which are yet to be counted.
    pub(super) ended: Vec<(Context, Settled)>,
    pub(super) pauses: Vec<PauseRequest>,
    /// The kinds of the slots that it frees, and that another worker may be waiting for.
    pub(super) freed_slots: Vec<KindIndex>,
    pub(super) extension: Option<Extension>,
    /// Every kind in the queue, if it has listed them.
    pub(super) queued_kinds: Option<Vec<Kind>>,
    pub(super) claiming: Option<Claiming>,
}

impl Round {
    pub(super) fn new(purpose: Purpose, began: Instant) -> Self {
        Self {
            purpose,
            began,
            progress: Progress::WaitingForLock,
            saving: Vec::new(),
            postponed: 0,
            settled: Vec::new(),
            ended: Vec::new(),
            pauses: Vec::new(),
            freed_slots: Vec::new(),
            extension: None,
            queued_kinds: None,
            claiming: None,
        }
    }

    pub(super) fn settlements(&self) -> Vec<Settlement> {
        let mut settlements = Vec::with_capacity(self.saving.len());
        for unsaved in &self.saving {
            let leases = unsaved.lease.leases();
            settlements.extend(leases.map(|lease| lease.settle(unsaved.verdict.clone())));
        }
        settlements
    }

    /// The outcomes that have passed the fence under one of their tokens.
    pub(super) fn applied(&self) -> impl Iterator<Item = &Unsaved> {
        let mut results = self.settled.iter();
        self.saving.iter().filter(move |unsaved| {
            let own = results.by_ref().take(unsaved.lease.leases().len());
            // `any` would stop early, and leave some of this outcome's results to the next.
            own.filter(|&&result| result == Fenced::Applied).count() > 0
        })
    }

    /// Takes out each outcome, with whether it passed the fence under one of its tokens.
    pub(super) fn take_settled(&mut self) -> impl Iterator<Item = (Unsaved, Fenced)> + use<> {
        let mut results = std::mem::take(&mut self.settled).into_iter();
        std::mem::take(&mut self.saving)
            .into_iter()
            .map(move |unsaved| {
                let own = results.by_ref().take(unsaved.lease.leases().len());
                let applied = own.filter(|&result| result == Fenced::Applied).count();
                (unsaved, Fenced::from_match(applied > 0))
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_purpose_of_the_last_round_gets_the_last_turn() {
        for last in Purpose::ALL {
            let turns = Vec::from_iter(last.next_in_turn());
            assert!(Purpose::ALL.iter().all(|purpose| turns.contains(purpose)));
            assert_eq!(turns.last(), Some(&last));
        }
    }
}
