//! Makes each move on a backend and on the reference, and compares the two.
//!
//! Each job has a name of its own, so that a worker can be made to run it alone.

use std::collections::BTreeMap;

use storage_core::worker::{Failure, HandlerResult, Route};
use storage_core::{
    JobFilter, JobId, JobState, NewJob, Outbox, Paging, Step, StepCounts, Verdict, Workflow,
};

use super::Move;
use super::reference::{Counts, Fate, Phase, Reference, Shape};
use crate::check::Outcome;
use crate::model::steps::agree;
use crate::rig::{Rig, kind, label, ms, up_to};

pub(super) struct Player<'a> {
    hosts: &'a [Rig; 2],
    moves: usize,
    /// The workflow's id, the group of its jobs, and the start of their names.
    prefix: String,
    model: Reference,
    ids: BTreeMap<usize, JobId>,
}

fn columns(it: StepCounts) -> Counts {
    [it.total, it.done, it.dead, it.cancelled]
}

impl<'a> Player<'a> {
    pub(super) fn new(hosts: &'a [Rig; 2], prefix: String) -> Self {
        Self {
            hosts,
            moves: 0,
            prefix,
            model: Reference::default(),
            ids: BTreeMap::new(),
        }
    }

    fn name(&self, job: usize) -> String {
        format!("{}{job}", self.prefix)
    }

    fn job(&self, number: usize) -> NewJob {
        NewJob::new(self.name(number).as_str(), number.to_string()).group(&self.prefix)
    }

    /// The jobs with `fate` whose steps are in one of `phases`.
    fn jobs(&self, fate: Fate, phases: &[Phase]) -> Vec<usize> {
        let jobs = self.model.jobs.iter().enumerate();
        let jobs = jobs.filter(|&(_, &(step, own))| {
            own == fate && phases.contains(&self.model.steps[step].phase)
        });
        jobs.map(|(number, _)| number).collect()
    }

    pub(super) fn play(&mut self, step: &Move) -> Outcome {
        const BEGUN: &[Phase] = &[Phase::Begun, Phase::Cancelled];
        const ANY: &[Phase] = &[Phase::Waiting, Phase::Begun, Phase::Cancelled];
        self.moves += 1;
        let t = &self.hosts[self.moves % 2];
        let (pick, fate, phases) = match *step {
            Move::Put(ref shapes) => return self.put(t, shapes),
            // Shrinking has taken the put away.
            _ if self.model.steps.is_empty() => return Ok(()),
            Move::Succeed(pick, _) | Move::Fail(pick) | Move::Die(pick) => {
                (pick, Fate::Queued, BEGUN)
            }
            Move::FinishUnseen => (0, Fate::Queued, BEGUN),
            Move::Cancel(pick) => (pick, Fate::Queued, ANY),
            Move::Replay(pick) | Move::Purge(pick) => (pick, Fate::Dead, ANY),
            Move::ReplayAll => {
                let dead = self.jobs(Fate::Dead, ANY);
                agree(
                    t.replay_workflow(&self.prefix)?,
                    Some(dead.len()),
                    "every dead member is replayed",
                )?;
                // They are replayed step by step, and then in the order of their puts.
                let mut in_order = dead;
                in_order.sort_by_key(|&job| self.model.jobs[job].0);
                in_order
                    .into_iter()
                    .for_each(|job| self.model.set(job, Fate::Queued));
                return self.compare(t);
            }
            Move::CancelAll => {
                let rule = "a workflow that has not ended is cancelled once";
                agree(t.cancel_workflow(&self.prefix)?, self.model.cancel(), rule)?;
                return self.compare(t);
            }
        };
        let jobs = self.jobs(fate, phases);
        if !jobs.is_empty() {
            self.move_job(t, step, jobs[pick % jobs.len()])?;
        }
        self.compare(t)
    }

    fn put(&mut self, t: &Rig, shapes: &[Shape]) -> Outcome {
        self.model = Reference::new(shapes);
        let mut numbers = 0..;
        let step = |(index, shape): (usize, &Shape)| {
            let jobs = numbers
                .by_ref()
                .take(shape.jobs)
                .map(|number| self.job(number));
            let step = Step::new(index.to_string()).jobs(jobs);
            let step = shape
                .after
                .iter()
                .fold(step, |step, it| step.after(it.to_string()));
            if shape.even_after_failure {
                step.even_after_failure()
            } else {
                step
            }
        };
        let steps = shapes.iter().enumerate().map(step);
        t.put_workflow(steps.fold(Workflow::new(&self.prefix), Workflow::step))?;
        self.compare(t)
    }

