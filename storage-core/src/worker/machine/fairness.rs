//! Keeping one busy kind from starving another of the same priority.
//!
//! A plain claim takes the oldest jobs, which may all be of one kind. So each priority is served
//! in cycles. In a cycle each kind gets at most its quota, and the cycle ends only when no kind
//! with room and quota left has a due job. A kind's next job thus waits for at most two quotas of
//! any other kind: the rest of this cycle's, and the next one's.
//!
//! Kinds that share a route stay in their cycle while they have no room. Otherwise the oldest of
//! them would get a new quota each time that other kinds ended a cycle.
//!
//! A kind whose jobs of one priority are all given back before they start has lost its turn. It is
//! owed one job, which is claimed before any other of that priority once the kind has room.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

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

#[derive(Clone, Debug, Default)]
pub(super) struct Fairness {
    /// For each priority, the jobs of a kind that were claimed in its present cycle. A kind that has
    /// had none is left out.
    served: FxHashMap<KindIndex, [usize; Priority::ALL.len()]>,
    /// The kinds that are owed a job, in the order in which those jobs would have started.
    owed: Vec<(KindIndex, Priority)>,
}

impl Fairness {
    /// These kinds go before those that were owed a job already, whose turn had not yet come again.
    pub(super) fn owe(&mut self, turns: Vec<(KindIndex, Priority)>) {
        self.owed.retain(|turn| !turns.contains(turn));
        self.owed.splice(0..0, turns);
    }

    /// Forgets the turns of all but `kinds`, which are sorted.
    pub(super) fn owe_only(&mut self, kinds: &[KindIndex]) {
        self.owed
            .retain(|(kind, _)| kinds.binary_search(kind).is_ok());
    }

    fn clear_owed(&mut self, kind: KindIndex, priority: Priority) {
        self.owed.retain(|&turn| turn != (kind, priority));
    }

    /// The kinds that were `added` wait for the next cycle. Otherwise a stream of new names could
    /// keep this one from ending.
    pub(super) fn kinds_changed(&mut self, gone: &[KindIndex], added: &[KindIndex]) {
        for kind in gone {
            self.served.remove(kind);
        }
        self.owed.retain(|(kind, _)| !gone.contains(kind));
        for &kind in added {
            self.served.insert(kind, [usize::MAX; Priority::ALL.len()]);
        }
    }

    fn quota_left(&self, kinds: &Kinds, kind: KindIndex, priority: Priority) -> usize {
        let served = self.served.get(&kind).map_or(0, |all| all[level(priority)]);
        quota(kinds, kind).saturating_sub(served)
    }

    fn count(&mut self, kind: KindIndex, priority: Priority) {
        self.clear_owed(kind, priority);
        let served = &mut self.served.entry(kind).or_default()[level(priority)];
        *served = served.saturating_add(1);
    }

    fn begin_cycle(&mut self, priority: Priority, without_room: &[KindIndex]) {
        self.served.retain(|kind, served| {
            if without_room.binary_search(kind).is_err() {
                served[level(priority)] = 0;
            }
            served.iter().any(|&jobs| jobs > 0)
        });
    }
}

/// What the next claim of a plan is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Pass {
    /// Any priority, and so few jobs that no kind can pass its quota. Most rounds need no other.
    Plain,
    /// One job of a kind that is owed it. No more is claimed, or it could be given back again.
    Owed(KindIndex, Priority),
    /// What is left of each kind's quota at this priority.
    EndOfCycle(Priority),
    /// An equal share for each kind that may have more at this priority.
    NewCycle(Priority),
    Full,
    /// The store has no more due jobs that there is room for.
    Short,
}

/// One kind's part in a plan.
#[derive(Debug)]
struct Part {
    kind: KindIndex,
    room: usize,
    /// How many more of its jobs the present pass may take; `None` if it has no more at this priority.
    asked: Option<usize>,
    /// The jobs of its shares at the present priority.
    shared: usize,
}

