//! The calls that hold the worker's slots.

use std::collections::BTreeMap;
use std::time::Instant;

use crate::sync::after;
use crate::worker::Context;
use crate::worker::engine::call::Call;
use crate::worker::engine::state::earliest;
use crate::worker::plan::Plan;

pub(super) struct Running {
    calls: BTreeMap<u64, Call>,
    per_lane: Vec<usize>,
    /// Calls that lost their slots and have not returned.
    abandoned: usize,
    /// No call outlives its grace period before this.
    pub(super) abandon_at: Option<Instant>,
}

fn grace_end(plan: &Plan, call: &Call) -> Instant {
    after(call.deadline(), plan.grace)
}

impl Running {
    pub(super) fn new(plan: &Plan) -> Self {
        Self {
            calls: BTreeMap::new(),
            per_lane: vec![0; plan.lanes.len()],
            abandoned: 0,
            abandon_at: None,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    pub(super) fn has_abandoned(&self) -> bool {
        self.abandoned > 0
    }

    pub(super) fn free_slots(&self, plan: &Plan) -> usize {
        plan.concurrency - self.calls.len()
    }

    /// The free slots that `lane` may take.
    pub(super) fn free_slots_for(&self, plan: &Plan, lane: usize) -> usize {
        let own = plan.lanes[lane].concurrency - self.per_lane[lane];
        own.min(self.free_slots(plan))
    }

    /// Every running attempt, with its lane.
    pub(super) fn attempts(&self) -> impl Iterator<Item = (usize, &Context)> {
        self.calls
            .values()
            .flat_map(|call| call.attempts.iter().map(|attempt| (call.lane, attempt)))
    }

    pub(super) fn start(&mut self, plan: &Plan, call: Call) {
        self.per_lane[call.lane] += 1;
        self.abandon_at = earliest([self.abandon_at, Some(grace_end(plan, &call))]);
        self.calls.insert(call.id, call);
    }

    /// Frees the slot of `call`, which has returned. False if it was abandoned, and has none.
    pub(super) fn end(&mut self, call: &Call) -> bool {
        let had_slot = self.calls.remove(&call.id).is_some();
        if had_slot {
            self.per_lane[call.lane] -= 1;
        } else {
            self.abandoned -= 1;
        }
        had_slot
    }

    /// Takes the slots from the calls whose grace period is over, and returns those calls.
    pub(super) fn abandon_overdue(&mut self, plan: &Plan, now: Instant) -> Vec<Call> {
        if self.abandon_at.is_none_or(|at| now < at) {
            return Vec::new();
        }
        let is_overdue = |call: &&Call| grace_end(plan, call) <= now;
        let overdue: Vec<_> = self.calls.values().filter(is_overdue).cloned().collect();
        for call in &overdue {
            self.end(call);
            self.abandoned += 1;
        }
        self.abandon_at = self.calls.values().map(|call| grace_end(plan, call)).min();
        overdue
    }
}
