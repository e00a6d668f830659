//! One write transaction: settle what has ended, extend what is held, claim what there is room for.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::desk::Unsaved;
use super::state::{State, earliest};
use super::{Engine, Guard};
use crate::sync::after;
use crate::worker::Outcome;
use crate::worker::plan::Plan;
use crate::{
    Claim, Error, ErrorKind, Fenced, JobId, Lease, LeasedJob, Priority, Result, Timestamp,
    Transaction, Transactor,
};

/// After a look promised work that a claim did not get, the next look waits this long. On a backend
/// whose claims skip locked rows, the two could otherwise chase each other.
const FRUITLESS_PAUSE: Duration = Duration::from_millis(2);

struct Request {
    unsaved: Vec<Unsaved>,
    extend: Option<Vec<Lease>>,
    /// How many jobs each lane has room for, if the round claims.
    rooms: Option<Vec<usize>>,
    /// The rooms of the lanes whose turn it is, and the lowest priority that they may take.
    turn: Option<(Vec<usize>, Priority)>,
}

struct Answer {
    /// Taken once the lock was won, so the leases last at least their length from it.
    began: Instant,
    settled: Vec<Fenced>,
    extended: HashMap<Lease, Fenced>,
    claimed: Vec<LeasedJob>,
    /// The claim came from the lanes whose turn it was.
    took_turn: bool,
    is_full: bool,
}

impl Request {
    fn take(state: &mut State, plan: &Plan, now: Instant) -> Self {
        let claims = state.wants_claim(plan) && state.claim_hold.until <= now;
        let rooms: Option<Vec<_>> = claims.then(|| {
            (0..plan.lanes.len())
                .map(|lane| state.desk.room(plan, lane))
                .collect()
        });
        state.saving = Some(state.desk.unsaved_jobs().collect());
        Self {
            unsaved: std::mem::take(&mut state.desk.unsaved),
            extend: state
                .desk
                .extend_at
                .take_if(|at| *at <= now)
                .map(|_| state.desk.leases()),
            turn: rooms.as_ref().and_then(|rooms| state.rotation.turn(rooms)),
            rooms,
        }
    }

    fn is_empty(&self) -> bool {
        self.unsaved.is_empty()
            && self.extend.as_ref().is_none_or(Vec::is_empty)
            && self.rooms.is_none()
    }

    fn run(&self, plan: &Plan, tx: &mut dyn Transaction) -> Result<Answer> {
        let began = Instant::now();
        let settlements: Vec<_> = self
            .unsaved
            .iter()
            .map(|unsaved| unsaved.settlement.clone())
            .collect();
        let settled = if settlements.is_empty() {
            Vec::new()
        } else {
            tx.settle(&settlements)?
        };
        let extended = match self.extend.as_deref() {
            None | Some([]) => HashMap::new(),
            Some(leases) => leases
                .iter()
                .copied()
                .zip(tx.extend(leases, plan.lease)?)
                .collect(),
        };
        let mut answer = Answer {
            began,
            settled,
            extended,
            claimed: Vec::new(),
            took_turn: false,
            is_full: false,
        };

        if let Some((rooms, lowest)) = &self.turn {
            answer.claimed = tx.claim(&claim(plan, rooms)?.with_lowest_priority(*lowest))?;
            answer.took_turn = !answer.claimed.is_empty();
        }
        if let Some(rooms) = self.rooms.as_ref().filter(|_| !answer.took_turn) {
            let claim = claim(plan, rooms)?;
            answer.claimed = tx.claim(&claim)?;
            answer.is_full = answer.claimed.len() == claim.total();
        }
        Ok(answer)
    }
}

fn claim(plan: &Plan, rooms: &[usize]) -> Result<Claim> {
    let total = rooms.iter().copied().max().unwrap_or(1);
    let lanes = plan.lanes.iter().zip(rooms);
    Ok(
        lanes.fold(Claim::new(total, plan.lease)?, |claim, (lane, &room)| {
            claim.with_kind(lane.kind.clone(), room)
        }),
    )
}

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
        let results = request.unsaved.iter().zip(&answer.settled);
        let (saved, lost): (Vec<_>, Vec<_>) = results
            .partition(|&(unsaved, &result)| result == Fenced::Applied || unsaved.maybe_saved);
        let mut lost: Vec<_> = lost
            .iter()
            .map(|(unsaved, _)| (unsaved.lane, unsaved.settlement.lease.job))
            .collect();
        self.announce(saved.iter().map(|&(unsaved, _)| unsaved), &answer.claimed);

        let (mut state, now) = (self.lock(), Instant::now());
        let safe_until = after(answer.began, plan.lease.get());
        saved
            .iter()
            .for_each(|(unsaved, _)| state.report.count(&unsaved.settlement.verdict));
        state.round_hold.succeed();
        if request.extend.is_some() {
            // Any earlier request came from a job that this round has just extended.
            state.desk.extend_at = Some(after(answer.began, plan.lease.get() / 3));
            let gone = state.desk.extended(&answer.extended, safe_until);
            state.starved &= gone.is_empty();
            lost.extend(gone);
        }
        if request.rooms.is_some() {
            note_claim(&mut state, plan, &request, &answer, now);
            state.desk.admit(plan, answer.claimed, now, safe_until);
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
        let (plan, mut state, now) = (&self.plan, self.lock(), Instant::now());
        if let Some(answer) = unsure {
            for (unsaved, result) in request.unsaved.iter_mut().zip(answer.settled) {
                unsaved.maybe_saved |= result == Fenced::Applied;
            }
            // The leases may exist. The extend that these jobs need before they start will tell.
            state.desk.admit(plan, answer.claimed, now, now);
        }
        state.desk.unsaved.splice(..0, request.unsaved);
        state.desk.extend_at = earliest([state.desk.extend_at, request.extend.map(|_| now)]);
        // If the round claimed, the rest is tried again at once without the claim.
        let hold = if request.rooms.is_some() {
            &mut state.claim_hold
        } else {
            &mut state.round_hold
        };
        hold.fail(plan, now);
        state
    }

    fn announce<'a>(&self, saved: impl Iterator<Item = &'a Unsaved>, claimed: &[LeasedJob]) {
        if self.plan.observers.is_empty() {
            return;
        }
        for Unsaved {
            settlement,
            lane,
            ran_for,
            ..
        } in saved
        {
            let (job, kind) = (settlement.lease.job, &self.plan.lanes[*lane].kind);
            let outcome = Outcome {
                job,
                kind,
                verdict: &settlement.verdict,
                ran_for: *ran_for,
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
