//! The housekeeping that a builder was asked for.

use std::collections::BTreeSet;
use std::time::Duration;

use super::sweep::{Sweep, Target};
use super::task::Task;
use crate::worker::schedule::{Schedule, Scheduler};
use crate::{Error, Result};

#[derive(Debug, Default)]
pub(crate) struct Duties {
    pub(crate) dispatch: bool,
    pub(crate) schedules: Vec<Schedule>,
    pub(crate) retain_keys: Option<Duration>,
    pub(crate) retain_dead: Option<Duration>,
}

impl Duties {
    /// The tasks, in the order of their first steps.
    pub(crate) fn into_tasks(self) -> Result<Vec<Task>> {
        let mut names = BTreeSet::new();
        if let Some(twice) = self.schedules.iter().find(|s| !names.insert(s.name())) {
            let name = twice.name();
            let message = format!("two schedules are called {name:?}; rename one");
            return Err(Error::invalid(message));
        }

        // On a full disk, sweeps are what makes room. A purge also frees keys for the prune.
        let sweep = |target| Task::Sweep(Sweep::new(target));
        let mut tasks = Vec::new();
        tasks.extend(self.retain_dead.map(Target::DeadLetters).map(sweep));
        tasks.extend(self.retain_keys.map(Target::UniqueKeys).map(sweep));
        if self.dispatch {
            tasks.push(Task::Dispatch);
        }
        if !self.schedules.is_empty() {
            for schedule in self.schedules {
                tasks.push(Task::Schedule(Box::new(Scheduler::new(schedule)?)));
            }
            // Last, since after downtime an old key may be what says that a tick has fired.
            tasks.push(sweep(Target::TickKeys));
        }
        Ok(tasks)
    }
}
