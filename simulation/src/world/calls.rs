//! A process's slot threads and async tasks.
//!
//! A handler with no transaction takes its time first, and its code runs at the end.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use storage_core::worker::Context;
use storage_core::worker::stepper::{CallResult, PendingCall};

use super::process::Process;
use super::state::World;
use super::time;
use crate::plan::{RoutePlan, Run, Style};
use crate::trace::{CallNo, Event, Role, Said, Start};

/// A call with no transaction, whose handler has started.
pub(super) struct RunningCall {
    pub(super) number: CallNo,
    pub(super) pending: PendingCall,
    /// One for each job.
    pub(super) runs: Vec<Run>,
    style: Style,
    has_returned: Cell<bool>,
}

impl RunningCall {
    fn stops_when_told(&self) -> bool {
        self.style == Style::Async || self.runs.iter().all(|run| run.obeys)
    }

    fn is_cancelled(&self) -> bool {
        let mut attempts = self.pending.attempts().iter();
        attempts.all(|attempt| attempt.cancellation().is_some())
    }
}

impl World {
    pub(super) fn dispatch_calls(&self, process: &Rc<Process>) {
        while let Some(call) = process.stepper.next_call() {
            let number = self.calls.replace(self.calls.get() + 1);
            let kind = call.attempts()[0].job().kind.name().as_str();
            let route = *self.plan.workers[process.worker].route(kind).unwrap();
            if route.style == Style::Transactional {
                self.run_in_transaction(process, number, call);
            } else {
                let starts_at = time::now() + self.latency();
                self.in_slot(process, route.style, starts_at, move |world, process| {
                    world.start(process, number, route, call);
                });
            }
        }
        self.wake_threads(process);
    }

    /// Takes `step` at `time`, or for a task as soon after that as its runtime can.
    fn in_slot(
        &self,
        process: &Rc<Process>,
        style: Style,
        time: Duration,
        step: impl FnOnce(&Self, &Rc<Process>) + 'static,
    ) {
        let process = Rc::clone(process);
        self.at(time, Some(process.number), move |world| {
            let resumes_at = process.runtime_stalled_until.get();
            if style == Style::Async && resumes_at > time::now() {
                world.in_slot(&process, style, resumes_at + world.latency(), step);
            } else {
                step(world, &process);
            }
        });
    }

    fn run_in_transaction(&self, process: &Rc<Process>, number: CallNo, call: PendingCall) {
        let run = |process: &Process| (process.stepper.invoke(&call), call);
        let then = move |world: &Self, process: &Rc<Process>, (result, call)| {
            world.end_call(process, (number, Style::Transactional), &call, result);
        };
        self.call_store(process, Role::Handler(number), run, then);
    }

    fn start(&self, process: &Rc<Process>, number: CallNo, route: RoutePlan, call: PendingCall) {
        let style = route.style;
        let deadline = process.stepper.start(&call);
        self.wake_threads(process);
        let Some(deadline) = deadline else {
            return self.end_call(process, (number, style), &call, call.interrupted());
        };
        let start = self.describe(number, route.kind, call.attempts());
        self.record(Some(process.number), Event::Started(start));

        let next_run = |attempt: &Context| self.jobs.borrow_mut().next_run(attempt.id());
        let call = Rc::new(RunningCall {
            number,
            runs: call.attempts().iter().map(next_run).collect(),
            pending: call,
            style,
            has_returned: Cell::new(false),
        });
        process.calls.borrow_mut().push(Rc::clone(&call));
        let takes = call.runs.iter().map(|run| run.takes).max().unwrap();
        let (ends_at, deadline) = (time::now() + takes, time::reached_at(deadline));
        if call.stops_when_told() && deadline < ends_at {
            self.return_at(process, call, deadline, Return::Told);
        } else {
            self.return_at(process, call, ends_at, Return::Finished);
        }
    }

    pub(super) fn describe(&self, call: CallNo, kind: &'static str, attempts: &[Context]) -> Start {
        let job = |attempt: &Context| (self.jobs.borrow().number(attempt.id()), attempt.attempt());
        let given = |attempt: &Context| {
            let job = attempt.job();
            let before = job.member().and_then(|member| member.before);
            (self.jobs.borrow().content(&job.payload), before)
        };
        Start {
            call,
            kind,
            jobs: attempts.iter().map(job).collect(),
            given: attempts.iter().map(given).collect(),
            bytes: attempts.iter().map(|own| own.job().payload.len()).sum(),
            deadline: time::since_start(attempts[0].deadline()),
            has_extended: false,
        }
    }

    pub(super) fn stop_cancelled_calls(&self, process: &Rc<Process>) {
        for call in process.calls.borrow().iter() {
            if call.stops_when_told() && call.is_cancelled() {
                let at = time::now() + self.latency();
                self.return_at(process, Rc::clone(call), at, Return::Told);
            }
        }
    }

    fn return_at(&self, process: &Rc<Process>, call: Rc<RunningCall>, at: Duration, why: Return) {
        self.in_slot(process, call.style, at, move |world, process| {
            if call.has_returned.replace(true) {
                return;
            }
            let result =
                if call.style == Style::Async && (why == Return::Told || call.is_cancelled()) {
                    let said = vec![Said::Nothing; call.runs.len()];
                    world.record(Some(process.number), Event::Returned(call.number, said));
                    call.pending.interrupted()
                } else {
                    process.stepper.invoke(&call.pending)
                };
            process
                .calls
                .borrow_mut()
                .retain(|own| own.number != call.number);
            world.end_call(process, (call.number, call.style), &call.pending, result);
        });
    }

    fn end_call(
        &self,
        process: &Rc<Process>,
        (number, style): (CallNo, Style),
        call: &PendingCall,
        result: CallResult,
    ) {
        if !process.is_alive() {
            return;
        }
        let told = call.attempts().iter().map(Context::cancellation).collect();
        self.record(Some(process.number), Event::CallEnded(number, told));
        process.stepper.end_call(call, result);
        if style == Style::Async || process.stepper.has_waiting_jobs() {
            self.dispatch_calls(process);
        } else {
            self.take_due_round(process, Self::dispatch_calls);
        }
    }
}

/// Why a handler returns.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Return {
    Finished,
    Told,
}
