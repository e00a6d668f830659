//! A worker's process: its supervisor, and the thread in `run`. They take the same turns as the
//! threads of the real driver.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use storage_core::JobId;
use storage_core::worker::Report;
use storage_core::worker::stepper::Stepper;

use super::calls::RunningCall;
use super::handlers::builder;
use super::state::{Stage, World};
use super::time;
use crate::plan::{Action, WorkerNo};
use crate::trace::{Event, Exit, ProcessNo, Role};

pub(super) struct Process {
    pub(super) number: ProcessNo,
    pub(super) worker: WorkerNo,
    pub(super) stepper: Stepper,
    pub(super) frozen_until: Cell<Duration>,
    pub(super) runtime_stalled_until: Cell<Duration>,
    pub(super) calls: RefCell<Vec<Rc<RunningCall>>>,
    is_alive: Cell<bool>,
    /// Present while the supervisor sleeps.
    sleep: Cell<Option<Sleep>>,
    sleeps: Cell<u64>,
    /// The count of commits when the last poll began, until a later one has been reported.
    mark: Cell<Option<u64>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Sleep {
    /// Tells the timer of this sleep from those of earlier ones.
    number: u64,
    until: Duration,
    watched: Option<u64>,
}

impl Process {
    pub(super) fn is_alive(&self) -> bool {
        self.is_alive.get()
    }
}

impl World {
    pub(super) fn process(&self, number: ProcessNo) -> Rc<Process> {
        Rc::clone(&self.processes.borrow()[number])
    }

    pub(super) fn launch(&self, worker: WorkerNo) {
        if self.stage.get() != Stage::Working {
            return;
        }
        let number = self.processes.borrow().len();
        let seed = self.random.borrow_mut().u64(..);
        let builder = builder(number, &self.plan.workers[worker]);
        let process = Rc::new(Process {
            number,
            worker,
            stepper: Stepper::new(builder, time::instant, seed).unwrap(),
            frozen_until: Cell::default(),
            runtime_stalled_until: Cell::default(),
            calls: RefCell::default(),
            is_alive: Cell::new(true),
            sleep: Cell::new(None),
            sleeps: Cell::new(0),
            mark: Cell::new(None),
        });
        self.processes.borrow_mut().push(Rc::clone(&process));
        self.record(Some(number), Event::Launched(worker));
        self.supervise(&process);
    }

    /// Ends `process` with a crash or an exit. Its open transaction, if any, rolls back.
    pub(super) fn end_process(&self, process: &Process, how: Event) {
        self.record(Some(process.number), how);
        let (worker, was_alive) = (process.worker, process.is_alive.replace(false));
        if was_alive && let Some(delay) = self.plan.workers[worker].restarts_after {
            self.at(time::now() + delay, None, move |world| world.launch(worker));
        }
    }

    fn supervise(&self, process: &Rc<Process>) {
        process.stepper.on_time();
        self.stop_cancelled_calls(process);
        self.take_due_round(process, |world, process| {
            world.dispatch_calls(process);
            world.query_or_sleep(process);
        });
    }

    /// Takes a round if one is due, and goes on with `then` in any case.
    pub(super) fn take_due_round(&self, process: &Rc<Process>, then: fn(&Self, &Rc<Process>)) {
        if !process.stepper.begin_round() {
            return then(self, process);
        }
        let run = |process: &Process| process.stepper.run_round();
        self.call_store(process, Role::Round, run, move |world, process, result| {
            process.stepper.end_round(result);
            world.stop_cancelled_calls(process);
            then(world, process);
        });
    }

    /// Lets a thread wait for its turn, `run` its call to the store, and wait for the answer.
    pub(super) fn call_store<T: 'static>(
        &self,
        process: &Rc<Process>,
        role: Role,
        run: impl FnOnce(&Process) -> T + 'static,
        then: impl FnOnce(&Self, &Rc<Process>, T) + 'static,
    ) {
        let (owner, asked_at, process) = (process.number, time::now(), Rc::clone(process));
        self.record(Some(owner), Event::Asked(role));
        let call = move |world: &Self| {
            let result = run(&process);
            let answered_at = time::now() + world.commit_time();
            let answer = move |world: &Self| {
                world.record(Some(owner), Event::Answered(role, time::now() - asked_at));
                then(world, &process, result);
            };
            world.at(answered_at, Some(owner), move |world| match role {
                Role::Handler(_) => world.with_claimer(owner, answer),
                _ => answer(world),
            });
        };
        self.soon(owner, move |world| match role {
            Role::Poll => world.with_claimer(owner, call),
            _ => world.in_turn(Some(owner), role, call),
        });
    }

