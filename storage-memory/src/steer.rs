//! Cancel, run now, pause and prune.

use std::ops::Bound;

use storage_core::backend::{Hold, IdParts, KeySpace, KeySweep, history, marked};
use storage_core::{Cancelled, JobId, JobState, Key, Name, RanNow, Result, Steer, Timestamp};

use crate::MemoryTx;
use crate::state::State;

impl Steer for MemoryTx {
    fn cancel(&mut self, id: JobId, force: bool) -> Result<Cancelled> {
        let (state, now) = self.open();
        Ok(match state.jobs.get(&id).map(|entry| entry.state(now)) {
            None => Cancelled::NotFound,
            Some(JobState::Processing) if !force => Cancelled::Running,
            Some(_) => {
                let entry = state.jobs[&id].clone();
                state.delete(id);
                if history::is_in_use(self)? {
                    history::cancelled(self, &entry.job(), entry.lease)?;
                }
                if entry.content.headers.has_marks() {
                    marked::removed(self, &[entry.job()])?;
                }
                Cancelled::Removed
            }
        })
    }

    fn run_now(&mut self, id: JobId) -> Result<RanNow> {
        let (state, now) = self.open();
        Ok(match state.jobs.get(&id).map(|entry| entry.state(now)) {
            None => RanNow::NotFound,
            Some(JobState::Processing) => RanNow::Running,
            Some(_) => {
                state.update(id, |entry| {
                    entry.due = entry.due.min(now);
                    if entry.hold == Hold::Stopped {
                        entry.hold = Hold::None;
                    }
                });
                RanNow::Due
            }
        })
    }

    fn set_paused(&mut self, name: &Name, paused: bool) -> Result<bool> {
        let names = &mut self.0.state.paused;
        Ok(if paused {
            names.insert(name.clone()).is_none()
        } else {
            names.remove(name).is_some()
        })
    }

    fn prune_batch(&mut self, sweep: &KeySweep) -> Result<Vec<Timestamp>> {
        let state = &mut self.0.state;
        let before = state.clone();
        let pruned = before
            .keys_in(sweep)
            .filter(|((.., job), _)| before.is_gone(*job))
            .take(sweep.limit)
            .map(|(age, key)| {
                state.keys_by_age.remove(age);
                state.keys.remove(&(sweep.space, key.clone()));
                age.1
            });
        Ok(pruned.collect())
    }
}

impl State {
    /// The keys in the range of `sweep`, whether their jobs are gone or not, oldest first.
    pub(crate) fn keys_in(
        &self,
        sweep: &KeySweep,
    ) -> impl Iterator<Item = (&(KeySpace, Timestamp, JobId), &Key)> {
        let mut first = (sweep.space, sweep.from, JobId::from_u128(0));
        if let Some(job) = sweep.after_job
            && let Some(id) = IdParts::split(job.as_u128())
        {
            first = first.max((sweep.space, id.time(), job));
        }
        self.keys_by_age
            .range((Bound::Excluded(first), Bound::Unbounded))
            .take_while(|((space, time, job), _)| {
                *space == sweep.space
                    && *time <= sweep.through
                    && sweep.through_job.is_none_or(|last| *job <= last)
            })
    }

    /// Whether `job` is neither queued nor dead.
    pub(crate) fn is_gone(&self, job: JobId) -> bool {
        !self.jobs.contains_key(&job) && !self.dead_jobs.contains_key(&job)
    }
}
