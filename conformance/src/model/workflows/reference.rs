//! The rules of workflows, with no counter and no record: every question is answered from the jobs.

use storage_core::WorkflowState;

/// A step as it is put. It comes only after steps with lower numbers.
#[derive(Clone, Debug)]
pub(super) struct Shape {
    pub(super) jobs: usize,
    pub(super) after: Vec<usize>,
    pub(super) even_after_failure: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    Queued,
    Dead,
    Done,
    Cancelled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Waiting,
    Begun,
    Cancelled,
}

/// The total, done, dead and cancelled jobs.
pub(super) type Counts = [u64; 4];

#[derive(Debug)]
pub(super) struct Step {
    pub(super) shape: Shape,
    pub(super) phase: Phase,
    pub(super) told: Option<Counts>,
}

#[derive(Debug, Default)]
pub(super) struct Reference {
    pub(super) steps: Vec<Step>,
    /// Each job's step and fate, in the order in which they were put or added.
    pub(super) jobs: Vec<(usize, Fate)>,
    is_cancelled: bool,
}

impl Reference {
    pub(super) fn new(shapes: &[Shape]) -> Self {
        let mut model = Self::default();
        for (index, shape) in shapes.iter().enumerate() {
            model.jobs.extend(vec![(index, Fate::Queued); shape.jobs]);
            model.steps.push(Step {
                shape: shape.clone(),
                phase: Phase::Waiting,
                told: None,
            });
        }
        model.settle();
        model
    }

    fn count(&self, step: usize, fate: Fate) -> u64 {
        self.jobs.iter().filter(|&&job| job == (step, fate)).count() as u64
    }

    pub(super) fn counts(&self, step: usize) -> Counts {
        let [queued, done, dead, cancelled] =
            [Fate::Queued, Fate::Done, Fate::Dead, Fate::Cancelled].map(|it| self.count(step, it));
        [queued + done + dead + cancelled, done, dead, cancelled]
    }

    fn is_done(&self, step: usize) -> bool {
        let [total, done, ..] = self.counts(step);
        self.steps[step].phase == Phase::Begun && done == total
    }

    fn is_lost(&self, step: usize) -> bool {
        self.steps[step].phase == Phase::Cancelled || self.count(step, Fate::Cancelled) > 0
    }

    fn has_ended(&self, step: usize) -> bool {
        let Step { shape, phase, .. } = &self.steps[step];
        *phase != Phase::Waiting
            && self.count(step, Fate::Queued) == 0
            && shape.after.iter().all(|&earlier| self.has_ended(earlier))
    }

    fn waits_for(&self, step: usize, earlier: usize) -> bool {
        let mut after = self.steps[step].shape.after.iter();
        after.any(|&it| it == earlier || self.waits_for(it, earlier))
    }

    fn cancel_step(&mut self, step: usize) {
        self.steps[step].phase = Phase::Cancelled;
        for job in self
            .jobs
            .iter_mut()
            .filter(|job| **job == (step, Fate::Queued))
        {
            job.1 = Fate::Cancelled;
        }
    }

    fn settle(&mut self) {
        for step in 0..self.steps.len() {
            let Shape {
                after,
                even_after_failure,
                ..
            } = self.steps[step].shape.clone();
            if self.steps[step].phase != Phase::Waiting {
                continue;
            }
            if even_after_failure {
                if after.iter().all(|&it| self.has_ended(it)) {
                    let sum = |column| after.iter().map(|&it| self.counts(it)[column]).sum();
                    self.steps[step].told = Some(std::array::from_fn(sum));
                    self.steps[step].phase = Phase::Begun;
                }
            } else if after.iter().any(|&it| self.is_lost(it)) {
                self.cancel_step(step);
            } else if after.iter().all(|&it| self.is_done(it)) {
                self.steps[step].phase = Phase::Begun;
            }
        }
    }

    pub(super) fn set(&mut self, job: usize, fate: Fate) {
        self.jobs[job].1 = fate;
        self.settle();
    }

    pub(super) fn fail(&mut self, job: usize) {
        if self.steps[self.jobs[job].0].phase == Phase::Cancelled {
            self.set(job, Fate::Cancelled);
        }
    }

    pub(super) fn succeed(&mut self, job: usize, added: &[usize]) {
        let own = self.jobs[job].0;
        if !added
            .iter()
            .all(|&step| step == own || self.waits_for(step, own))
        {
            return self.set(job, Fate::Dead);
        }
        for &step in added {
            let is_cancelled = self.is_cancelled || self.steps[step].phase == Phase::Cancelled;
            self.jobs.push((
                step,
                if is_cancelled {
                    Fate::Cancelled
                } else {
                    Fate::Queued
                },
            ));
        }
        self.set(job, Fate::Done);
    }

    /// Returns whether there was anything to cancel.
    pub(super) fn cancel(&mut self) -> bool {
        if self.is_over() {
            return false;
        }
        let was_cancelled = std::mem::replace(&mut self.is_cancelled, true);
        for step in 0..self.steps.len() {
            if self.steps[step].phase == Phase::Waiting || self.count(step, Fate::Queued) > 0 {
                self.cancel_step(step);
            }
        }
        !was_cancelled
    }

    /// The phases of the steps that need every job of `step` to be done. After a last step, the
    /// workflow's own end is one.
    fn dependants(&self, step: usize) -> Vec<Phase> {
        let next = Vec::from_iter(
            self.steps
                .iter()
                .filter(|it| it.shape.after.contains(&step)),
        );
        if next.is_empty() {
            return vec![Phase::Waiting];
        }
        next.iter()
            .filter(|it| !it.shape.even_after_failure)
            .map(|it| it.phase)
            .collect()
    }

    fn is_stuck(&self) -> bool {
        let is_needed = |step| {
            self.dependants(step)
                .iter()
                .any(|&it| it != Phase::Cancelled)
        };
        let mut steps = 0..self.steps.len();
        !self.is_cancelled && steps.any(|step| self.count(step, Fate::Dead) > 0 && is_needed(step))
    }

    pub(super) fn is_over(&self) -> bool {
        !self.is_stuck() && self.jobs.iter().all(|&(_, fate)| fate != Fate::Queued)
    }

    pub(super) fn state(&self) -> WorkflowState {
        let was_needed = |step| self.is_lost(step) && !self.dependants(step).is_empty();
        if self.is_cancelled || self.is_over() && (0..self.steps.len()).any(was_needed) {
            WorkflowState::Cancelled
        } else if self.is_stuck() {
            WorkflowState::Stuck
        } else if self.is_over() {
            WorkflowState::Done
        } else {
            WorkflowState::Running
        }
    }
}
