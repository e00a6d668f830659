//! The lease on each job that waits or is in a slot.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::slots::CallState;
use crate::worker::context::Context;
use crate::worker::kinds::KindIndex;
use crate::{Job, JobId, Key, Lease, Timestamp, Token};

/// A job, and the tokens under which this worker may hold it.
///
/// There is more than one when the worker's own claim took over a lease that had lapsed. At most
/// one is current, and which depends on whether that claim commits. So every extend and settle
/// tries them all, and an extend drops those that fail.
#[derive(Clone, Debug)]
pub(crate) struct HeldLease {
    pub(crate) job: JobId,
    /// These four are as the claim found them.
    pub(crate) group: Option<Key>,
    due: Timestamp,
    pub(crate) attempts: u32,
    lapses: u32,
    tokens: SmallVec<[Token; 2]>,
}

impl HeldLease {
    pub(crate) fn new(job: &Job, token: Token) -> Self {
        Self {
            job: job.id,
            group: job.group.clone(),
            due: job.due,
            attempts: job.attempts,
            lapses: job.lapses,
            tokens: smallvec![token],
        }
    }

    pub(crate) fn leases(&self) -> impl ExactSizeIterator<Item = Lease> {
        self.tokens.iter().map(|&token| Lease::new(self.job, token))
    }

    /// Whether a claim that brought `job` may have taken over this lease. If not, the job was
    /// settled since, or the claim of this lease never committed.
    pub(crate) fn may_have_lapsed_into(&self, job: &Job) -> bool {
        (self.job, self.due, self.attempts) == (job.id, job.due, job.attempts)
            && self.lapses < job.lapses
    }

    pub(crate) fn is_lost(&self) -> bool {
        self.tokens.is_empty()
    }

    pub(crate) fn adopt(&mut self, token: Token) {
        self.tokens.push(token);
    }

    pub(crate) fn drop_token(&mut self, lost: Token) {
        self.tokens.retain(|token| *token != lost);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    Waiting,
    InSlot,
    /// Its handler's own transaction has extended it or is ending it, so a round's extend that
    /// misses it proves nothing.
    InTransaction,
    /// Its handler was told that the lease is lost, and has not returned. If a claim brings the
    /// job again meanwhile, it is held unstarted, and released when the handler returns. So is a job
    /// with a coalescing key that a claim brings again before its handler has been told.
    Cancelled,
}

#[derive(Debug)]
pub(crate) struct Entry {
    pub(crate) attempt: Context,
    pub(crate) kind: KindIndex,
    /// Counts the worker's claimed jobs.
    pub(crate) arrival: u64,
    pub(crate) arrived_at: Instant,
    pub(crate) lease: HeldLease,
    /// By the monotonic clock, the lease is good until just before then.
    pub(crate) valid_until: Instant,
    /// By the same clock, when it expires.
    pub(crate) start_by: Option<Instant>,
    pub(crate) stage: Stage,
    /// Its handler's own transaction is writing its record.
    pub(crate) is_recording: bool,
}

impl Entry {
    /// When its call in `state` started, by the store's clock, and how long it has run by `now`.
    pub(crate) fn run(&self, state: CallState, now: Instant) -> Option<(Timestamp, Duration)> {
        let started = state.started_at()?;
        let waited = started.saturating_duration_since(self.arrived_at);
        let started_at = self.attempt.claimed_at().saturating_add(waited);
        Some((started_at, now.saturating_duration_since(started)))
    }
}

#[derive(Debug, Default)]
pub(crate) struct Leases(FxHashMap<JobId, Entry>);

impl Leases {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn reserve(&mut self, more: usize) {
        self.0.reserve(more);
    }

    pub(crate) fn insert(&mut self, entry: Entry) {
        self.0.insert(entry.lease.job, entry);
    }

    pub(crate) fn get(&self, job: JobId) -> Option<&Entry> {
        self.0.get(&job)
    }

    pub(crate) fn get_mut(&mut self, job: JobId) -> Option<&mut Entry> {
        self.0.get_mut(&job)
    }

    pub(crate) fn remove(&mut self, job: JobId) -> Option<Entry> {
        self.0.remove(&job)
    }

    pub(crate) fn kinds(&self) -> impl Iterator<Item = KindIndex> {
        self.0.values().map(|entry| entry.kind)
    }

    /// Whether the worker may believe that no other has `job`.
    pub(crate) fn is_valid(&self, job: JobId, now: Instant) -> bool {
        let is_valid = |entry: &Entry| entry.stage != Stage::Cancelled && now < entry.valid_until;
        self.get(job).is_some_and(is_valid)
    }

    pub(crate) fn has_expired(&self, job: JobId, now: Instant) -> bool {
        self.get(job)
            .and_then(|entry| entry.start_by)
            .is_some_and(|by| by <= now)
    }

    /// Every lease, in the order of the claims, which no hash function changes.
    pub(crate) fn all(&self) -> Vec<Lease> {
        let mut entries: Vec<_> = self.0.values().collect();
        entries.sort_unstable_by_key(|entry| entry.arrival);
        let leases = entries.into_iter().flat_map(|entry| entry.lease.leases());
        leases.collect()
    }
}
