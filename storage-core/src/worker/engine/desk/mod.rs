//! The jobs that a worker holds: waiting, running, or ended and not yet saved.

mod queue;
mod running;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use self::queue::{Queue, Waiting};
use self::running::Running;
use super::call::Call;
use super::state::earliest;
use crate::sync::after;
use crate::worker::plan::Plan;
use crate::worker::{Cancellation, Context, Failure};
use crate::{ErrorText, Fenced, Job, JobId, Lease, LeasedJob, Settlement, Verdict, limits};

/// From this many lapses, a job may be what killed its earlier workers.
const SUSPECT_LAPSES: u32 = 2;

/// While reserved jobs wait, a success that no other job waits for may stay unsaved this long.
/// Quick handlers would otherwise pay for a commit every few jobs, whatever the batch.
pub(super) const LINGER: Duration = Duration::from_millis(2);

/// A verdict to save, with what observers are told once it is.
pub(super) struct Unsaved {
    pub(super) settlement: Settlement,
    pub(super) lane: usize,
    pub(super) ran_for: Option<Duration>,
    /// What a commit of unknown outcome would have saved. A lost lease most likely means it did.
    pub(super) maybe_saved: Option<Verdict>,
}

impl Unsaved {
    pub(super) fn new(lane: usize, settlement: Settlement, ran_for: Option<Duration>) -> Self {
        Self {
            settlement,
            lane,
            ran_for,
            maybe_saved: None,
        }
    }

    fn release(lane: usize, job: &LeasedJob) -> Self {
        Self::new(lane, job.lease().settle(Verdict::Release), None)
    }
}

pub(super) struct Desk {
    queues: Vec<Queue>,
    /// The jobs in all queues.
    waiting: usize,
    arrivals: u64,
    running: Running,
    pub(super) unsaved: Vec<Unsaved>,
    /// Present while all that is unsaved may [linger](LINGER): when that ends.
    linger_until: Option<Instant>,
    /// No held lease needs extending before this. All are then extended together.
    pub(super) extend_at: Option<Instant>,
    /// When a waiting batch last had its turn considered.
    considered_at: Instant,
    /// A suspect is held. It runs alone, and nothing is claimed until it ends.
    isolating: bool,
    /// The last claim brought a suspect. The rest of its old batch is likely next in line, so a
    /// large claim would only be released again.
    wary: bool,
    closed: bool,
}

