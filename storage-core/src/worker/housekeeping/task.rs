//! One housekeeping task.

use super::agenda::Agenda;
use super::sweep::{Sweep, purge_expired};
use crate::backend::dispatch_step;
use crate::history::pruner::Pruner;
use crate::worker::machine::{Found, Need, TaskResult, TaskSpec};
use crate::worker::schedule::Scheduler;
use crate::{AnyStore, Kind, Result, Timestamp, Transactor};

#[derive(Debug)]
pub(crate) enum Task {
    /// Turns published events into their delivery jobs.
    Dispatch,
    Schedule(Box<Scheduler>),
    Sweep(Sweep),
    /// Removes the records that have expired, such as those of idle groups.
    Expiry,
    History(Box<Pruner>),
    Agenda(Box<Agenda>),
}

impl Task {
    pub(crate) fn spec(&self) -> TaskSpec {
        match self {
            Self::Dispatch => TaskSpec::Consumer(Kind::event()),
            Self::Schedule(scheduler) => TaskSpec::Schedule(scheduler.marker_kind().clone()),
            Self::Sweep(_) => TaskSpec::Sweep,
            Self::Expiry => TaskSpec::Dormant(Need::Expiry),
            Self::History(_) => TaskSpec::Dormant(Need::History),
            Self::Agenda(_) => TaskSpec::Dormant(Need::Agenda),
        }
    }

    pub(crate) fn scheduler(&self) -> Option<&Scheduler> {
        match self {
            Self::Schedule(scheduler) => Some(scheduler),
            Self::Dispatch | Self::Sweep(_) | Self::Expiry | Self::History(_) | Self::Agenda(_) => {
                None
            }
        }
    }

    /// Does a bounded amount of work, so that no round waits long.
    pub(crate) fn step(&mut self, store: &AnyStore) -> Result<TaskResult> {
        match self {
            Self::Dispatch => Ok(TaskResult {
                found: match store.write(dispatch_step)? {
                    Some(_) => Found::Work,
                    None => Found::Nothing,
                },
                ran_at: Timestamp::MIN,
                next_at: None,
            }),
            Self::Schedule(scheduler) => scheduler.step(store),
            Self::Sweep(sweep) => sweep.step(store),
            Self::Agenda(agenda) => agenda.step(store),
            Self::Expiry => purge_expired(store),
            Self::History(pruner) => pruner.step(store).map(|(ran_at, next_at)| TaskResult {
                found: Found::Work,
                ran_at,
                next_at: Some(next_at),
            }),
        }
    }
}
