//! Adding workflows, expiries, coalescing keys and held keys to a random plan.

use std::time::Duration;

use storage_core::OnWaiting;

use super::{Draw, KEYS, SPAN};
use crate::plan::{
    Act, Action, FOR_EVER, JobPlan, Plan, Run, Steering, StepNo, StepPlan, StoreFault, UNHANDLED,
    WorkflowPlan, ms,
};

const COALESCING_KEYS: [&str; 2] = ["c", "d"];

impl Draw {
    pub(super) fn marks(&mut self, plan: &mut Plan) {
        // Most of the rules are about what follows a failure.
        self.trouble_rate = self.pick([0.1, 0.3, 0.5]);
        let then = self.pick([Act::FailForGood, Act::Fail(10)]);
        self.troubles.push(Run {
            then,
            ..Run::default()
        });
        plan.operator = Some(self.up_to([20, 500]));

        let (has_expiries, coalesces) = (self.chance(0.35), self.chance(0.35));
        if self.chance(0.5) || !(has_expiries || coalesces) {
            for _ in 0..self.pick([1, 1, 2, 3]) {
                self.workflow(plan, has_expiries);
            }
        }
        if has_expiries {
            plan.actions.extend(self.some(1..=3, Self::expiring_puts));
        }
        if coalesces {
            self.coalescing_puts(plan, has_expiries);
        }
        if self.chance(0.3) {
            for route in plan.workers.iter_mut().flat_map(|it| &mut it.routes) {
                route.holds_key = self.chance(0.8);
            }
        }
        for _ in 0..self.pick([0, 2, 6, 12]) {
            self.steering(plan);
        }
        for _ in 0..self.pick([0, 1, 2]) {
            self.fault(plan);
        }
        if self.chance(0.2) {
            let fault = Action::Store(StoreFault::RowsLocked, self.up_to([100, 2000]));
            let at = self.soon_after_an_action(plan);
            plan.actions.push((at, fault));
        }
    }

    fn soon_after_an_action(&mut self, plan: &Plan) -> Duration {
        self.random.choice(&plan.actions).unwrap().0 + self.up_to([5, 50, 500])
    }

    fn workflow(&mut self, plan: &mut Plan, has_expiries: bool) {
        let mut workflow = WorkflowPlan::of([]);
        for step in 0..self.random.usize(1..=6) {
            workflow.steps.push(StepPlan {
                jobs: Vec::new(),
                after: (0..step).filter(|_| self.chance(0.55)).collect(),
                even_after_failure: self.chance(0.3),
            });
        }
        for step in 0..workflow.steps.len() {
            for _ in 0..self.pick([0, 1, 1, 2, 3, 6]) {
                let may_expire = has_expiries && workflow.steps[step].after.is_empty();
                let member = self.member(&workflow, step, may_expire);
                workflow.steps[step].jobs.push(member);
            }
        }
        workflow.keep_for = self.pick([FOR_EVER, FOR_EVER, ms(1)]);

        let (number, at) = (plan.workflows.len(), self.up_to([1, 300, SPAN]));
        plan.workflows.push(workflow);
        plan.actions.push((at, Action::PutWorkflow(number)));
        // The last is late enough for housekeeping to have pruned it.
        for (rate, within, action) in [
            (0.2, 100, Action::CancelWorkflow(number)),
            (0.2, 1000, Action::ReplayWorkflow(number)),
            (0.1, 12_000, Action::ReplayWorkflow(number)),
        ] {
            if self.chance(rate) {
                plan.actions.push((at + self.up_to([within]), action));
            }
        }
    }

    fn member(&mut self, workflow: &WorkflowPlan, own: StepNo, may_expire: bool) -> JobPlan {
        let mut job = self.job();
        if may_expire && self.chance(0.3) {
            self.expiry(&mut job);
        }
        job.leaves_result = self.chance(0.5);
        let steps = 0..workflow.steps.len();
        let allowed = Vec::from_iter(steps.filter(|&it| it == own || workflow.follows(it, own)));
        while self.chance(0.25) {
            let (step, may_expire) = match self.chance(0.1) {
                // Perhaps an earlier step, one that does not exist, or a later one with an expiry.
                true => (self.random.usize(..=workflow.steps.len()), true),
                false => (*self.random.choice(&allowed).unwrap(), false),
            };
            let added = match step < workflow.steps.len() {
                true => self.member(workflow, step, may_expire),
                false => self.job(),
            };
            job.adds.push((step, added));
        }
        job
    }

    fn expiry(&mut self, job: &mut JobPlan) {
        job.expires_after = Some(job.delay + ms(1) + self.up_to([3, 30, 500]));
        job.drops_when_expired = self.chance(0.3);
    }

    fn expiring_puts(&mut self) -> (Duration, Action) {
        let jobs = self.some(1..=10, |draw| {
            let mut job = draw.job();
            draw.expiry(&mut job);
            if draw.chance(0.05) {
                job.kind = UNHANDLED;
            }
            job
        });
        (self.up_to([1, 300, SPAN]), Action::Put(jobs))
    }

    /// Bursts of puts of few keys, so that they meet jobs that wait, run and have failed.
    fn coalescing_puts(&mut self, plan: &mut Plan, has_expiries: bool) {
        let mut usual = self.job();
        usual.key = self.chance(0.3).then(|| self.pick(KEYS));
        let mut at = self.soon_after_an_action(plan);
        if self.chance(0.3) {
            // As when outcomes meet puts that are still open.
            let fault = Action::Store(StoreFault::RowsLocked, self.up_to([500, 3000]));
            plan.actions.push((at, fault));
            // It still waits when housekeeping takes its second look, seconds later.
            let deferral = Run {
                takes: self.up_to([20, 200]),
                then: Act::Defer(ms(8000)),
                ..Run::default()
            };
            self.troubles.push(deferral);
        }
        for _ in 0..self.random.usize(2..=20) {
            let count = self.pick([1, 1, 3]);
            let mut jobs = self.some(1..=count, |it| it.coalescing(&usual, has_expiries));
            if self.chance(0.15) {
                let putter = JobPlan::new(self.kind());
                jobs = vec![putter.puts(jobs)];
            }
            at += self.up_to([2, 20, 200]);
            plan.actions.push((at, Action::Put(jobs)));
        }
    }

    fn coalescing(&mut self, usual: &JobPlan, may_expire: bool) -> JobPlan {
        let mut job = self.job();
        if self.chance(0.9) {
            (job.kind, job.priority) = (usual.kind, usual.priority);
            (job.key, job.group) = (usual.key, usual.group);
        }
        if may_expire && self.chance(0.3) {
            self.expiry(&mut job);
        }
        let mode = self.pick([OnWaiting::Keep, OnWaiting::Update, OnWaiting::Replace]);
        job.coalesce(self.pick(COALESCING_KEYS), mode)
    }

    fn steering(&mut self, plan: &mut Plan) {
        let delay = self.up_to([1, 300]);
        let steering = self.pick([
            Steering::Cancel,
            Steering::RunNow,
            Steering::Reschedule(delay),
            Steering::Release,
        ]);
        let at = self.soon_after_an_action(plan);
        plan.actions.push((at, Action::SteerAny(steering)));
    }
}
