//! Drawing a plan from a seed.

mod marks;

use std::time::Duration;

use fastrand::Rng;
use storage_core::worker::{BatchLimits, Until};
use storage_core::{Priority, Rate};

use super::{
    Act, Action, DELIVERY, FOR_EVER, Housekeeping, JobPlan, Limits, Locking, Plan, PolicyPlan,
    Reach, RoutePlan, Run, StoreFault, Style, TICK, Wakes, WorkerPlan, ms,
};

const KINDS: [&str; 4] = ["a", "ab", "b", "bc"];
const PREFIXES: [&str; 3] = ["*", "a*", "b*"];
const GROUPS: [&str; 4] = ["p", "q", "r", "s"];
const KEYS: [&str; 3] = ["x", "y", "z"];

/// Every action is taken within this many milliseconds.
const SPAN: u64 = 1500;

struct Draw {
    random: Rng,
    kinds: &'static [&'static str],
    /// The share of jobs with an ordering key.
    keyed: f64,
    /// The share of jobs with a group.
    grouped: f64,
    /// Whether the run may have policies, and pauses that end by themselves.
    has_rules: bool,
    /// What this run's handlers may do besides succeeding. A run with few sorts of trouble gets
    /// deep into each.
    troubles: Vec<Run>,
    trouble_rate: f64,
}

impl Plan {
    pub(crate) fn random(seed: u64) -> Self {
        let (mut plan, mut random) = (Self::random_base(seed), Rng::with_seed(!seed));
        for worker in &mut plan.workers {
            worker.has_auto_batch = random.f64() < 0.3;
            worker.idle_kinds = random.choice([0, 0, 0, 16]).unwrap();
            // With a longer interval, the wait for a new kind would read as a missed wake-up.
            if worker.poll == ms(50) {
                for route in &mut worker.routes {
                    route.is_by_name = random.f64() < 0.6;
                }
            }
        }
        // Only for every fifth seed, so that the seeds of rare faults keep their plans.
        if seed.is_multiple_of(5) {
            plan.workers.iter_mut().for_each(route_by_prefix);
        }
        plan
    }

    /// The plans that the seeds of rare faults stand for. A new choice goes into `random`.
    pub(crate) fn random_base(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let mut draw = Draw {
            kinds: &KINDS[..random.usize(1..=KINDS.len())],
            keyed: random.choice([0.0, 0.3, 0.9]).unwrap(),
            grouped: random.choice([0.0, 0.7, 0.7, 1.0]).unwrap(),
            has_rules: random.bool(),
            trouble_rate: random.choice([0.0, 0.1, 0.4]).unwrap(),
            troubles: Vec::new(),
            random,
        };
        draw.troubles = draw.some(1..=4, Draw::trouble);
        let mut plan = Self {
            seed,
            workers: draw.some(1..=4, Draw::worker),
            actions: draw.some(1..=6, Draw::puts),
            latency: Duration::from_micros(draw.pick([50, 500, 2000])),
            locking: draw.pick([Locking::Database, Locking::Rows]),
            wakes: draw.pick([Wakes::Always, Wakes::WhenItMust]),
            has_history: draw.chance(0.5),
            ..Self::default()
        };
        if draw.has_rules {
            draw.rules(&mut plan);
        }
        if draw.chance(0.15) {
            plan.actions.extend(draw.flood());
        }
        draw.housekeeping(&mut plan);
        draw.cover_every_kind(&mut plan);
        for _ in 0..draw.pick([0, 1, 1, 2, 4, 8]) {
            draw.fault(&mut plan);
        }
        // Last, and for every third seed, so that the others keep their plans when this changes.
        if seed % 3 == 2 {
            draw.marks(&mut plan);
        }
        plan
    }
}

