//! One lane's jobs that are claimed and not yet started.

use std::collections::VecDeque;
use std::time::Instant;

use crate::LeasedJob;
use crate::sync::after;
use crate::worker::BatchLimits;

pub(super) struct Waiting {
    pub(super) leased: LeasedJob,
    /// Jobs start in the order of their claims, whatever their lanes.
    pub(super) arrival: u64,
    pub(super) arrived_at: Instant,
    /// By the monotonic clock, the lease is good until just before then.
    pub(super) safe_until: Instant,
}

impl Waiting {
    fn bytes(&self) -> usize {
        self.leased.job.payload.len()
    }
}

#[derive(Default)]
pub(super) struct Queue {
    jobs: VecDeque<Waiting>,
    bytes: usize,
}

impl Queue {
    pub(super) fn len(&self) -> usize {
        self.jobs.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    pub(super) fn first(&self) -> Option<&Waiting> {
        self.jobs.front()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Waiting> {
        self.jobs.iter()
    }

    pub(super) fn push(&mut self, job: Waiting) {
        self.bytes += job.bytes();
        self.jobs.push_back(job);
    }

    /// Removes the first `count` jobs.
    pub(super) fn take(&mut self, count: usize) -> impl Iterator<Item = LeasedJob> {
        self.bytes -= self.iter().take(count).map(Waiting::bytes).sum::<usize>();
        self.jobs.drain(..count).map(|job| job.leased)
    }

    pub(super) fn retain(&mut self, keep: impl FnMut(&mut Waiting) -> bool) {
        self.jobs.retain_mut(keep);
        self.bytes = self.iter().map(Waiting::bytes).sum();
    }

    /// How many more jobs a batch could take.
    pub(super) fn batch_room(&self, limits: BatchLimits) -> usize {
        if self.bytes >= limits.bytes && !self.is_empty() {
            return 0;
        }
        limits.jobs.saturating_sub(self.len())
    }

    /// When a batch stops waiting to fill.
    pub(super) fn batch_due(&self, limits: BatchLimits) -> Option<Instant> {
        Some(after(self.first()?.arrived_at, limits.wait))
    }

    /// How many of the first jobs fit in a batch. A job that is too large goes alone.
    pub(super) fn batch_size(&self, limits: BatchLimits) -> usize {
        let mut bytes = 0;
        let fits = |job: &&Waiting| {
            bytes += job.bytes();
            bytes <= limits.bytes
        };
        let fitting = self.iter().take(limits.jobs).take_while(fits);
        fitting.count().max(1)
    }
}