/// The claims of one round. Each depends on what the last one brought.
#[derive(Debug)]
pub(super) struct ClaimPlan {
    /// A copy, which replaces the worker's if the round commits.
    pub(super) fairness: Fairness,
    /// Sorted by kind.
    parts: PerKind<Part>,
    /// The kinds that stay in their cycle, sorted.
    without_room: PerKind<KindIndex>,
    wanted: usize,
    pass: Pass,
    /// The most that the present pass takes in all.
    total: usize,
    bytes: usize,
    jobs: Vec<Arrival>,
}

impl ClaimPlan {
    /// A plan for at most the room of each kind, and for the largest of those in all. `rooms` is
    /// sorted by kind, and a kind that it lists with no room stays in its cycle.
    pub(super) fn new(
        kinds: &Kinds,
        fairness: Fairness,
        rooms: impl Iterator<Item = (KindIndex, usize)>,
    ) -> Self {
        let (mut parts, mut without_room) = (PerKind::new(), PerKind::new());
        for (kind, room) in rooms {
            if room == 0 {
                without_room.push(kind);
            } else {
                parts.push(Part {
                    kind,
                    room,
                    asked: Some(room),
                    shared: 0,
                });
            }
        }
        let wanted = parts.iter().map(|part| part.room).max().unwrap_or(0);
        let mut plan = Self {
            fairness,
            parts,
            without_room,
            wanted,
            pass: Pass::Plain,
            total: wanted,
            bytes: 0,
            jobs: Vec::new(),
        };
        match plan.parts.len() {
            0 => plan.come_short(),
            _ if plan.owed_with_room().next().is_some() => {
                plan.begin_priority(kinds, Priority::High)
            }
            1 => {}
            _ => plan.keep_within_quotas(kinds),
        }
        plan
    }

    fn keep_within_quotas(&mut self, kinds: &Kinds) {
        for part in &self.parts {
            for priority in Priority::ALL {
                let left = self.fairness.quota_left(kinds, part.kind, priority);
                if left < part.room {
                    self.total = self.total.min(left);
                }
            }
        }
        // A cycle is under way only after a full claim, so more jobs are likely due than the plain
        // pass may take. It is then left out, as it must be when a quota is used up.
        let is_in_cycle = |part: &Part| self.fairness.served.contains_key(&part.kind);
        if self.total < self.wanted && self.parts.iter().any(is_in_cycle) {
            self.end_cycle(kinds, Priority::High);
        }
    }

    fn place_of(&self, kind: KindIndex) -> Option<usize> {
        let place = self.parts.binary_search_by_key(&kind, |part| part.kind);
        place.ok()
    }

    fn part(&mut self, kind: KindIndex) -> Option<&mut Part> {
        let place = self.place_of(kind)?;
        Some(&mut self.parts[place])
    }

    /// The next claim, whose jobs go to [`record`](Self::record); `None` when the plan is done.
    pub(super) fn next_claim(&mut self, kinds: &Kinds) -> Option<Claim> {
        loop {
            let lowest = match self.pass {
                Pass::Plain => Priority::Low,
                Pass::Owed(_, priority) | Pass::EndOfCycle(priority) | Pass::NewCycle(priority) => {
                    priority
                }
                Pass::Full | Pass::Short => return None,
            };
            let mut claim = Claim::new(self.total, kinds.settings.lease).ok()?;
            claim.worker = Some(kinds.settings.identity.id);
            for part in &self.parts {
                if let Some(most @ 1..) = part.asked {
                    claim = claim.with_kind(kinds.kind(part.kind).clone(), most);
                }
            }
            if !claim.kinds().is_empty() {
                return Some(claim.with_lowest_priority(lowest));
            }
            self.record(kinds, Vec::new());
        }
    }

    /// Asks for no more jobs of `kind`.
    pub(super) fn leave_out(&mut self, kind: KindIndex) {
        if let Some(part) = self.part(kind) {
            part.room = 0;
        }
    }

    /// The kind of each job so far.
    pub(super) fn kinds_taken(&self) -> impl Iterator<Item = KindIndex> {
        self.jobs.iter().map(|arrival| arrival.kind)
    }

