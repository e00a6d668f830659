//! The jobs that a worker holds: waiting, running, or ended and not yet saved.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::{Duration, Instant};

use super::call::Call;
use super::state::earliest;
use crate::sync::after;
use crate::worker::plan::Plan;
use crate::worker::{Cancellation, Context, Failure};
use crate::{ErrorText, Fenced, JobId, Lease, LeasedJob, Settlement, Verdict, limits};

/// From this many lapses, a job may be what killed its earlier workers.
const SUSPECT_LAPSES: u32 = 2;

struct Waiting {
    leased: LeasedJob,
    /// Jobs start in the order of their claims, whatever their lanes.
    arrival: u64,
    arrived_at: Instant,
    /// By the monotonic clock, the lease is good at least until then.
    safe_until: Instant,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Waiting>,
    waiting_bytes: usize,
    calls: usize,
}

/// A verdict to save, with what observers are told once it is.
pub(super) struct Unsaved {
    pub(super) settlement: Settlement,
    pub(super) lane: usize,
    pub(super) ran_for: Option<Duration>,
    /// It was in a round whose commit is unknown, so a lost lease most likely means it was saved.
    pub(super) maybe_saved: bool,
}

pub(super) struct Desk {
    queues: Vec<Queue>,
    waiting: usize,
    arrivals: u64,
    running: BTreeMap<u64, Call>,
    abandoned: usize,
    pub(super) unsaved: Vec<Unsaved>,
    /// No held lease needs extending before this. All are then extended together.
    pub(super) extend_at: Option<Instant>,
    /// No call outlives its grace period before this.
    abandon_at: Option<Instant>,
    /// When a waiting batch last had its turn considered.
    considered_at: Instant,
    /// A suspect is held. It runs alone, and nothing is claimed until it ends.
    isolating: bool,
    closed: bool,
}

