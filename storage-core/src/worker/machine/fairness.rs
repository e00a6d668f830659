//! Keeping one busy kind from starving another of the same priority.
//!
//! A plain claim takes the oldest jobs, which may all be of one kind. So each priority is served
//! in cycles. In a cycle each kind gets at most its quota, and the cycle ends only when no kind
//! with quota left has a due job. A job thus waits for at most two quotas of any other kind: the
//! rest of this cycle's, and the next one's.

use smallvec::{SmallVec, smallvec};

use super::arrival::Arrival;
use crate::worker::kinds::{KindIndex, Kinds};
use crate::{Claim, LeasedJob, Priority};

/// A batch handler's quota is one full call, if that is more.
const QUOTA: usize = 10;

/// Half of a claim's byte budget, and the size of the largest payload. A claim that stopped at its
/// budget has more than this, and so is never mistaken for one that found no more jobs.
const ENOUGH_BYTES: usize = 16 << 20;

pub(super) type PerKind<T> = SmallVec<[T; 4]>;

fn quota(kinds: &Kinds, kind: KindIndex) -> usize {
    let batch = kinds.route(kind).batch;
    batch.map_or(QUOTA, |limits| limits.jobs.max(QUOTA))
}

fn level(priority: Priority) -> usize {
    priority as usize - Priority::High as usize
}

/// For each kind and priority, the jobs claimed in that priority's present cycle.
#[derive(Clone, Debug)]
pub(super) struct Fairness(PerKind<[usize; Priority::ALL.len()]>);

impl Fairness {
    pub(super) fn new(kinds: usize) -> Self {
        Self(smallvec![Default::default(); kinds])
    }

    /// There are now `kinds` positions, and those that were `added` wait for the next cycle.
    /// Otherwise a stream of new names could keep this one from ending.
    pub(super) fn kinds_changed(&mut self, kinds: usize, added: &[KindIndex]) {
        self.0.resize(kinds, Default::default());
        for &kind in added {
            self.0[kind].fill(usize::MAX);
        }
    }

    fn quota_left(&self, kinds: &Kinds, kind: KindIndex, priority: Priority) -> usize {
        quota(kinds, kind).saturating_sub(self.0[kind][level(priority)])
    }

    /// Counts the first jobs of a plan, in the order in which they start, when the rest were
    /// given back.
    pub(super) fn count_only(&mut self, jobs: &[Arrival]) {
        let mut last = None;
        for arrival in jobs {
            let (priority, cycle) = (arrival.job().priority, arrival.cycle);
            if cycle > 0 && last.replace((priority, cycle)) != Some((priority, cycle)) {
                self.begin_cycle(priority);
            }
            self.count(arrival.kind, priority);
        }
    }

    fn count(&mut self, kind: KindIndex, priority: Priority) {
        let served = &mut self.0[kind][level(priority)];
        *served = served.saturating_add(1);
    }

    fn begin_cycle(&mut self, priority: Priority) {
        for served in &mut self.0 {
            served[level(priority)] = 0;
        }
    }
}

/// What the next claim of a plan is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Pass {
    /// Any priority, and so few jobs that no kind can pass its quota. Most rounds need no other.
    Plain,
    /// What is left of each kind's quota at this priority.
    EndOfCycle(Priority),
    /// An equal share for each kind that may have more at this priority.
    NewCycle(Priority),
    Full,
    /// The store has no more due jobs that there is room for.
    Short,
}

/// The claims of one round. Each depends on what the last one brought.
#[derive(Debug)]
pub(super) struct ClaimPlan {
    /// A copy, which replaces the worker's if the round commits.
    pub(super) fairness: Fairness,
    rooms: PerKind<usize>,
    wanted: usize,
    pass: Pass,
    /// The kinds of the present pass, and the most that it takes of each.
    asked: PerKind<(KindIndex, usize)>,
    /// The most that the present pass takes in all.
    total: usize,
    /// For each kind, the jobs of its shares at the present priority.
    shared: PerKind<usize>,
    bytes: usize,
    jobs: Vec<Arrival>,
}

impl ClaimPlan {
    /// A plan for at most `rooms` jobs of each kind, and for the largest of those in all.
    pub(super) fn new(kinds: &Kinds, fairness: Fairness, rooms: PerKind<usize>) -> Self {
        let wanted = rooms.iter().copied().max().unwrap_or(0);
        let mut plan = Self {
            fairness,
            wanted,
            pass: Pass::Plain,
            asked: PerKind::new(),
            total: wanted,
            shared: smallvec![0; rooms.len()],
            rooms,
            bytes: 0,
            jobs: Vec::new(),
        };
        plan.asked = plan.with_room().collect();
        if plan.asked.len() > 1 {
            for &(kind, room) in &plan.asked {
                for priority in Priority::ALL {
                    let left = plan.fairness.quota_left(kinds, kind, priority);
                    if left < room {
                        plan.total = plan.total.min(left);
                    }
                }
            }
        }
        plan
    }

    fn with_room(&self) -> impl Iterator<Item = (KindIndex, usize)> {
        let rooms = self.rooms.iter().copied().enumerate();
        rooms.filter(|&(_, room)| room > 0)
    }

