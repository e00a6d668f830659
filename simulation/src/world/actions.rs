//! Taking the actions of a plan.

use std::rc::Rc;
use std::time::Duration;

use storage_core::prelude::*;
use storage_core::{ErrorKind, Name, Pause, Result, Target};

use super::process::Process;
use super::state::World;
use super::store::Handle;
use super::time::{self, StoreClock};
use super::transaction::{Transaction, number};
use crate::plan::{Action, JobPlan, WorkerNo, ms, workflow_id};
use crate::trace::{Change, Event, Role};

impl World {
    /// Takes an action that the plan does not list.
    pub(super) fn act_at(&self, time: Duration, action: Action) {
        self.actions_left.update(|left| left + 1);
        self.at(time, None, |world| world.act(action));
    }

    pub(super) fn act(&self, action: Action) {
        match action {
            Action::Put(_)
            | Action::Publish { .. }
            | Action::Cancel(_)
            | Action::Steer(..)
            | Action::SteerAny(_)
            | Action::PutWorkflow(_)
            | Action::CancelWorkflow(_)
            | Action::ReplayWorkflow(_)
            | Action::Pause(_)
            | Action::Resume(_)
            | Action::PauseFor(..)
            | Action::SetPolicy(_)
            | Action::HoldLock(_) => {
                return self.in_turn(None, Role::Application, |world| {
                    let result = Handle(None).write(|tx| world.write(tx, action.clone()));
                    if result.is_err() && matches!(action, Action::Steer(..)) {
                        world.act_at(time::now() + ms(100), action);
                    }
                    let error = result.err().filter(|error| error.kind() != ErrorKind::Full);
                    assert!(error.is_none() || !world.goes_on(None), "{error:?}");
                    world.actions_left.update(|left| left - 1);
                });
            }
            Action::StepClock(millis) => {
                StoreClock::step(millis);
                self.record(None, Event::Fault(action));
            }
            Action::Store(fault, lasts) => {
                self.faults.borrow_mut().add(fault, lasts);
                self.record(None, Event::Fault(action));
            }
            Action::Freeze(worker, lasts) | Action::StallRuntime(worker, lasts) => {
                if let Some(process) = self.running_as(worker) {
                    let until = match action {
                        Action::Freeze(..) => &process.frozen_until,
                        _ => &process.runtime_stalled_until,
                    };
                    until.update(|until| until.max(time::now() + lasts));
                    self.record(Some(process.number), Event::Fault(action));
                }
            }
            Action::Crash(worker) => {
                if let Some(process) = self.running_as(worker) {
                    self.end_process(&process, Event::Crashed(None));
                }
            }
            Action::Drain(worker, timeout) => {
                if let Some(process) = self.running_as(worker) {
                    self.drain(&process, timeout);
                }
            }
        }
        self.actions_left.update(|left| left - 1);
    }

    fn running_as(&self, worker: WorkerNo) -> Option<Rc<Process>> {
        let is_it = |process: &&Rc<Process>| process.worker == worker && process.is_alive();
        self.processes.borrow().iter().find(is_it).cloned()
    }

    fn write(&self, tx: &mut Transaction, action: Action) -> Result<()> {
        match action {
            Action::Put(jobs) => self.put(tx, &jobs)?,
            Action::Publish { targets, delay } => {
                let id = self.actions_left.get().to_string();
                let event =
                    storage_core::Event::new(format!("{id} {:?}", time::now()), "placed", "");
                let hooks = (0..targets).map(|n| Target::new("hook", n.to_string()));
                tx.publish(event.targets(hooks).due(delay))?;
                tx.note(Change::Published(targets));
            }
            Action::Cancel(job) => {
                let id = self.jobs.borrow().id(job);
                let found = id.map(|id| tx.job(id)).transpose()?.flatten();
                // Not an event or a marker, whose jobs the checks would then miss.
                if let Some(found) = found
                    && !found.job.kind.name().as_str().starts_with("outbox.")
                {
                    tx.cancel(found.job.id, true).map(drop)?;
                }
            }
            Action::Steer(how, job) => self.steer(tx, how, job)?,
            Action::SteerAny(how) => self.steer_any(tx, how)?,
            Action::PutWorkflow(number) => self.put_workflow(tx, number)?,
            Action::CancelWorkflow(number) => {
                tx.note(Change::WorkflowCancelled(number));
                tx.cancel_workflow(&workflow_id(number))?;
            }
            Action::ReplayWorkflow(number) => drop(tx.replay_workflow(&workflow_id(number))?),
            Action::Pause(kind) => {
                tx.set_paused(&Name::new(kind)?, true)?;
                tx.note(Change::Paused(Name::new(kind)?));
            }
            Action::Resume(kind) => {
                tx.set_paused(&Name::new(kind)?, false)?;
                tx.note(Change::Resumed(Name::new(kind)?));
            }
            Action::PauseFor(kind, group, lasts) => {
                let pause = Pause::new(kind).until(lasts);
                tx.set_pause(group.into_iter().fold(pause, Pause::group))?;
                if group.is_none() {
                    // It replaces a pause with no end.
                    tx.note(Change::Resumed(Name::new(kind)?));
                }
            }
            Action::SetPolicy(policy) => {
                tx.clear_policy(policy.names)?;
                for change in policy
                    .to_changes()
                    .into_iter()
                    .chain(self.plan.history_policy())
                {
                    tx.set_policy(change)?;
                }
                tx.note(Change::Policy(policy));
            }
            Action::HoldLock(lasts) => {
                self.record(None, Event::Fault(action));
                self.block(None, lasts);
            }
            other => unreachable!("{other:?} is no write"),
        }
        Ok(())
    }

    pub(super) fn put(&self, tx: &mut Transaction, jobs: &[JobPlan]) -> Result<()> {
        let new_job = |job| self.jobs.borrow_mut().new_job(job, None, None);
        let (new_jobs, contents): (Vec<_>, Vec<_>) = jobs.iter().map(new_job).unzip();
        let receipts = tx.put_all(new_jobs)?;
        for ((receipt, job), content) in receipts.iter().zip(jobs).zip(contents) {
            match content {
                None => self
                    .jobs
                    .borrow_mut()
                    .set_runs(receipt.id, job.runs.clone()),
                Some(content) if job.coalescing.is_some() => {
                    tx.note(Change::Coalesced(number(receipt.id), content));
                }
                Some(_) => {}
            }
        }
        Ok(())
    }
}