impl Desk {
    pub(super) fn new(plan: &Plan, now: Instant) -> Self {
        Self {
            queues: plan.lanes.iter().map(|_| Queue::default()).collect(),
            waiting: 0,
            arrivals: 0,
            running: BTreeMap::new(),
            abandoned: 0,
            unsaved: Vec::new(),
            extend_at: None,
            abandon_at: None,
            considered_at: now,
            isolating: false,
            closed: false,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiting == 0 && self.running.is_empty() && self.unsaved.is_empty()
    }

    pub(super) fn has_waiting(&self) -> bool {
        self.waiting > 0
    }

    pub(super) fn has_unsaved(&self) -> bool {
        !self.unsaved.is_empty()
    }

    pub(super) fn has_abandoned(&self) -> bool {
        self.abandoned > 0
    }

    fn free_slots(&self, plan: &Plan, lane: usize) -> usize {
        let own = plan.lanes[lane].concurrency - self.queues[lane].calls;
        own.min(plan.concurrency - self.running.len())
    }

    /// How many jobs to claim for `lane`: none until it has a free slot and too few jobs for it.
    pub(super) fn room(&self, plan: &Plan, lane: usize) -> usize {
        let (queue, free) = (&self.queues[lane], self.free_slots(plan, lane));
        let room = match plan.lanes[lane].batch {
            _ if free == 0 || self.closed || self.isolating => 0,
            Some(limits) if queue.waiting_bytes >= limits.bytes && !queue.waiting.is_empty() => 0,
            Some(limits) => limits.jobs.saturating_sub(queue.waiting.len()),
            None if queue.waiting.len() >= free => 0,
            None => plan.batch.max(free) - queue.waiting.len(),
        };
        room.min(limits::CLAIM_JOBS)
    }

    pub(super) fn has_room(&self, plan: &Plan) -> bool {
        let slots_taken = self.running.len() + self.waiting >= plan.concurrency;
        let can_start = |lane: usize| {
            plan.lanes[lane].batch.is_none()
                && !self.queues[lane].waiting.is_empty()
                && self.free_slots(plan, lane) > 0
        };
        let lanes = || 0..self.queues.len();
        self.running.len() < plan.concurrency
            && !(slots_taken && lanes().any(can_start))
            && lanes().any(|lane| self.room(plan, lane) > 0)
    }

    /// Takes in claimed jobs, whose leases are good until `safe_until`.
    pub(super) fn admit(
        &mut self,
        plan: &Plan,
        jobs: Vec<LeasedJob>,
        now: Instant,
        safe_until: Instant,
    ) {
        if !jobs.is_empty() {
            let extend_at = safe_until
                .checked_sub(plan.lease.get() / 3 * 2)
                .unwrap_or(now);
            self.extend_at = earliest([self.extend_at, Some(extend_at)]);
        }
        for leased in jobs {
            let Some(lane) = plan.lane_of(&leased.job.kind) else {
                continue;
            };
            let lapses = leased.job.lapses;
            if lapses >= plan.max_lapses {
                tracing::error!(job = %leased.job.id, lapses, "a job keeps outliving its leases, and becomes a dead letter");
                let reason = format!(
                    "its lease lapsed {lapses} times in a row: the job probably kills or hangs its worker (a poison job)"
                );
                self.settle(
                    lane,
                    leased.lease(),
                    Verdict::Dead(ErrorText::new(reason)),
                    None,
                );
            } else if self.closed || self.isolating {
                self.settle(lane, leased.lease(), Verdict::Release, None);
            } else {
                if lapses >= SUSPECT_LAPSES {
                    self.release_waiting();
                    self.isolating = true;
                }
                (self.arrivals, self.waiting) = (self.arrivals + 1, self.waiting + 1);
                let queue = &mut self.queues[lane];
                queue.waiting_bytes += leased.job.payload.len();
                queue.waiting.push_back(Waiting {
                    leased,
                    arrival: self.arrivals,
                    arrived_at: now,
                    safe_until,
                });
            }
        }
    }

    pub(super) fn settle(
        &mut self,
        lane: usize,
        lease: Lease,
        verdict: Verdict,
        ran_for: Option<Duration>,
    ) {
        self.unsaved.push(Unsaved {
            settlement: lease.settle(verdict),
            lane,
            ran_for,
            maybe_saved: false,
        });
    }

    fn release_waiting(&mut self) {
        for lane in 0..self.queues.len() {
            self.queues[lane].waiting_bytes = 0;
            for job in std::mem::take(&mut self.queues[lane].waiting) {
                self.settle(lane, job.leased.lease(), Verdict::Release, None);
            }
        }
        self.waiting = 0;
    }

    /// Releases what has not started, and all that is admitted from now on.
    pub(super) fn close(&mut self) {
        self.closed = true;
        self.release_waiting();
    }

    /// How many of `lane`'s waiting jobs make a call now; 0 if they must wait.
    fn call_size(&self, plan: &Plan, lane: usize, now: Instant, eager: bool) -> usize {
        let queue = &self.queues[lane];
        let Some(first) = queue
            .waiting
            .front()
            .filter(|_| self.free_slots(plan, lane) > 0)
        else {
            return 0;
        };
        let Some(limits) = plan.lanes[lane].batch else {
            return 1;
        };
        let is_full = queue.waiting.len() >= limits.jobs || queue.waiting_bytes >= limits.bytes;
        if !(is_full || eager || self.isolating || now >= after(first.arrived_at, limits.wait)) {
            return 0;
        }
        let mut bytes = 0;
        let fits = |job: &&Waiting| {
            bytes += job.leased.job.payload.len();
            bytes <= limits.bytes
        };
        queue
            .waiting
            .iter()
            .take(limits.jobs)
            .take_while(fits)
            .count()
            .max(1)
    }

    /// Starts the call whose jobs came first. `all_saved` says that no round is under way.
    pub(super) fn next_call(
        &mut self,
        plan: &Plan,
        now: Instant,
        eager: bool,
        all_saved: bool,
    ) -> Option<Call> {
        self.considered_at = now;
        let is_alone = all_saved && self.running.is_empty() && self.unsaved.is_empty();
        if self.waiting == 0 || (self.isolating && !is_alone) {
            return None;
        }
        let (lane, size) = (0..self.queues.len())
            .map(|lane| (lane, self.call_size(plan, lane, now, eager)))
            .filter(|&(_, size)| size > 0)
            .min_by_key(|&(lane, _)| self.queues[lane].waiting[0].arrival)?;
        let queue = &mut self.queues[lane];
        if queue
            .waiting
            .iter()
            .take(size)
            .any(|job| job.safe_until <= now)
        {
            // Another worker may have the job by now; only an extend can tell.
            self.extend_at = earliest([self.extend_at, Some(now)]);
            return None;
        }

        let (id, deadline) = (
            queue.waiting[0].arrival,
            after(now, plan.lanes[lane].policy.timeout),
        );
        let start = |Waiting { leased, .. }| {
            queue.waiting_bytes -= leased.job.payload.len();
            Context::new(leased.job, leased.token, deadline)
        };
        let call = Call {
            id,
            lane,
            started: now,
            attempts: queue.waiting.drain(..size).map(start).collect(),
        };
        (queue.calls, self.waiting) = (queue.calls + 1, self.waiting - size);
        self.abandon_at = earliest([self.abandon_at, Some(after(deadline, plan.grace))]);
        self.running.insert(id, call.clone());
        Some(call)
    }

    /// Frees the slot of `call`. False if it was abandoned, and its failure is already recorded.
    pub(super) fn end_call(&mut self, call: &Call) -> bool {
        if self.running.remove(&call.id).is_none() {
            self.abandoned -= 1;
            return false;
        }
        self.queues[call.lane].calls -= 1;
        self.isolating &= self.waiting > 0;
        true
    }

    /// Fails the calls whose grace period is over, and says whether there were any.
    pub(super) fn abandon_overdue(&mut self, plan: &Plan, now: Instant) -> bool {
        if self.abandon_at.is_none_or(|at| now < at) {
            return false;
        }
        let limit = |call: &Call| after(call.deadline(), plan.grace);
        let overdue: Vec<_> = self
            .running
            .values()
            .filter(|call| limit(call) <= now)
            .cloned()
            .collect();
        for call in &overdue {
            self.end_call(call);
            self.abandoned += 1;
            let policy = &plan.lanes[call.lane].policy;
            for attempt in call
                .attempts
                .iter()
                .filter(|a| a.conclude() == Some(Cancellation::TimedOut))
            {
                tracing::warn!(job = %attempt.id(), "a handler ignores its timeout; its slot is given to another");
                let verdict = Failure::timed_out(policy).verdict(attempt.attempt(), policy);
                self.settle(
                    call.lane,
                    attempt.lease(),
                    verdict,
                    Some(now - call.started),
                );
            }
        }
        self.abandon_at = self.running.values().map(limit).min();
        !overdue.is_empty()
    }

    /// When a grace period or a batch's wait next ends.
    pub(super) fn next_timer(&self, plan: &Plan) -> Option<Instant> {
        let filled = plan.lanes.iter().zip(&self.queues).map(|(lane, queue)| {
            let at = after(queue.waiting.front()?.arrived_at, lane.batch?.wait);
            // A batch whose wait is over is held up by something that has its own wake-up.
            (at > self.considered_at).then_some(at)
        });
        earliest(filled.chain([self.abandon_at]))
    }

    fn attempts(&self) -> impl Iterator<Item = (usize, &Context)> {
        self.running
            .values()
            .flat_map(|call| call.attempts.iter().map(|attempt| (call.lane, attempt)))
    }

    /// Every lease that is waiting or running.
    pub(super) fn leases(&self) -> Vec<Lease> {
        let waiting = self
            .queues
            .iter()
            .flat_map(|queue| &queue.waiting)
            .map(|job| job.leased.lease());
        waiting
            .chain(self.attempts().map(|(_, attempt)| attempt.lease()))
            .collect()
    }

    /// Applies the results of an extend until `safe_until`, and returns the lanes and jobs lost.
    pub(super) fn extended(
        &mut self,
        results: &HashMap<Lease, Fenced>,
        safe_until: Instant,
    ) -> Vec<(usize, JobId)> {
        let mut lost = Vec::new();
        for (lane, queue) in self.queues.iter_mut().enumerate() {
            queue.waiting.retain_mut(|job| {
                let result = results.get(&job.leased.lease());
                match result {
                    Some(Fenced::Applied) => job.safe_until = safe_until,
                    Some(Fenced::LeaseLost) => {
                        queue.waiting_bytes -= job.leased.job.payload.len();
                        // While isolating, the only job that waits is the suspect.
                        (self.waiting, self.isolating) = (self.waiting - 1, false);
                        lost.push((lane, job.leased.job.id));
                    }
                    None => {}
                }
                result != Some(&Fenced::LeaseLost)
            });
        }
        let is_lost = |attempt: &Context| results.get(&attempt.lease()) == Some(&Fenced::LeaseLost);
        let told = self
            .attempts()
            .filter(|(_, a)| is_lost(a) && a.cancel(Cancellation::LeaseLost));
        lost.extend(told.map(|(lane, attempt)| (lane, attempt.id())));
        lost
    }

    pub(super) fn running_jobs(&self) -> Vec<JobId> {
        self.attempts().map(|(_, attempt)| attempt.id()).collect()
    }

    pub(super) fn unsaved_jobs(&self) -> impl Iterator<Item = JobId> {
        self.unsaved
            .iter()
            .map(|unsaved| unsaved.settlement.lease.job)
    }

    pub(super) fn cancel_running(&self) {
        for (_, attempt) in self.attempts() {
            attempt.cancel(Cancellation::Stopped);
        }
    }
}
