//! A round's write transaction: what it asks of the store, and what the store answers.

use std::collections::HashMap;
use std::time::Instant;

use super::desk::Unsaved;
use super::state::State;
use crate::worker::plan::Plan;
use crate::{Claim, Fenced, Lease, LeasedJob, Priority, Result, Transaction};

pub(super) struct Request {
    pub(super) unsaved: Vec<Unsaved>,
    pub(super) extend: Option<Vec<Lease>>,
    /// How many jobs each lane has room for, if the round claims.
    pub(super) rooms: Option<Vec<usize>>,
    /// The rooms of the lanes whose turn it is, and the lowest priority that they may take.
    pub(super) turn: Option<(Vec<usize>, Priority)>,
}

pub(super) struct Answer {
    /// Taken once the lock was won, so the leases last at least their length from it.
    pub(super) began: Instant,
    pub(super) settled: Vec<Fenced>,
    pub(super) extended: HashMap<Lease, Fenced>,
    pub(super) claimed: Vec<LeasedJob>,
    /// The claim came from the lanes whose turn it was.
    pub(super) took_turn: bool,
    pub(super) is_full: bool,
}

impl Request {
    pub(super) fn take(state: &mut State, plan: &Plan, now: Instant) -> Self {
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

    pub(super) fn is_empty(&self) -> bool {
        self.unsaved.is_empty()
            && self.extend.as_ref().is_none_or(Vec::is_empty)
            && self.rooms.is_none()
    }

    pub(super) fn run(&self, plan: &Plan, tx: &mut dyn Transaction) -> Result<Answer> {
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