    fn move_job(&mut self, t: &Rig, step: &Move, job: usize) -> Outcome {
        let id = self.ids[&job];
        match step {
            Move::Succeed(_, steps) => {
                let numbers = self.model.jobs.len()..;
                let added = steps
                    .iter()
                    .zip(numbers)
                    .map(|(step, it)| (step.to_string(), self.job(it)));
                self.run(t, job, added.collect(), || Ok(()))?;
                self.model.succeed(job, steps);
            }
            Move::Fail(_) => {
                self.run(t, job, Vec::new(), || {
                    Err(Failure::retry_at(ms(1), "again"))
                })?;
                t.advance(1);
                self.model.fail(job);
            }
            Move::Die(_) => {
                self.run(t, job, Vec::new(), || Err(Failure::permanent("never")))?;
                self.model.set(job, Fate::Dead);
            }
            Move::FinishUnseen => {
                let held = t.claim(&up_to(1)?.with_kind(kind(&self.name(job))?, 1))?;
                t.settle_all(&held, &Verdict::Done)?;
                t.do_housekeeping()?;
                self.model.set(job, Fate::Done);
            }
            Move::Cancel(_) => {
                let _ = t.cancel(id, false)?;
                self.model.set(job, Fate::Cancelled);
            }
            Move::Replay(_) => {
                agree(t.replay_job(id)?, true, "a dead member can be replayed")?;
                self.model.set(job, Fate::Queued);
            }
            Move::Purge(_) => {
                t.purge(
                    t.dead_letter_of(id)?
                        .ok_or("a dead member has no dead letter")?
                        .id,
                )?;
                self.model.set(job, Fate::Cancelled);
            }
            Move::Put(_) | Move::ReplayAll | Move::CancelAll => {}
        }
        Ok(())
    }

    fn run(
        &self,
        t: &Rig,
        job: usize,
        added: Vec<(String, NewJob)>,
        end: fn() -> HandlerResult,
    ) -> Outcome {
        let started = t.run_on(Route::raw(self.name(job).as_str()), move |_, context| {
            for (step, job) in &added {
                context.add_to_step(step, job.clone())?;
            }
            end()
        })?;
        agree(
            started,
            vec![job.to_string()],
            "a member of a step that has begun runs, once",
        )
    }

    fn compare(&mut self, t: &Rig) -> Outcome {
        let model = &self.model;
        let status = t
            .workflow(&self.prefix)?
            .ok_or("the workflow is not found")?;
        let counts = Vec::from_iter(status.steps.iter().map(|step| columns(step.counts)));
        let expected = Vec::from_iter((0..model.steps.len()).map(|step| model.counts(step)));
        agree(counts, expected, "each step counts what became of its jobs")?;
        let state = (status.summary.state, status.summary.ended_at.is_some());
        agree(
            state,
            (model.state(), model.is_over()),
            "the state and the end follow from the jobs",
        )?;

        let mut queue = BTreeMap::new();
        for row in t
            .jobs(
                JobFilter::all().try_group(&self.prefix)?,
                Paging::limit(1000),
            )?
            .rows
        {
            let number: usize = label(&row.job).parse()?;
            let told = row
                .job
                .member()
                .and_then(|member| member.before)
                .map(columns);
            queue.insert(number, (row.state, told));
            self.ids.insert(number, row.job.id);
        }
        let queued = model
            .jobs
            .iter()
            .enumerate()
            .filter(|(_, job)| job.1 == Fate::Queued);
        let expected = queued.map(|(number, &(step, _))| {
            let step = &model.steps[step];
            let state = if step.phase == Phase::Waiting {
                JobState::Blocked
            } else {
                JobState::Available
            };
            (number, (state, step.told))
        });
        agree(
            queue,
            expected.collect(),
            "a job is available once its step has begun, and told the counts",
        )
    }
}
