//! The parts of a round that policies and pauses add.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use crate::editing::expiry;
use crate::policy::claimer::{Capacity, Claimed, Freed, Prompt};
use crate::worker::context::Context;
use crate::worker::kinds::KindIndex;
use crate::worker::machine::arrival::Arrival;
use crate::worker::machine::fairness::PerKind;
use crate::worker::machine::isolation::Standing;
use crate::worker::machine::notice::Notice;
use crate::worker::machine::phase::Mode;
use crate::worker::machine::policies::PauseRequest;
use crate::worker::machine::round::{Claiming, Round, Statement};
use crate::worker::machine::state::Machine;
use crate::worker::settings::{RouteIndex, Until};
use crate::{Claim, Job, PauseScope, Verdict};

/// After a claim has waited in vain for a policy's lock, its kinds are left alone for this many
/// times as long, so that the worker's other kinds have most of its time.
const LOCKED_OUT_FACTOR: u32 = 4;

impl Machine {
    /// `claim` as a statement, for a round that has planned `claiming`.
    pub(super) fn claim_statement(&self, claim: Claim, claiming: &Claiming) -> Statement {
        if !self.policies.has_ruled() {
            return Statement::Claim(claim);
        }
        let kinds = claim.kinds().iter();
        let kinds = Vec::from_iter(kinds.filter_map(|(kind, _)| self.kinds.index_of(kind)));
        if !kinds.iter().any(|&kind| self.policies.of(kind).is_ruled) {
            return Statement::Claim(claim);
        }

        let is_batch = |kind: KindIndex| self.kinds.route(kind).batch.is_some();
        let mut ahead = self.waiting_of_each_kind();
        let mut slots = self.held.slots.free(&self.settings);
        for kind in (0..ahead.len()).filter(|&kind| !is_batch(kind)) {
            slots = slots.saturating_sub(ahead[kind].min(self.free_slots(kind)));
        }
        for kind in claiming.plan.kinds_taken() {
            slots = slots.saturating_sub(1);
            ahead[kind] += 1;
        }
        slots = slots.min(self.slots_shared_by(&kinds, &ahead));
        let prompt = |kind: KindIndex| match is_batch(kind) {
            true => Prompt::Batch,
            false => Prompt::Jobs(self.free_slots(kind).saturating_sub(ahead[kind])),
        };
        Statement::ClaimRuled {
            claim,
            capacity: Capacity {
                slots,
                kinds: kinds.into_iter().map(prompt).collect(),
                leases_ended: claiming.leases_ended,
            },
            rules_read_at: self.policies.read_at,
        }
    }

    fn waiting_of_each_kind(&self) -> Vec<usize> {
        self.held.queues.iter().map(|queue| queue.len()).collect()
    }

    /// The kinds of a route by name or prefix share its slots, and must not each take a permit for
    /// the same one. Of the routes that have one of `kinds` under a rate, this gives the fewest
    /// slots that any has left for a new job. `ahead` counts each kind's jobs that come first.
    fn slots_shared_by(&self, kinds: &[KindIndex], ahead: &[usize]) -> usize {
        let is_rated = |route: &RouteIndex| {
            kinds.iter().any(|&kind| {
                self.kinds.route_index(kind) == *route && self.policies.of(kind).has_rate
            })
        };
        let routes = (0..self.settings.inexact_routes().len()).filter(is_rated);
        let left = routes.map(|route| self.slots_left_on(route, ahead));
        left.min().unwrap_or(usize::MAX)
    }

    /// What a route by name or prefix has left for a new job, after those counted in `ahead`.
    fn slots_left_on(&self, route: RouteIndex, ahead: &[usize]) -> usize {
        let settings = &self.settings.inexact_routes()[route];
        let is_own = |kind: &KindIndex| self.kinds.route_index(*kind) == route;
        let calls = |kind: KindIndex| match settings.batch {
            Some(_) => ahead[kind].min(1),
            None => ahead[kind],
        };
        let promised: usize = (0..ahead.len()).filter(is_own).map(calls).sum();
        let free = settings.concurrency - self.held.slots.taken_by(route);
        free.saturating_sub(promised)
    }

