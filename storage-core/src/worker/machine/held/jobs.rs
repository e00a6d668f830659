//! Moving a held job from one stage to the next.

use std::time::Instant;

use rustc_hash::FxHashSet;

use super::leases::{Entry, HeldLease, Leases, Stage};
use super::outcomes::{Outcomes, Unsaved};
use super::slots::Slots;
use super::waiting::{Batching, Queue, WaitingJob};
use crate::policy::claimer::Freed;
use crate::time::earliest;
use crate::worker::call::Call;
use crate::worker::kinds::{KindIndex, Kinds};
use crate::worker::machine::arrival::Arrival;
use crate::{JobId, Key, Lease, Verdict};

/// A job that waits or is in a slot has its lease in `leases`. An outcome carries its own.
#[derive(Debug)]
pub(crate) struct HeldJobs {
    pub(crate) leases: Leases,
    /// One for each kind.
    pub(crate) queues: Vec<Queue>,
    /// The kinds whose queues have a job, so that the others cost nothing.
    waiting_kinds: Vec<KindIndex>,
    /// The ordering keys of batched jobs that have just ended. A job of that kind that arrives with
    /// one was held back until now, and has waited enough.
    freed_keys: FxHashSet<(KindIndex, Key)>,
    pub(crate) slots: Slots,
    pub(crate) outcomes: Outcomes,
    /// The jobs in all queues.
    waiting: usize,
    /// No waiting job expires before this.
    next_expiry: Option<Instant>,
    arrivals: u64,
}

