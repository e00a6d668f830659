//! One kind's jobs that are claimed and not yet in a slot.

use std::collections::VecDeque;
use std::time::Instant;

use crate::Key;
use crate::time::after;
use crate::worker::context::Context;
use crate::worker::settings::BatchLimits;

/// How a job joins a call of a batch handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Batching {
    /// It waits for the batch to fill.
    Patient,
    /// It does not wait, because it holds back the next job of its ordering key, or a limit applies.
    Prompt,
    /// It is a call of its own.
    Alone,
}

#[derive(Debug)]
pub(crate) struct WaitingJob {
    pub(crate) attempt: Context,
    /// Jobs start in the order of their claims, whatever their kinds.
    pub(crate) arrival: u64,
    pub(crate) arrived_at: Instant,
    pub(crate) batching: Batching,
}

impl WaitingJob {
    fn bytes(&self) -> usize {
        self.attempt.job().payload.len()
    }

    fn key(&self) -> Option<&Key> {
        self.attempt.job().ordering_key.as_ref()
    }
}

#[derive(Debug, Default)]
pub(crate) struct Queue {
    jobs: VecDeque<WaitingJob>,
    bytes: usize,
    /// The jobs that are not [`Batching::Patient`].
    impatient: usize,
}

impl Queue {
    pub(crate) fn len(&self) -> usize {
        self.jobs.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    pub(crate) fn first(&self) -> Option<&WaitingJob> {
        self.jobs.front()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &WaitingJob> {
        self.jobs.iter()
    }

    pub(crate) fn push(&mut self, job: WaitingJob) {
        self.bytes += job.bytes();
        self.impatient += usize::from(job.batching != Batching::Patient);
        self.jobs.push_back(job);
    }

    pub(crate) fn pop(&mut self) -> Option<Context> {
        let job = self.jobs.pop_front()?;
        self.bytes -= job.bytes();
        self.impatient -= usize::from(job.batching != Batching::Patient);
        Some(job.attempt)
    }

    pub(crate) fn retain(&mut self, keep: impl FnMut(&WaitingJob) -> bool) {
        self.jobs.retain(keep);
        self.recount();
    }

    fn recount(&mut self) {
        self.bytes = self.iter().map(WaitingJob::bytes).sum();
        let is_impatient = |job: &&WaitingJob| job.batching != Batching::Patient;
        self.impatient = self.iter().filter(is_impatient).count();
    }

    /// The ordering keys of the jobs, if the batch is waiting to fill.
    pub(crate) fn patient_keys(&self) -> impl Iterator<Item = &Key> {
        let patient = if self.impatient == 0 { self.len() } else { 0 };
        self.iter().take(patient).filter_map(WaitingJob::key)
    }

    /// Ends the wait of the jobs that have one of `keys`.
    pub(crate) fn hurry(&mut self, keys: &[Key]) {
        self.hurry_if(|job| job.key().is_some_and(|key| keys.contains(key)));
    }

    pub(crate) fn hurry_all(&mut self) {
        self.hurry_if(|_| true);
    }

    fn hurry_if(&mut self, is_meant: impl Fn(&WaitingJob) -> bool) {
        for job in &mut self.jobs {
            if job.batching == Batching::Patient && is_meant(job) {
                job.batching = Batching::Prompt;
            }
        }
        self.recount();
    }

    /// How many more jobs a batch could take.
    pub(crate) fn batch_room(&self, limits: BatchLimits) -> usize {
        if self.bytes >= limits.bytes && !self.is_empty() {
            return 0;
        }
        limits.jobs.saturating_sub(self.len())
    }

    /// When a batch stops waiting to fill.
    pub(crate) fn batch_due(&self, limits: BatchLimits) -> Option<Instant> {
        let arrived_at = self.first()?.arrived_at;
        if self.impatient > 0 || self.batch_room(limits) == 0 {
            return Some(arrived_at);
        }
        Some(after(arrived_at, limits.wait))
    }

    /// How many of the first jobs go in a batch. A job that is too large goes alone.
    pub(crate) fn batch_size(&self, limits: BatchLimits) -> usize {
        let mut bytes = 0;
        let fits = |job: &&WaitingJob| {
            bytes += job.bytes();
            bytes <= limits.bytes && job.batching != Batching::Alone
        };
        let fitting = self.iter().take(limits.jobs).take_while(fits);
        fitting.count().max(1)
    }
}
