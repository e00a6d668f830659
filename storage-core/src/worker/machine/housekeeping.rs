//! When each housekeeping task runs. Each has its own timer and backoff, so one that fails holds
//! up no other.
//!
//! Timers are in the store's time, which only a poll can read. So a poll makes tasks due, each due
//! task takes one short step, and another poll follows.

use std::time::Instant;

use fastrand::Rng;

use super::store_backoff::{StoreBackoff, pause_after_misses};
use crate::{Kind, LeaseTtl, Timestamp};

/// A position in the worker's list of tasks.
pub(crate) type TaskIndex = usize;

/// What makes a task due, besides its timer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum TaskSpec {
    /// Nothing. Sweeps take turns in their order, since one may free rows for the next.
    Sweep,
    /// A due job of this kind. The task has no timer until it sets one.
    Consumer(Kind),
    /// A due job of this kind, and the start of the run.
    Schedule(Kind),
    /// Nothing, and it has no timer until a poll sees that the outbox has this need.
    Dormant(Need),
}

/// Housekeeping that most outboxes never need.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    /// It has had rules, and so may have records that expire.
    Expiry,
    /// It has had a history, and so may have some to prune.
    History,
    /// It has an expiry, a coalescing key or a workflow.
    Agenda,
}

/// What one step of a task did.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TaskResult {
    pub(crate) found: Found,
    /// The store's time during the step.
    pub(crate) ran_at: Timestamp,
    /// When the task's timer is next due.
    pub(crate) next_at: Option<Timestamp>,
}

/// What a step found of the jobs that make its task due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Found {
    Work,
    /// None was due, or another worker has it in hand.
    Nothing,
    /// A due job that it leaves to other workers, and ignores until its timer.
    WorkForOthers,
}

#[derive(Clone, Copy, Debug)]
enum State {
    /// Since a step with this result.
    Resting(TaskResult),
    DueByTimer,
    DueByJob,
}

#[derive(Debug)]
struct Timer {
    spec: TaskSpec,
    state: State,
    backoff: StoreBackoff,
    /// Steps in a row that did not get the job which a poll saw, and the end of the last's pause.
    misses: Option<(u32, Instant)>,
}

impl Timer {
    fn runs_at(&self, now: Instant) -> Option<Instant> {
        let at = match (self.state, self.misses) {
            (State::Resting(_), _) => return None,
            (State::DueByJob, Some((_, pause_ends))) => pause_ends,
            (State::DueByJob | State::DueByTimer, _) => now,
        };
        Some(self.backoff.postpone(at))
    }
}

#[derive(Debug)]
pub(super) struct Housekeeping {
    timers: Vec<Timer>,
    /// The task that stepped last. The search for the next starts after it.
    last: TaskIndex,
}

impl Housekeeping {
    pub(super) fn new(tasks: Vec<TaskSpec>, lease: LeaseTtl) -> Self {
        let last = tasks.len().saturating_sub(1);
        let timer = |spec| Timer {
            state: State::Resting(TaskResult {
                found: Found::Nothing,
                ran_at: Timestamp::MIN,
                next_at: match spec {
                    TaskSpec::Sweep | TaskSpec::Schedule(_) => Some(Timestamp::MIN),
                    TaskSpec::Consumer(_) | TaskSpec::Dormant(_) => None,
                },
            }),
            spec,
            backoff: StoreBackoff::new(lease),
            misses: None,
        };
        Self {
            timers: tasks.into_iter().map(timer).collect(),
            last,
        }
    }

    /// Whether it has a task that must not be late.
    pub(super) fn has_tasks(&self) -> bool {
        let mut specs = self.timers.iter().map(|timer| &timer.spec);
        specs.any(|spec| !matches!(spec, TaskSpec::Dormant(_)))
    }

    pub(super) fn start_task_for(&mut self, need: Need) {
        for timer in &mut self.timers {
            if timer.spec == TaskSpec::Dormant(need)
                && let State::Resting(last) = &mut timer.state
            {
                last.next_at.get_or_insert(Timestamp::MIN);
            }
        }
    }

    /// Makes the task for `need` due, whatever its timer says.
    pub(super) fn hurry_task_for(&mut self, need: Need) {
        for timer in &mut self.timers {
            if timer.spec == TaskSpec::Dormant(need) {
                timer.state = State::DueByTimer;
            }
        }
    }

    pub(super) fn has_due_tasks(&self) -> bool {
        let is_resting = |timer: &Timer| matches!(timer.state, State::Resting(_));
        !self.timers.iter().all(is_resting)
    }

    /// The kinds that a poll should ask about, each with the task that its jobs are for.
    pub(super) fn triggers(&self) -> Vec<(TaskIndex, Kind)> {
        let trigger = |(task, timer): (TaskIndex, &Timer)| match (&timer.spec, timer.state) {
            (TaskSpec::Consumer(kind) | TaskSpec::Schedule(kind), State::Resting(last))
                if last.found != Found::WorkForOthers =>
            {
                Some((task, kind.clone()))
            }
            _ => None,
        };
        self.timers.iter().enumerate().filter_map(trigger).collect()
    }

    /// A poll read the store's time as `now`, and saw due jobs for the `triggered` tasks. Returns
    /// when the first timer that is still ahead is due.
    pub(super) fn polled(&mut self, now: Timestamp, triggered: &[TaskIndex]) -> Option<Timestamp> {
        for &task in triggered {
            self.timers[task].state = State::DueByJob;
        }
        let (mut first_ahead, mut has_sweep) = (None::<Timestamp>, false);
        for timer in &mut self.timers {
            let State::Resting(last) = timer.state else {
                continue;
            };
            timer.misses = None;
            let Some(next_at) = last.next_at else {
                continue;
            };
            // After the clock steps back, the timer could otherwise be years ahead.
            if (last.ran_at..next_at).contains(&now) {
                first_ahead = Some(first_ahead.map_or(next_at, |first| first.min(next_at)));
            } else if timer.spec != TaskSpec::Sweep {
                timer.state = State::DueByTimer;
            } else if !has_sweep {
                (timer.state, has_sweep) = (State::DueByTimer, true);
            }
        }
        first_ahead
    }

    /// When a task can next take a step.
    pub(super) fn runs_at(&self, now: Instant) -> Option<Instant> {
        let times = self.timers.iter().filter_map(|timer| timer.runs_at(now));
        times.min()
    }

    pub(super) fn next_task(&mut self, now: Instant) -> Option<TaskIndex> {
        let count = self.timers.len();
        let mut in_turn = (1..=count).map(|ahead| (self.last + ahead) % count);
        let can_run = |&task: &usize| self.timers[task].runs_at(now).is_some_and(|at| at <= now);
        self.last = in_turn.find(can_run)?;
        Some(self.last)
    }

    pub(super) fn stepped(&mut self, task: TaskIndex, result: TaskResult, now: Instant) {
        let timer = &mut self.timers[task];
        timer.misses = match (timer.state, result.found) {
            (State::DueByJob, Found::Nothing) => {
                let times = timer.misses.map_or(1, |(times, _)| times.saturating_add(1));
                Some((times, now + pause_after_misses(times)))
            }
            _ => None,
        };
        timer.state = State::Resting(result);
        timer.backoff.succeed();
    }

    /// The task stays due.
    pub(super) fn failed(&mut self, task: TaskIndex, now: Instant, random: &mut Rng) {
        self.timers[task].backoff.fail(now, random);
    }

    pub(super) fn skip_pauses(&mut self) {
        for timer in &mut self.timers {
            timer.backoff.skip_pause();
            timer.misses = None;
        }
    }
}