impl HeldJobs {
    pub(crate) fn new(kinds: &Kinds) -> Self {
        let settings = &kinds.settings;
        Self {
            leases: Leases::default(),
            queues: (0..kinds.len()).map(|_| Queue::default()).collect(),
            waiting_kinds: Vec::new(),
            freed_keys: FxHashSet::default(),
            slots: Slots::new(settings),
            outcomes: Outcomes::new(settings.lease),
            waiting: 0,
            next_expiry: None,
            arrivals: 0,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.leases.is_empty() && self.outcomes.is_empty()
    }

    pub(crate) fn waiting(&self) -> usize {
        self.waiting
    }

    /// The kinds that have a waiting job, in no order.
    pub(crate) fn waiting_kinds(&self) -> impl Iterator<Item = KindIndex> {
        self.waiting_kinds.iter().copied()
    }

    pub(crate) fn waiting_jobs(&self) -> impl Iterator<Item = &WaitingJob> {
        self.waiting_kinds()
            .flat_map(|kind| self.queues[kind].iter())
    }

    pub(crate) fn key_freed(&mut self, kind: KindIndex, key: Key) {
        self.freed_keys.insert((kind, key));
    }

    pub(crate) fn forget_freed_keys(&mut self) {
        self.freed_keys.clear();
    }

    /// The kind of each job, in any stage.
    pub(crate) fn kinds(&self) -> impl Iterator<Item = KindIndex> {
        let in_slots = self.slots.all().into_iter().map(|(call, _)| call.kind);
        let unsaved = self.outcomes.iter().map(|unsaved| unsaved.kind);
        self.leases.kinds().chain(in_slots).chain(unsaved)
    }

    /// Takes in a claimed job.
    pub(crate) fn admit(
        &mut self,
        arrival: Arrival,
        mut batching: Batching,
        valid_until: Instant,
        start_by: Option<Instant>,
        now: Instant,
    ) {
        let (kind, attempt, token) = (arrival.kind, arrival.attempt, arrival.token);
        if let Some(cancelled) = self.leases.get_mut(attempt.id()) {
            return cancelled.lease.adopt(token);
        }
        if batching == Batching::Patient
            && !self.freed_keys.is_empty()
            && let Some(key) = &attempt.job().ordering_key
            && self.freed_keys.contains(&(kind, key.clone()))
        {
            batching = Batching::Prompt;
        }
        if self.queues[kind].is_empty() {
            self.waiting_kinds.push(kind);
        }
        self.next_expiry = earliest([self.next_expiry, start_by]);
        self.arrivals += 1;
        self.waiting += 1;
        self.leases.insert(Entry {
            attempt: attempt.clone(),
            kind,
            arrival: self.arrivals,
            arrived_at: now,
            lease: HeldLease::new(attempt.job(), token),
            valid_until,
            start_by,
            stage: Stage::Waiting,
            is_recording: false,
        });
        self.queues[kind].push(WaitingJob {
            attempt,
            arrival: self.arrivals,
            arrived_at: now,
            batching,
        });
    }

    /// If a claim brought a job that the worker still holds, keeps the new token for it and
    /// returns true. Its run, or its outcome, goes on under that token. If it was waiting, call
    /// [`prune_queues`](Self::prune_queues) afterwards.
    ///
    /// A job with a coalescing key must run again: it may have been back in line meanwhile, and
    /// taken a put that the earlier run knows nothing of.
    pub(crate) fn adopt(&mut self, claimed: &Arrival, now: Instant) -> bool {
        let job = claimed.job().id;
        let must_run_again = || claimed.job().coalescing_key().is_some();
        match self.leases.get_mut(job) {
            None => {}
            // What the worker knows of the job is out of date: it may be a suspect by now.
            Some(entry) if entry.stage == Stage::Waiting => self.release(job, now),
            Some(entry) if entry.lease.is_lost() => return false,
            Some(entry) => {
                entry.lease.adopt(claimed.token);
                if must_run_again() {
                    entry.stage = Stage::Cancelled;
                }
                return true;
            }
        }
        // Most jobs have no lapse, and need no search.
        claimed.job().lapses > 0 && !must_run_again() && self.outcomes.adopt(claimed, now)
    }

    /// Puts the first `size` jobs of `kind` in a slot.
    pub(crate) fn dispatch(
        &mut self,
        kinds: &Kinds,
        kind: KindIndex,
        size: usize,
        now: Instant,
    ) -> Option<Call> {
        let queue = &mut self.queues[kind];
        let id = queue.first()?.arrival;
        let attempts = match size {
            1 => [queue.pop()?].into(),
            _ => std::iter::from_fn(|| queue.pop()).take(size).collect(),
        };
        if queue.is_empty() {
            self.waiting_kinds.retain(|&other| other != kind);
        }
        let call = Call {
            id,
            kind,
            route: kinds.route_index(kind),
            attempts,
        };
        self.waiting -= call.attempts.len();
        for attempt in call.attempts.iter() {
            if let Some(entry) = self.leases.get_mut(attempt.id()) {
                entry.stage = Stage::InSlot;
            }
        }
        self.slots.dispatch(&kinds.settings, call.clone(), now);
        Some(call)
    }

    /// Gives back a job that has not started, unless its lease is known to be lost. If it was
    /// waiting, call [`prune_queues`](Self::prune_queues) afterwards.
    pub(crate) fn release(&mut self, job: JobId, now: Instant) {
        if let Some(entry) = self.leases.remove(job)
            && !entry.lease.is_lost()
        {
            let mut release = Unsaved::new(entry.lease, entry.kind, Verdict::Release);
            release.freed = Some(Box::new(Freed::given_back(entry.attempt.job())));
            release.followed = Some(entry.attempt).filter(|it| it.headers().has_marks());
            self.outcomes.push(release, now);
        }
    }

    pub(crate) fn release_waiting(&mut self, kind: KindIndex, now: Instant) {
        while let Some(attempt) = self.queues[kind].pop() {
            self.waiting -= 1;
            self.release(attempt.id(), now);
        }
        self.waiting_kinds.retain(|&other| other != kind);
    }

    /// Gives back all but the first `kept` waiting jobs of `kind`.
    pub(crate) fn release_waiting_after(&mut self, kind: KindIndex, kept: usize, now: Instant) {
        let rest = self.queues[kind].iter().skip(kept);
        for job in Vec::from_iter(rest.map(|job| job.attempt.id())) {
            self.release(job, now);
        }
        self.prune_queues();
    }

    pub(crate) fn release_all_waiting(&mut self, now: Instant) {
        for kind in std::mem::take(&mut self.waiting_kinds) {
            self.release_waiting(kind, now);
        }
    }

    pub(crate) fn next_expiry(&self) -> Option<Instant> {
        self.next_expiry.filter(|_| self.waiting > 0)
    }

    /// Gives back the waiting jobs that have expired, which nobody else can end while they are
    /// leased. Returns whether there were any.
    pub(crate) fn release_expired(&mut self, now: Instant) -> bool {
        if self.next_expiry.take_if(|at| *at <= now).is_none() {
            return false;
        }
        let waiting_before = self.waiting;
        for job in Vec::from_iter(self.waiting_jobs().map(|job| job.attempt.id())) {
            match self.leases.get(job).and_then(|entry| entry.start_by) {
                Some(by) if by <= now => self.release(job, now),
                start_by => self.next_expiry = earliest([self.next_expiry, start_by]),
            }
        }
        self.prune_queues();
        self.waiting < waiting_before
    }

    /// Drops the waiting jobs that were released or lost.
    pub(crate) fn prune_queues(&mut self) {
        self.waiting = 0;
        self.waiting_kinds.retain(|&kind| {
            let queue = &mut self.queues[kind];
            queue.retain(|job| self.leases.get(job.attempt.id()).is_some());
            self.waiting += queue.len();
            !queue.is_empty()
        });
    }

    /// Every lease to extend. Outcomes need theirs too, for as long as they cannot be saved.
    pub(crate) fn all_leases(&self) -> Vec<Lease> {
        let mut leases = self.leases.all();
        leases.extend(self.outcomes.leases());
        leases
    }
}
