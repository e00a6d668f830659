//! One write transaction: settle what has ended, extend what is held, claim what there is room for.

use std::time::{Duration, Instant};

use super::desk::Unsaved;
use super::request::{Answer, Request};
use super::state::{State, earliest};
use super::{Engine, Guard};
use crate::worker::Outcome;
use crate::worker::plan::Plan;
use crate::{Error, ErrorKind, Fenced, JobId, LeasedJob, Result, Timestamp, Transactor, Verdict};

/// After a look promised work that a claim did not get, the next look waits this long. On a backend
/// whose claims skip locked rows, the two could otherwise chase each other.
const FRUITLESS_PAUSE: Duration = Duration::from_millis(2);

impl Engine {
    /// Takes a round, letting go of the lock meanwhile. Its error has been reported and planned for.
    pub(super) fn round<'a>(&'a self, mut state: Guard<'a>) -> (Guard<'a>, Result<()>) {
        let request = Request::take(&mut state, &self.plan, Instant::now());
        if request.is_empty() {
            state.saving = None;
            return (state, Ok(()));
        }
        drop(state);

        let mut answer = None;
        let committed = self
            .store
            .write(|tx| request.run(&self.plan, tx).map(|ran| answer = Some(ran)));
        let mut state = match (&committed, answer) {
            (Ok(()), Some(answer)) => self.apply(request, answer),
            (failed, answer) => {
                let error = failed.as_ref().err();
                error.into_iter().for_each(|error| self.report(error));
                let unknown = error.map(Error::kind) == Some(ErrorKind::CommitUnknown);
                self.retry_later(request, answer.filter(|_| unknown))
            }
        };
        state.saving = None;
        (state, committed)
    }

    fn apply(&self, request: Request, answer: Answer) -> Guard<'_> {
        let plan = &self.plan;
        let (mut saved, mut lost) = (Vec::with_capacity(answer.settled.len()), Vec::new());
        for (unsaved, result) in request.unsaved.iter().zip(&answer.settled) {
            match (result, &unsaved.maybe_saved) {
                (Fenced::Applied, _) => saved.push((unsaved, &unsaved.settlement.verdict)),
                (Fenced::LeaseLost, Some(verdict)) => saved.push((unsaved, verdict)),
                (Fenced::LeaseLost, None) => {
                    lost.push((unsaved.lane, unsaved.settlement.lease.job));
                }
            }
        }
        self.announce(&saved, &answer.claimed);

        let (mut state, now) = (self.lock(), Instant::now());
        for (_, verdict) in saved {
            state.report.count(verdict);
        }
        state.round_hold.succeed();
        if request.extend.is_some() {
            let gone = state.desk.extended(plan, &answer.extended, answer.began);
            state.starved &= gone.is_empty();
            lost.extend(gone);
        }
        if request.rooms.is_some() {
            note_claim(&mut state, plan, &request, &answer, now);
            state
                .desk
                .admit(plan, answer.claimed, now, Some(answer.began));
        }
        state.report.lost += lost.len() as u64;
        if lost.is_empty() {
            return state;
        }
        drop(state);
        self.announce_lost(&lost);
        self.lock()
    }

    /// `unsure` is what the round would have done, if it is unknown whether it committed.
    fn retry_later(&self, mut request: Request, unsure: Option<Answer>) -> Guard<'_> {
        if let Some(answer) = &unsure {
            self.announce(&[], &answer.claimed);
        }
        let (plan, mut state, now) = (&self.plan, self.lock(), Instant::now());
        if let Some(answer) = unsure {
            for (unsaved, result) in request.unsaved.iter_mut().zip(answer.settled) {
                if result == Fenced::Applied {
                    unsaved.maybe_saved = Some(unsaved.settlement.verdict.clone());
                }
            }
            // The leases may exist. The extend that these jobs need before they start will tell.
            state.desk.admit(plan, answer.claimed, now, None);
        }
        state.desk.unsaved.splice(..0, request.unsaved);
        state.desk.extend_at = earliest([state.desk.extend_at, request.extend.map(|_| now)]);
        // If the round claimed, the rest is tried again at once without the claim.
        let hold = if request.rooms.is_some() {
            &mut state.claim_hold
        } else {
            &mut state.round_hold
        };
        hold.fail(plan.lease, now);
        state
    }

    fn announce(&self, saved: &[(&Unsaved, &Verdict)], claimed: &[LeasedJob]) {
        if self.plan.observers.is_empty() {
            return;
        }
        for &(unsaved, verdict) in saved {
            let outcome = Outcome {
                job: unsaved.settlement.lease.job,
                kind: &self.plan.lanes[unsaved.lane].kind,
                verdict,
                ran_for: unsaved.ran_for,
            };
            self.plan.observe(|observer| observer.settled(&outcome));
        }
        for leased in claimed {
            let claimed_at = leased
                .lease_end
                .checked_sub(self.plan.lease.get())
                .unwrap_or(Timestamp::MIN);
            self.plan.observe(|observer| {
                observer.claimed(&leased.job, claimed_at.since(leased.job.due))
            });
        }
    }

    fn announce_lost(&self, lost: &[(usize, JobId)]) {
        for &(lane, job) in lost {
            let kind = &self.plan.lanes[lane].kind;
            tracing::warn!(%job, %kind, "a lease was lost; another worker may run the job");
            self.plan.observe(|observer| observer.lease_lost(job, kind));
        }
    }
}

/// Decides, from what a claim brought, whose turn is next and whether to claim again or to look.
fn note_claim(state: &mut State, plan: &Plan, request: &Request, answer: &Answer, now: Instant) {
    state.claim_hold.succeed();
    state.vain_looks = 0;
    if plan.lanes.len() > 1 {
        if request.turn.is_some() && !answer.took_turn {
            state.rotation.start_over();
        }
        for lane in answer
            .claimed
            .iter()
            .filter_map(|leased| plan.lane_of(&leased.job.kind))
        {
            state.rotation.serve(lane);
        }
        if let Some(last) = answer.claimed.last().filter(|_| !answer.took_turn) {
            state.rotation.note_backlog(last.job.priority);
        }
    }
    let fruitless = std::mem::take(&mut state.expects_work) && answer.claimed.is_empty();
    state.starved = !answer.is_full && !answer.took_turn;
    if state.starved {
        state.next_look = state.next_look.min(if fruitless {
            now + FRUITLESS_PAUSE
        } else {
            now
        });
    }
}