    /// The next claim, whose jobs go to [`record`](Self::record); `None` when the plan is done.
    pub(super) fn next_claim(&mut self, kinds: &Kinds) -> Option<Claim> {
        loop {
            let lowest = match self.pass {
                Pass::Plain => Priority::Low,
                Pass::EndOfCycle(priority) | Pass::NewCycle(priority) => priority,
                Pass::Full | Pass::Short => return None,
            };
            if self.total == 0 || self.asked.iter().all(|&(_, most)| most == 0) {
                self.record(kinds, Vec::new());
                continue;
            }
            let mut claim = Claim::new(self.total, kinds.settings.lease).ok()?;
            claim.worker = Some(kinds.settings.identity.id);
            for &(kind, most) in &self.asked {
                claim = claim.with_kind(kinds.kind(kind).clone(), most);
            }
            return Some(claim.with_lowest_priority(lowest));
        }
    }

    /// Asks for no more jobs of `kind`.
    pub(super) fn leave_out(&mut self, kind: KindIndex) {
        self.rooms[kind] = 0;
    }

    /// The kind of each job so far.
    pub(super) fn kinds_taken(&self) -> impl Iterator<Item = KindIndex> {
        self.jobs.iter().map(|arrival| arrival.kind)
    }

    /// Takes in the jobs of the last claim, and chooses the next pass.
    pub(super) fn record(&mut self, kinds: &Kinds, jobs: Vec<LeasedJob>) {
        let (got, rooms_before) = (jobs.len(), self.rooms.clone());
        self.jobs.reserve(got);
        for leased in jobs {
            if let Some(kind) = kinds.index_of(&leased.job.kind) {
                self.take(kinds, kind, leased);
            }
        }
        if self.wanted == 0 || self.bytes > ENOUGH_BYTES {
            self.pass = Pass::Full;
            return;
        }
        match self.pass {
            Pass::Plain if got < self.total => self.come_short(),
            Pass::Plain => self.end_cycle(kinds, Priority::High),
            Pass::EndOfCycle(priority) | Pass::NewCycle(priority) => {
                // A kind that got all it was allowed may have more.
                let rooms = &self.rooms;
                self.asked.retain(|&mut (kind, most)| {
                    rooms[kind] > 0 && rooms_before[kind] - rooms[kind] >= most
                });
                self.fairness.begin_cycle(priority);
                if !self.asked.is_empty() {
                    self.share(kinds, priority);
                } else if let Some(&lower) = Priority::ALL.get(level(priority) + 1) {
                    self.end_cycle(kinds, lower);
                } else {
                    self.come_short();
                }
            }
            Pass::Full | Pass::Short => {}
        }
    }

    fn take(&mut self, kinds: &Kinds, kind: KindIndex, leased: LeasedJob) {
        // After a freeze or a step of the clock, a pass takes over the leases of the one before.
        if leased.job.lapses > 0
            && let Some(earlier) = self
                .jobs
                .iter_mut()
                .find(|own| own.job().id == leased.job.id)
        {
            *earlier = Arrival::new(kind, leased, kinds.settings.lease, earlier.cycle);
            return;
        }
        self.rooms[kind] = self.rooms[kind].saturating_sub(1);
        self.wanted = self.wanted.saturating_sub(1);
        self.bytes += leased.job.payload.len();
        self.fairness.count(kind, leased.job.priority);
        let mut cycle = 0;
        if let Pass::NewCycle(_) = self.pass {
            cycle = 1 + self.shared[kind] / quota(kinds, kind);
            self.shared[kind] += 1;
        }
        self.jobs
            .push(Arrival::new(kind, leased, kinds.settings.lease, cycle));
    }

    fn end_cycle(&mut self, kinds: &Kinds, priority: Priority) {
        let left = |kind| self.fairness.quota_left(kinds, kind, priority);
        let most = |(kind, room): (KindIndex, usize)| (kind, room.min(left(kind)));
        self.asked = self.with_room().map(most).collect();
        (self.pass, self.total) = (Pass::EndOfCycle(priority), self.wanted);
        self.shared.fill(0);
    }

    fn share(&mut self, kinds: &Kinds, priority: Priority) {
        let share = self.wanted / self.asked.len();
        for (kind, most) in &mut self.asked {
            *most = share.max(quota(kinds, *kind)).min(self.rooms[*kind]);
        }
        (self.pass, self.total) = (Pass::NewCycle(priority), self.wanted);
    }

    /// No kind is left waiting, so there is nothing to make up for later.
    fn come_short(&mut self) {
        self.fairness.0.fill(Default::default());
        self.pass = Pass::Short;
    }

    /// Whether the store may have more due jobs that there was no room for.
    pub(super) fn is_full(&self) -> bool {
        self.pass == Pass::Full
    }

    /// The claimed jobs, in the order in which they should start.
    pub(super) fn take_jobs(&mut self) -> Vec<Arrival> {
        let mut jobs = std::mem::take(&mut self.jobs);
        jobs.sort_by_key(|arrival| (arrival.job().priority, arrival.cycle));
        jobs
    }

    pub(super) fn jobs(&self) -> &[Arrival] {
        &self.jobs
    }
}