    pub(super) fn claimed_ruled(&self, round: &mut Round, claimed: Claimed, now: Instant) {
        let Some(claiming) = &mut round.claiming else {
            return;
        };
        let index = |kind| self.kinds.index_of(kind);
        for kind in claimed.spent.iter().filter_map(index) {
            claiming.plan.leave_out(kind);
            claiming.spent.push(kind);
        }
        let waited = now.saturating_duration_since(claiming.began);
        for kind in claimed.locked_out.iter().filter_map(index) {
            let until = now + waited * LOCKED_OUT_FACTOR;
            claiming.locked_out.push((kind, until));
        }
        let saturated = claimed.saturated.iter().filter_map(index);
        claiming.saturated.extend(saturated);
        let unawaited = Vec::from_iter(claimed.unawaited.iter().filter_map(index));
        round.freed_slots.retain(|kind| !unawaited.contains(kind));
        claiming.taken += claimed.jobs.len();
        claiming.plan.record(&self.kinds, claimed.jobs);
    }

    /// A batch stops waiting to fill if its kind has got a rate since the claim, or if it keeps the
    /// last slot of its route from a job that has a permit.
    pub(super) fn hurry_batches_for_rates(&mut self) {
        if !self.policies.has_ruled() {
            return;
        }
        let is_batch = |&kind: &KindIndex| self.kinds.route(kind).batch.is_some();
        let waiting = PerKind::from_iter(self.held.waiting_kinds().filter(is_batch));
        let routes = BTreeSet::from_iter(waiting.iter().map(|&kind| self.kinds.route_index(kind)));
        let full_routes =
            Vec::from_iter(routes.into_iter().filter(|&it| self.keeps_out_a_permit(it)));
        for kind in waiting {
            let is_in_the_way = full_routes.contains(&self.kinds.route_index(kind));
            if is_in_the_way || self.policies.of(kind).has_rate {
                self.held.queues[kind].hurry_all();
            }
        }
    }

    /// Whether `route` has no slot left for a kind of its own that may have a job and a permit.
    fn keeps_out_a_permit(&self, route: RouteIndex) -> bool {
        if route >= self.settings.inexact_routes().len() || !self.policies.has_open_rated() {
            return false;
        }
        let may_start = |kind: KindIndex| {
            self.kinds.route_index(kind) == route
                && self.policies.of(kind).has_rate
                && !self.policies.is_held(kind)
                && self.kind_states[kind].availability.is_open()
        };
        (0..self.kinds.len()).any(may_start)
            && self.slots_left_on(route, &self.waiting_of_each_kind()) == 0
    }

    /// The claims of a round have committed.
    pub(super) fn hold_spent_kinds(&mut self, claiming: &Claiming, now: Instant) {
        if !claiming.locked_out.is_empty() {
            self.notices.push(Notice::PolicyLocked);
        }
        for &kind in &claiming.saturated {
            self.policies.note_saturated(kind);
        }
        // An inline run has no timer to open them again, and loses little by asking each time.
        if self.mode == Mode::Inline || claiming.spent.is_empty() {
            return;
        }
        for &kind in &claiming.spent {
            self.policies.set_held(kind, true);
        }
        for &(kind, until) in &claiming.locked_out {
            self.close_kind(kind, until);
        }
        self.polls.poll_unless_missing(now);
    }

    /// The kind of each lease under a limit on concurrency that the round is ending.
    pub(super) fn slots_being_freed(&self, round: &Round) -> Vec<KindIndex> {
        if !self.policies.has_ruled() {
            return Vec::new();
        }
        let kinds = round.saving.iter().map(|unsaved| unsaved.kind);
        Vec::from_iter(kinds.filter(|&kind| self.policies.of(kind).has_concurrency))
    }

    /// Claims wait until a poll has read the pauses back.
    pub(super) fn plan_pauses(&mut self, round: &mut Round, now: Instant) -> Option<Statement> {
        let pauses = round.applied().filter_map(|it| it.pause.as_deref());
        round.pauses = pauses.cloned().collect();
        if round.pauses.is_empty() {
            return None;
        }
        self.policies.make_stale(now);
        Some(Statement::Pause(round.pauses.clone()))
    }

    /// Leases from before a limit was set must count against it too.
    pub(super) fn plan_tracking(&self, round: &Round) -> Option<Statement> {
        let extension = round
            .extension
            .as_ref()
            .filter(|_| self.policies.has_ruled())?;
        let is_counted = |job: &_| {
            let entry = self.held.leases.get(*job);
            entry.is_some_and(|entry| self.policies.of(entry.kind).has_concurrency)
        };
        let jobs = extension.leases.iter().map(|lease| lease.job);
        let jobs = Vec::from_iter(jobs.filter(is_counted));
        (!jobs.is_empty()).then_some(Statement::Track(jobs))
    }