    fn query_or_sleep(&self, process: &Rc<Process>) {
        if self.has_exited(process) {
            return;
        }
        if let Some(query) = process.stepper.next_query() {
            let mut role = Role::Housekeeping;
            if query.is_poll() {
                role = Role::Poll;
                process.mark.set(Some(self.database.commits.get()));
            } else if query.is_status() {
                role = Role::Status;
            }
            let run = |process: &Process| process.stepper.run_query(query);
            return self.call_store(process, role, run, |world, process, answer| {
                process.stepper.end_query(answer);
                world.supervise(process);
            });
        }

        process.sleeps.update(|sleeps| sleeps + 1);
        let wake = process.stepper.next_wake();
        let sleep = Sleep {
            number: process.sleeps.get(),
            until: wake.map_or(Duration::MAX, time::reached_at),
            watched: process
                .mark
                .get()
                .filter(|_| process.stepper.watches_store()),
        };
        process.sleep.set(Some(sleep));
        if self.has_missed_commit(sleep) {
            return self.wake_supervisor(process);
        }
        let process = Rc::clone(process);
        self.at(sleep.until, Some(process.number), move |world| {
            if process.sleep.get() == Some(sleep) {
                world.wake_supervisor(&process);
            }
        });
    }

    fn has_missed_commit(&self, sleep: Sleep) -> bool {
        let commits = self.database.commits.get();
        sleep.watched.is_some_and(|mark| mark < commits)
    }

    fn wake_supervisor(&self, process: &Rc<Process>) {
        let (sleep, process) = (process.sleep.take().unwrap(), Rc::clone(process));
        self.soon(process.number, move |world| {
            world.record(Some(process.number), Event::Woke);
            if world.has_missed_commit(sleep) {
                process.mark.set(None);
                process.stepper.on_store_changed();
            }
            world.supervise(&process);
        });
    }

    pub(super) fn announce_commit(&self) {
        for process in self.processes.borrow().iter() {
            let sleep = process.sleep.get();
            if sleep.is_some_and(|sleep| self.has_missed_commit(sleep)) {
                self.wake_supervisor(process);
            }
        }
    }

    /// Wakes the threads for which the last events may have made something due sooner.
    pub(super) fn wake_threads(&self, process: &Rc<Process>) {
        if let Some(sleep) = process.sleep.get()
            && let Some(due) = process.stepper.next_wake()
            && time::reached_at(due) < sleep.until
        {
            self.wake_supervisor(process);
        }
        if let Some(due) = process.stepper.drain_timer() {
            let process = Rc::clone(process);
            self.at(time::reached_at(due), Some(process.number), move |world| {
                world.keep_drain_deadline(&process);
            });
        }
    }

    pub(super) fn drain(&self, process: &Rc<Process>, timeout: Duration) {
        let process = Rc::clone(process);
        self.at(time::now(), Some(process.number), move |world| {
            let action = Action::Drain(process.worker, timeout);
            world.record(Some(process.number), Event::Fault(action));
            if timeout.is_zero() {
                process.stepper.stop();
            } else {
                process.stepper.drain(timeout);
            }
            world.wake_threads(&process);
        });
    }

    /// A turn of the thread in `run`.
    fn keep_drain_deadline(&self, process: &Rc<Process>) {
        let timer = process.stepper.drain_timer();
        if timer.is_some_and(|due| due <= time::instant()) {
            process.stepper.on_time();
            self.stop_cancelled_calls(process);
        }
        if !self.has_exited(process) {
            self.wake_threads(process);
        }
    }

    /// Ends `process` if its run has returned.
    fn has_exited(&self, process: &Process) -> bool {
        match process.stepper.result() {
            None => return false,
            Some(Ok(report)) => self.end_process(process, Event::Exited(self.exit(&report))),
            Some(Err(_)) => self.halt("a worker gave up, though its store would have come back"),
        }
        true
    }

    fn exit(&self, report: &Report) -> Exit {
        let numbers = |ids: &[JobId]| {
            ids.iter()
                .map(|&id| self.jobs.borrow().number(id))
                .collect()
        };
        let counts = [
            (report.done, "done"),
            (report.retried, "retried"),
            (report.deferred, "deferred"),
            (report.dead, "dead"),
            (report.lost, "lost"),
        ];
        let counts = counts.iter().filter(|(count, _)| *count > 0);
        let counts: Vec<_> = counts.map(|(n, what)| format!("{n} {what}")).collect();
        Exit {
            tally: counts.join(", "),
            still_running: numbers(&report.still_running),
            unsaved: numbers(&report.unsaved),
        }
    }
}