    /// Takes in the jobs of the last claim, and chooses the next pass.
    pub(super) fn record(&mut self, kinds: &Kinds, jobs: Vec<LeasedJob>) {
        let got = jobs.len();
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
            Pass::Owed(..) if got > 0 => self.pass = Pass::Full,
            Pass::Owed(kind, priority) => {
                self.fairness.clear_owed(kind, priority);
                self.begin_priority(kinds, priority);
            }
            Pass::EndOfCycle(priority) | Pass::NewCycle(priority) => {
                // A kind that got all it was allowed may have more.
                for part in &mut self.parts {
                    part.asked = part.asked.filter(|&left| left == 0 && part.room > 0);
                }
                self.fairness.begin_cycle(priority, &self.without_room);
                if self.parts.iter().any(|part| part.asked.is_some()) {
                    self.share(kinds, priority);
                } else if let Some(&lower) = Priority::ALL.get(level(priority) + 1) {
                    self.begin_priority(kinds, lower);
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
        self.wanted = self.wanted.saturating_sub(1);
        self.bytes += leased.job.payload.len();
        self.fairness.count(kind, leased.job.priority);
        let (pass, mut cycle) = (self.pass, 0);
        if let Some(part) = self.part(kind) {
            part.room = part.room.saturating_sub(1);
            part.asked = part.asked.map(|left| left.saturating_sub(1));
            if let Pass::NewCycle(_) = pass {
                cycle = 1 + part.shared / quota(kinds, kind);
                part.shared += 1;
            }
        }
        self.jobs
            .push(Arrival::new(kind, leased, kinds.settings.lease, cycle));
    }

    fn owed_with_room(&self) -> impl Iterator<Item = (KindIndex, Priority)> {
        self.fairness.owed.iter().copied().filter(|&(kind, _)| {
            let place = self.place_of(kind);
            place.is_some_and(|place| self.parts[place].room > 0)
        })
    }

    fn begin_priority(&mut self, kinds: &Kinds, priority: Priority) {
        let Some((kind, _)) = self.owed_with_room().find(|(_, own)| *own == priority) else {
            return self.end_cycle(kinds, priority);
        };
        for part in &mut self.parts {
            part.asked = (part.kind == kind).then_some(1);
        }
        (self.pass, self.total) = (Pass::Owed(kind, priority), 1);
    }

    fn end_cycle(&mut self, kinds: &Kinds, priority: Priority) {
        for part in &mut self.parts {
            let left = self.fairness.quota_left(kinds, part.kind, priority);
            (part.asked, part.shared) = (Some(part.room.min(left)), 0);
        }
        (self.pass, self.total) = (Pass::EndOfCycle(priority), self.wanted);
    }

    fn share(&mut self, kinds: &Kinds, priority: Priority) {
        let sharing = self.parts.iter().filter(|part| part.asked.is_some());
        let share = self.wanted / sharing.count();
        for part in &mut self.parts {
            let most = share.max(quota(kinds, part.kind)).min(part.room);
            part.asked = part.asked.and(Some(most));
        }
        (self.pass, self.total) = (Pass::NewCycle(priority), self.wanted);
    }

    /// No kind with room is left waiting, so there is nothing to make up to those later.
    fn come_short(&mut self) {
        let had_no_room = |kind: &_, _: &mut _| self.without_room.binary_search(kind).is_ok();
        self.fairness.served.retain(had_no_room);
        self.pass = Pass::Short;
    }

    /// Counts anew from `before`, when only the first `jobs` were kept, in the order in which they
    /// start.
    pub(super) fn count_only(&mut self, before: &Fairness, jobs: &[Arrival]) {
        self.fairness.clone_from(before);
        let mut last = None;
        for arrival in jobs {
            let (priority, cycle) = (arrival.job().priority, arrival.cycle);
            if cycle > 0 && last.replace((priority, cycle)) != Some((priority, cycle)) {
                self.fairness.begin_cycle(priority, &self.without_room);
            }
            self.fairness.count(arrival.kind, priority);
        }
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