    /// A batch handler's jobs were claimed for one call. With a rate, those that do not fit into it
    /// must go back, or they would start long after their permits.
    pub(super) fn take_out_late_starters(&self, jobs: &mut Vec<Arrival>) -> Vec<Arrival> {
        if !self.policies.has_ruled() {
            return Vec::new();
        }
        // For each kind whose call has a job, the bytes that are left; `None` once it is full.
        let mut rooms = BTreeMap::new();
        let is_late = |arrival: &mut Arrival| {
            let (kind, bytes) = (arrival.kind, arrival.job().payload.len());
            let standing = Standing::of(arrival.job(), self.settings.max_lapses);
            let is_meant = self.policies.of(kind).has_rate && standing != Standing::Poison;
            let Some(limits) = self.kinds.route(kind).batch.filter(|_| is_meant) else {
                return false;
            };
            let is_first = !rooms.contains_key(&kind);
            let room = rooms.entry(kind).or_insert(Some(limits.bytes));
            *room = room.and_then(|room| room.checked_sub(bytes));
            *room = room.filter(|_| !self.needs_own_call(arrival));
            room.is_none() && !is_first
        };
        jobs.extract_if(.., is_late).collect()
    }

    /// A claimed job that is known not to start uses no permit. Otherwise the next job would wait
    /// for nothing, and one that must run alone could lose every permit while its worker empties.
    pub(super) fn plan_refund(&self, round: &Round) -> Option<Statement> {
        let claiming = round.claiming.as_ref()?;
        if !self.policies.has_ruled() {
            return None;
        }
        let ends_unstarted = |arrival: &&Arrival| {
            let job = arrival.job();
            claiming.needless.contains(&job.id)
                || expiry::is_past(job, arrival.attempt.claimed_at())
                || Standing::of(job, self.settings.max_lapses) == Standing::Poison
        };
        let unstarted =
            (claiming.given_back.iter()).chain(claiming.kept.iter().filter(ends_unstarted));
        let rated = unstarted.filter(|job| self.policies.of(job.kind).has_rate);
        let jobs = Vec::from_iter(rated.map(|job| job.attempt.id()));
        (!jobs.is_empty()).then_some(Statement::Refund(jobs))
    }

    /// Gives back the reserved jobs that `pause` is meant to stop.
    pub(super) fn release_paused(&mut self, pause: &PauseRequest, now: Instant) {
        let is_stopped = |attempt: &&Context| {
            let job = attempt.job();
            let is_in_scope = match &pause.scope {
                PauseScope::Name => true,
                PauseScope::Group(group) => *group == job.group,
            };
            *job.kind.name() == pause.name && is_in_scope
        };
        let waiting = self.held.waiting_jobs();
        let stopped = waiting.map(|job| &job.attempt).filter(is_stopped);
        for job in Vec::from_iter(stopped.map(Context::id)) {
            self.held.release(job, now);
        }
        self.held.prune_queues();
    }

    /// `job` has left its slot. Returns what the claimer must hear once `verdict` is saved.
    pub(super) fn job_ended(
        &mut self,
        kind: KindIndex,
        job: &Job,
        verdict: &Verdict,
    ) -> Option<Box<Freed>> {
        let rules = self.policies.of(kind);
        if rules.has_concurrency || !rules.has_rate {
            self.policies.set_held(kind, false);
        }
        self.policies.slot_freed(kind);
        let freed = match verdict {
            _ if !self.policies.of(kind).goes_by_group => None,
            Verdict::Release => Some(Freed::given_back(job)),
            Verdict::Retry(..) | Verdict::Defer(_) => Some(Freed::rescheduled(job)),
            Verdict::Done | Verdict::Dead(_) => Freed::left(job),
        };
        freed.map(Box::new)
    }

    /// Only a poll can end the run. If no claim follows the last job, nothing else may ask for one.
    pub(super) fn poll_if_run_may_end(&mut self, now: Instant) {
        if self.settings.until != Until::Drained && self.held.is_empty() && !self.wants_claim() {
            self.polls.poll_unless_missing(now);
        }
    }

    /// Tells the claimer, and looks for what that has made claimable.
    pub(super) fn note_freed(&mut self, jobs: Vec<Freed>, now: Instant) {
        if !jobs.is_empty() && self.policies.has_ruled() {
            self.notices.push(Notice::Freed(jobs));
            self.polls.poll_by(now);
        }
    }
}