/// Lets `a` share its route with `ab`, and `b` with `bc`.
fn route_by_prefix(worker: &mut WorkerPlan) {
    for (short, long, prefix) in [("a", "ab", "a*"), ("b", "bc", "b*")] {
        if let Some(route) = worker.routes.iter_mut().find(|route| route.kind == short) {
            (route.kind, route.is_by_name) = (prefix, true);
            worker.routes.retain(|route| route.kind != long);
            worker.poll = ms(50);
        }
    }
}

impl Draw {
    fn pick<T, const N: usize>(&mut self, options: [T; N]) -> T {
        self.random.choice(options).unwrap()
    }

    fn chance(&mut self, rate: f64) -> bool {
        self.random.f64() < rate
    }

    fn some<T>(
        &mut self,
        count: std::ops::RangeInclusive<usize>,
        mut one: impl FnMut(&mut Self) -> T,
    ) -> Vec<T> {
        let count = self.random.usize(count);
        (0..count).map(|_| one(self)).collect()
    }

    /// Up to one of these many milliseconds.
    fn up_to<const N: usize>(&mut self, millis: [u64; N]) -> Duration {
        let most = self.pick(millis);
        Duration::from_micros(self.random.u64(1..=most * 1000))
    }

    fn kind(&mut self) -> &'static str {
        self.random.choice(self.kinds).unwrap()
    }

    fn group(&mut self) -> Option<&'static str> {
        self.chance(self.grouped).then(|| self.pick(GROUPS))
    }

    fn worker(&mut self) -> WorkerPlan {
        let mut routes = Vec::new();
        for kind in self.kinds {
            if routes.is_empty() || self.chance(0.8) {
                routes.push(self.route(kind));
            }
        }
        WorkerPlan {
            routes,
            housekeeping: Vec::new(),
            concurrency: self.pick([1, 1, 2, 3, 8]),
            batch: self.pick([1, 1, 2, 7, 50]),
            has_auto_batch: false,
            idle_kinds: 0,
            lease: ms(self.pick([60, 200, 1000, 3000])),
            poll: self.pick([ms(50), ms(1000), FOR_EVER, FOR_EVER]),
            grace: ms(self.pick([0, 50, 1000])),
            max_lapses: self.pick([3, 5]),
            until: match self.random.u8(..20) {
                0 => Until::Idle,
                1 => Until::Empty,
                _ => Until::Drained,
            },
            is_listed: self.chance(0.5),
            starts_at: self.up_to([1, 300]),
            restarts_after: Some(ms(50) + self.up_to([10, 500])),
        }
    }

    fn route(&mut self, kind: &'static str) -> RoutePlan {
        let style = self.pick([Style::Blocking, Style::Async, Style::Transactional]);
        let limits = BatchLimits::new(
            self.pick([1, 3, 8, 30]),
            self.pick([40, 1 << 20]),
            ms(self.pick([0, 25, 500])),
        );
        RoutePlan {
            kind,
            style,
            batch: (style != Style::Transactional && self.chance(0.4)).then_some(limits),
            timeout: ms(self.pick([50, 300, 2000])),
            max_attempts: self.pick([1, 2, 3, 5]),
            concurrency: self.pick([1, 2, usize::MAX, usize::MAX]),
            holds_key: false,
            is_by_name: false,
        }
    }

    fn trouble(&mut self) -> Run {
        let mut run = Run::default();
        match self.random.u8(..13) {
            0 => run.then = Act::Fail(10),
            1 | 2 => run.then = Act::Fail(2000),
            3 => run.then = Act::FailCall,
            4 => run.then = Act::Panic,
            5 => run.then = Act::FailForGood,
            6 => run.then = Act::Defer(self.up_to([1, 200])),
            7 => run.then = Act::Crash,
            8 => run.then = Act::LoseTransaction,
            9 => run.takes = self.up_to([100, 1000]),
            10 => (run.takes, run.obeys) = (self.up_to([500, 4000]), self.chance(0.5)),
            _ => run.puts = self.some(1..=2, |draw| JobPlan::new(draw.kind())),
        }
        if self.has_rules && self.chance(0.4) {
            run.pauses = Some((
                self.pick([Reach::Name, Reach::Group]),
                self.up_to([20, 600]),
            ));
        }
        run
    }

    fn job(&mut self) -> JobPlan {
        let mut job = JobPlan::new(self.kind());
        job.bytes = self.random.usize(..30);
        if self.chance(self.keyed) {
            job.key = Some(self.pick(KEYS));
        }
        job.group = self.group();
        if self.chance(0.2) {
            job.priority = self.pick([Priority::High, Priority::Low]);
        }
        if self.chance(0.1) {
            job.delay = self.up_to([500]);
        }
        job.runs.clear();
        while self.chance(self.trouble_rate) {
            let trouble = self.random.choice(&self.troubles).unwrap();
            job.runs.push(trouble.clone());
        }
        // A job that is always deferred would never end.
        let can_repeat = |run: &Run| !matches!(run.then, Act::Defer(_));
        if !job.runs.last().is_some_and(can_repeat) || self.chance(0.5) {
            job.runs.push(Run::default());
        }
        for run in &mut job.runs {
            run.takes += self.up_to([1, 1, 20]);
        }
        job
    }

    fn puts(&mut self) -> (Duration, Action) {
        let most = self.pick([2, 6, 20]);
        let jobs = self.some(1..=most, Self::job);
        (self.up_to([1, 300, SPAN]), Action::Put(jobs))
    }

    /// Many jobs of one kind, perhaps with urgent follow-ups, and then one of each kind.
    fn flood(&mut self) -> [(Duration, Action); 2] {
        let mut follow_up = JobPlan::new(self.kind());
        follow_up.priority = Priority::High;
        let follow_ups = follow_up.times(self.random.usize(..=2));
        let busy = JobPlan::new(self.kind()).puts(follow_ups);
        let others = self.kinds.iter().map(|kind| JobPlan::new(kind));
        let at = self.up_to([SPAN]);
        [
            (at, Action::Put(busy.times(self.random.usize(30..80)))),
            (at + self.up_to([1, 20]), Action::Put(others.collect())),
        ]
    }

    fn limits(&mut self) -> Limits {
        let (starts, period) = self.pick([(1, 150), (1, 20), (7, 100), (3, 10), (5, 2)]);
        let rate = Rate::new(starts, ms(period)).unwrap();
        Limits {
            cap: self.chance(0.4).then(|| self.pick([1, 1, 2, 3, 6, 200])),
            rate: self.chance(0.25).then_some(rate),
        }
    }

    fn policy(&mut self) -> PolicyPlan {
        let (kind, prefix) = (self.kind(), self.pick(PREFIXES));
        let has_override = self.chance(0.3);
        PolicyPlan {
            names: self.pick([kind, prefix]),
            in_all: self.limits(),
            each_group: self.limits(),
            overrides: Vec::from_iter(has_override.then(|| (self.pick(GROUPS), self.limits()))),
            burst: None,
            fair: self.chance(0.4),
        }
    }

    fn rules(&mut self, plan: &mut Plan) {
        // One for all, since names that share a rate have no one bound if their bursts differ.
        let burst = self.pick([None, None, Some(2), Some(5)]);
        let policy = |draw: &mut Self| draw.policy().with(|policy| policy.burst = burst);
        for policy in self.some(0..=3, policy) {
            plan.policies.retain(|own| own.names != policy.names);
            plan.policies.push(policy);
        }
        for _ in 0..self.pick([0, 0, 1, 2]) {
            let (at, lasts) = (self.up_to([300, SPAN]), self.up_to([30, 1000]));
            let action = match self.random.u8(..5) {
                0 => Action::Store(StoreFault::RecordsLocked, lasts),
                1 | 2 => Action::PauseFor(self.kind(), self.group(), lasts),
                _ => Action::SetPolicy(policy(self)),
            };
            plan.actions.push((at, action));
        }
        if self.chance(0.08) {
            plan.actions.push(self.large_group());
        }
    }

    /// So many jobs of one group that a claim does not read them all, and others among them.
    fn large_group(&mut self) -> (Duration, Action) {
        let mut large = JobPlan::new(self.kind());
        large.group = self.group();
        let mut jobs = large.clone().times(self.random.usize(70..100));
        for mut other in self.some(3..=12, Self::job) {
            other.kind = large.kind;
            jobs.insert(self.random.usize(..=jobs.len()), other);
        }
        (self.up_to([1, 300]), Action::Put(jobs))
    }

    fn housekeeping(&mut self, plan: &mut Plan) {
        let mut duties = Vec::new();
        if self.chance(0.15) {
            duties.push((Housekeeping::Dispatch, Some(DELIVERY)));
            plan.actions.extend(self.some(1..=3, |draw| {
                let (targets, delay) = (draw.random.usize(..5), draw.up_to([1, 200]));
                (draw.up_to([SPAN]), Action::Publish { targets, delay })
            }));
        }
        if self.chance(0.15) {
            duties.push((Housekeeping::Schedule(ms(700)), Some(TICK)));
        }
        if self.chance(0.15) {
            duties.push((Housekeeping::Retain(ms(5000)), None));
        }
        for (duty, kind) in duties {
            let always = self.random.usize(..plan.workers.len());
            for (number, worker) in plan.workers.iter_mut().enumerate() {
                if number == always || self.chance(0.5) {
                    worker.housekeeping.push(duty);
                    worker.routes.extend(kind.map(|kind| self.route(kind)));
                }
            }
        }
    }

    fn cover_every_kind(&mut self, plan: &mut Plan) {
        for kind in self.kinds {
            if plan.workers.iter().all(|own| own.route(kind).is_none()) {
                let route = self.route(kind);
                plan.workers[0].routes.push(route);
            }
        }
    }

    fn fault(&mut self, plan: &mut Plan) {
        // Soon after another action, when there is likely work in hand.
        let (after, _) = self.random.choice(&plan.actions).unwrap();
        let at = *after + self.up_to([5, 50, 500]);
        let lasts = self.up_to([30, 500, 4000]);
        let worker = self.random.usize(..plan.workers.len());
        let rate = self.pick([0.1, 0.5, 1.0]);
        let action = match self.random.u8(..20) {
            0 => Action::Store(StoreFault::Slow(self.up_to([20, 300])), lasts),
            1..=3 => Action::Store(StoreFault::Writes(rate, None), lasts),
            4 => Action::Store(StoreFault::Reads(rate), lasts),
            5 | 6 => Action::Store(StoreFault::Full(self.pick([0, 100])), lasts * 2),
            7 => Action::Store(StoreFault::SkipsRows, lasts),
            8 if plan.workers.iter().all(|worker| worker.poll < FOR_EVER) => {
                Action::Store(StoreFault::Silent, lasts)
            }
            8 | 9 => Action::HoldLock(lasts),
            10 => Action::Freeze(worker, lasts),
            11 => Action::StallRuntime(worker, lasts),
            12 => Action::Crash(worker),
            13 | 14 => Action::Drain(worker, ms(self.pick([0, 5, 100, 2000]))),
            15 => Action::StepClock(lasts.as_millis() as i64 * self.pick([-1, 1])),
            16 => Action::Cancel(self.random.usize(..10)),
            // Just past a lease, whose worker still believes it valid.
            17 | 18 => {
                Action::StepClock(plan.workers[worker].lease.min(ms(60_000)).as_millis() as i64 + 1)
            }
            _ => {
                let kind = self.kind();
                plan.actions.push((at + lasts, Action::Resume(kind)));
                Action::Pause(kind)
            }
        };
        plan.actions.push((at, action));
    }
}