impl Desk {
    pub(super) fn new(plan: &Plan, now: Instant) -> Self {
        Self {
            queues: plan.lanes.iter().map(|_| Queue::default()).collect(),
            waiting: 0,
            arrivals: 0,
            running: Running::new(plan),
            unsaved: Vec::new(),
            linger_until: None,
            extend_at: None,
            considered_at: now,
            isolating: false,
            wary: false,
            closed: false,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.has_waiting() && self.running.is_empty() && !self.has_unsaved()
    }

    pub(super) fn has_waiting(&self) -> bool {
        self.waiting > 0
    }

    pub(super) fn has_unsaved(&self) -> bool {
        !self.unsaved.is_empty()
    }

    pub(super) fn has_abandoned(&self) -> bool {
        self.running.has_abandoned()
    }

    /// How many jobs to claim for `lane`: none until it has a free slot and too few jobs for it.
    pub(super) fn room(&self, plan: &Plan, lane: usize) -> usize {
        let (queue, free) = (&self.queues[lane], self.running.free_slots_for(plan, lane));
        let room = match plan.lanes[lane].batch {
            _ if free == 0 || self.closed || self.isolating => 0,
            Some(limits) => queue.batch_room(limits),
            None if queue.len() >= free => 0,
            None => plan.batch.max(free) - queue.len(),
        };
        room.min(if self.wary { 1 } else { limits::CLAIM_JOBS })
    }

    pub(super) fn has_room(&self, plan: &Plan) -> bool {
        let can_start = |lane: usize| {
            plan.lanes[lane].batch.is_none()
                && !self.queues[lane].is_empty()
                && self.running.free_slots_for(plan, lane) > 0
        };
        let lanes = || 0..self.queues.len();
        let is_spoken_for = self.waiting >= self.running.free_slots(plan) && lanes().any(can_start);
        !is_spoken_for && lanes().any(|lane| self.room(plan, lane) > 0)
    }

    /// Takes in the jobs of a claim that `began` then; `None` if it may not have committed, so that
    /// they need an extend before they start.
    pub(super) fn admit(
        &mut self,
        plan: &Plan,
        jobs: Vec<LeasedJob>,
        now: Instant,
        began: Option<Instant>,
    ) {
        let safe_until = began.map_or(now, |began| plan.lease_end(began));
        if !jobs.is_empty() {
            let extend_at = began.map_or(now, |began| plan.extend_time(began));
            self.extend_at = earliest([self.extend_at, Some(extend_at)]);
        }
        self.wary = false;
        for leased in jobs {
            let Some(lane) = plan.lane_of(&leased.job.kind) else {
                continue;
            };
            if leased.job.lapses >= plan.max_lapses {
                let death = leased.lease().settle(poisoned(&leased.job));
                self.unsaved.push(Unsaved::new(lane, death, None));
            } else if self.closed || self.isolating {
                self.unsaved.push(Unsaved::release(lane, &leased));
            } else {
                if leased.job.lapses >= SUSPECT_LAPSES {
                    self.release_waiting();
                    (self.isolating, self.wary) = (true, true);
                }
                self.arrivals += 1;
                self.waiting += 1;
                self.queues[lane].push(Waiting {
                    leased,
                    arrival: self.arrivals,
                    arrived_at: now,
                    safe_until,
                });
            }
        }
    }

    fn release_waiting(&mut self) {
        for (lane, queue) in self.queues.iter_mut().enumerate() {
            let jobs = queue.take(queue.len());
            self.unsaved
                .extend(jobs.map(|job| Unsaved::release(lane, &job)));
        }
        (self.waiting, self.linger_until) = (0, None);
    }

    /// Releases what has not started, and all that is admitted from now on.
    pub(super) fn close(&mut self) {
        self.closed = true;
        self.release_waiting();
    }

    /// The arrival of `lane`'s first job, if it can start a call now.
    fn next_in_line(&self, plan: &Plan, lane: usize, now: Instant, eager: bool) -> Option<u64> {
        let queue = &self.queues[lane];
        let first = queue.first()?;
        let is_ready = plan.lanes[lane].batch.is_none_or(|limits| {
            eager
                || self.isolating
                || queue.batch_room(limits) == 0
                || queue.batch_due(limits) <= Some(now)
        });
        (is_ready && self.running.free_slots_for(plan, lane) > 0).then_some(first.arrival)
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
        let is_alone = all_saved && self.running.is_empty() && !self.has_unsaved();
        if !self.has_waiting() || (self.isolating && !is_alone) {
            return None;
        }
        let (id, lane) = (0..self.queues.len())
            .filter_map(|lane| Some((self.next_in_line(plan, lane, now, eager)?, lane)))
            .min()?;
        let queue = &mut self.queues[lane];
        let size = plan.lanes[lane]
            .batch
            .map_or(1, |limits| queue.batch_size(limits));
        if queue.iter().take(size).any(|job| job.safe_until <= now) {
            // Another worker may have the job by now; only an extend can tell.
            self.extend_at = earliest([self.extend_at, Some(now)]);
            return None;
        }

        let deadline = after(now, plan.lanes[lane].policy.timeout);
        let start = |leased: LeasedJob| Context::new(leased.job, leased.token, deadline);
        let call = Call {
            id,
            lane,
            started: now,
            attempts: queue.take(size).map(start).collect(),
        };
        self.waiting -= size;
        self.running.start(plan, call.clone());
        Some(call)
    }

    /// Frees the slot of `call`. False if it was abandoned, and its failure is already recorded.
    pub(super) fn end_call(&mut self, call: &Call) -> bool {
        let had_slot = self.running.end(call);
        // A suspect that no longer waits runs alone, so this call was the suspect.
        self.isolating &= self.has_waiting();
        had_slot
    }

    /// Takes in the verdicts of `call`, which ended at `now`.
    pub(super) fn record(&mut self, call: &Call, mut verdicts: Vec<Unsaved>, now: Instant) {
        let is_done = |unsaved: &Unsaved| unsaved.settlement.verdict == Verdict::Done;
        let frees_key = |attempt: &Context| attempt.job().ordering_key.is_some();
        let has_more = self.has_waiting() && !self.isolating;
        if !has_more || !verdicts.iter().all(is_done) || call.attempts.iter().any(frees_key) {
            self.linger_until = None;
        } else if !self.has_unsaved() {
            self.linger_until = Some(now + LINGER);
        }
        self.unsaved.append(&mut verdicts);
    }

    /// When to save the unsaved verdicts: `at_once`, unless they linger.
    pub(super) fn save_at(&self, at_once: Instant) -> Option<Instant> {
        let at = self.linger_until.unwrap_or(at_once);
        self.has_unsaved().then_some(at)
    }

    /// Fails the calls whose grace period is over, and says whether there were any.
    pub(super) fn abandon_overdue(&mut self, plan: &Plan, now: Instant) -> bool {
        let overdue = self.running.abandon_overdue(plan, now);
        for call in &overdue {
            let (policy, ran_for) = (&plan.lanes[call.lane].policy, now - call.started);
            for attempt in call.attempts.iter() {
                if attempt.conclude() == Some(Cancellation::TimedOut) {
                    let job = attempt.id();
                    tracing::warn!(%job, "a handler ignores its timeout, and loses its slot");
                    let verdict = Failure::timed_out(policy).verdict(attempt.attempt(), policy);
                    let failure = attempt.lease().settle(verdict);
                    self.unsaved
                        .push(Unsaved::new(call.lane, failure, Some(ran_for)));
                }
            }
        }
        self.isolating &= overdue.is_empty() || self.has_waiting();
        !overdue.is_empty()
    }

    /// When a grace period or a batch's wait next ends.
    pub(super) fn next_timer(&self, plan: &Plan) -> Option<Instant> {
        let filled = plan.lanes.iter().zip(&self.queues).map(|(lane, queue)| {
            // A batch whose wait is over is held up by something that has its own wake-up.
            let due = queue.batch_due(lane.batch?);
            due.filter(|&due| due > self.considered_at)
        });
        earliest(filled.chain([self.running.abandon_at]))
    }

    /// Every lease that is waiting or running.
    pub(super) fn leases(&self) -> Vec<Lease> {
        let waiting = self.queues.iter().flat_map(Queue::iter);
        let running = self.running.attempts().map(|(_, attempt)| attempt.lease());
        waiting
            .map(|job| job.leased.lease())
            .chain(running)
            .collect()
    }

    /// Applies the results of an extend that `began` then, and returns the lanes and jobs lost.
    pub(super) fn extended(
        &mut self,
        plan: &Plan,
        results: &HashMap<Lease, Fenced>,
        began: Instant,
    ) -> Vec<(usize, JobId)> {
        // Any earlier request came from a job that has just been extended.
        self.extend_at = Some(plan.extend_time(began));
        let is_lost = |lease: Lease| results.get(&lease) == Some(&Fenced::LeaseLost);
        let mut lost = Vec::new();
        // Jobs are admitted only by rounds, so each one that waits was in this extend.
        for (lane, queue) in self.queues.iter_mut().enumerate() {
            queue.retain(|job| {
                job.safe_until = plan.lease_end(began);
                let is_lost = is_lost(job.leased.lease());
                lost.extend(is_lost.then_some((lane, job.leased.job.id)));
                !is_lost
            });
        }
        self.waiting -= lost.len();
        // While isolating, the only job that waits is the suspect.
        self.isolating &= lost.is_empty();
        for (lane, attempt) in self.running.attempts() {
            if is_lost(attempt.lease()) && attempt.cancel(Cancellation::LeaseLost) {
                lost.push((lane, attempt.id()));
            }
        }
        lost
    }

    pub(super) fn running_jobs(&self) -> Vec<JobId> {
        let attempts = self.running.attempts();
        attempts.map(|(_, attempt)| attempt.id()).collect()
    }

    pub(super) fn unsaved_jobs(&self) -> impl Iterator<Item = JobId> {
        let unsaved = self.unsaved.iter();
        unsaved.map(|unsaved| unsaved.settlement.lease.job)
    }

    pub(super) fn cancel_running(&self) {
        for (_, attempt) in self.running.attempts() {
            attempt.cancel(Cancellation::Stopped);
        }
    }
}

fn poisoned(job: &Job) -> Verdict {
    let lapses = job.lapses;
    tracing::error!(job = %job.id, lapses, "a job keeps outliving its leases, and becomes a dead letter");
    Verdict::Dead(ErrorText::new(format!(
        "its lease lapsed {lapses} times in a row: \
         the job probably kills or hangs its worker (a poison job)"
    )))
}
