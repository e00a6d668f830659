//! How many jobs a claim may still take, and how many of them would start at once.

use crate::{Claim, Kind, LeasedJob, Priority, Result, Store};

/// How many of the jobs that a worker asks for would start at once. The rest would be reserved.
#[derive(Clone, Debug)]
pub(crate) struct Capacity {
    /// The worker's slots that no job waits for.
    pub(crate) slots: usize,
    /// For each kind of the claim.
    pub(crate) kinds: Vec<Prompt>,
    /// How many leases under a limit on concurrency this transaction has ended.
    pub(crate) leases_ended: usize,
}

/// How many jobs of one kind would start at once, given the slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Prompt {
    Jobs(usize),
    /// All of them, in one slot.
    Batch,
}

impl Capacity {
    pub(super) fn unlimited(claim: &Claim) -> Self {
        Self {
            slots: usize::MAX,
            kinds: vec![Prompt::Jobs(usize::MAX); claim.kinds().len()],
            leases_ended: 0,
        }
    }
}

/// What is left of a claim.
pub(super) struct Budget<'a> {
    pub(super) claim: &'a Claim,
    capacity: &'a Capacity,
    /// For each kind of the claim: the most that it may take, and how many it has.
    pub(super) maxima: Vec<usize>,
    taken: Vec<usize>,
    pub(super) total: usize,
    pub(super) bytes: usize,
    slots: usize,
    /// For each kind with a batch handler that has jobs: whether a slot was left for its call.
    has_slot: Vec<bool>,
}

impl<'a> Budget<'a> {
    pub(super) fn new(claim: &'a Claim, capacity: &'a Capacity) -> Self {
        Self {
            maxima: claim.kinds().iter().map(|&(_, max)| max).collect(),
            taken: vec![0; claim.kinds().len()],
            total: claim.total(),
            bytes: 0,
            slots: capacity.slots,
            has_slot: vec![false; claim.kinds().len()],
            claim,
            capacity,
        }
    }

    pub(super) fn index(&self, kind: &Kind) -> usize {
        let kinds = self.claim.kinds();
        let index = kinds.partition_point(|(own, _)| own < kind);
        index.min(kinds.len() - 1)
    }

    pub(super) fn wanted(&self, kind: &Kind) -> usize {
        let index = self.index(kind);
        self.maxima[index]
            .saturating_sub(self.taken[index])
            .min(self.total)
    }

    /// How many more jobs of `kind` would start at once.
    pub(super) fn prompt(&self, kind: &Kind) -> usize {
        let index = self.index(kind);
        match self.capacity.kinds[index] {
            Prompt::Jobs(jobs) => jobs.saturating_sub(self.taken[index]).min(self.slots),
            Prompt::Batch if self.has_slot[index] || self.slots > 0 => usize::MAX,
            Prompt::Batch => 0,
        }
    }

    pub(super) fn fits(&self, bytes: usize) -> bool {
        self.total == self.claim.total() || self.bytes + bytes <= self.claim.byte_budget()
    }

    pub(super) fn take(&mut self, kind: &Kind, bytes: usize) {
        let index = self.index(kind);
        if self.capacity.kinds[index] != Prompt::Batch || !self.has_slot[index] {
            self.has_slot[index] = self.slots > 0;
            self.slots = self.slots.saturating_sub(1);
        }
        self.taken[index] += 1;
        self.total = self.total.saturating_sub(1);
        self.bytes += bytes;
    }

    pub(super) fn give_back(&mut self, kind: &Kind, bytes: usize) {
        let index = self.index(kind);
        self.taken[index] -= 1;
        let ends_call = self.taken[index] == 0 && self.has_slot[index];
        if self.capacity.kinds[index] != Prompt::Batch || ends_call {
            self.has_slot[index] = false;
            self.slots = self.slots.saturating_add(1).min(self.capacity.slots);
        }
        self.total += 1;
        self.bytes -= bytes;
    }

    /// Leaves the rest to [`Store::claim`], for `kinds` and down to the priority `lowest`.
    pub(super) fn claim_plainly<T: Store + ?Sized>(
        &mut self,
        tx: &mut T,
        kinds: &[Kind],
        lowest: Priority,
    ) -> Result<Vec<LeasedJob>> {
        if !self.fits(1) || kinds.iter().all(|kind| self.wanted(kind) == 0) {
            return Ok(Vec::new());
        }
        let mut claim = Claim::new(self.total, self.claim.ttl())?
            .with_byte_budget(self.claim.byte_budget().saturating_sub(self.bytes))
            .with_lowest_priority(lowest);
        claim.worker = self.claim.worker;
        for kind in kinds {
            claim = claim.with_kind(kind.clone(), self.wanted(kind));
        }
        let jobs = tx.claim(&claim)?;
        for leased in &jobs {
            self.take(&leased.job.kind, leased.job.payload.len());
        }
        Ok(jobs)
    }
}
