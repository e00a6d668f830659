//! Cancel, run now, pause and prune.

use storage_core::backend::KeySweep;
use storage_core::{Cancelled, JobId, JobState, Name, RanNow, Result, Steer, Timestamp};

use crate::MemoryTx;

impl Steer for MemoryTx {
    fn cancel(&mut self, id: JobId, force: bool) -> Result<Cancelled> {
        let (state, now) = self.open();
        Ok(match state.jobs.get(&id).map(|entry| entry.state(now)) {
            None => Cancelled::NotFound,
            Some(JobState::Processing) if !force => Cancelled::Running,
            Some(_) => {
                state.delete(id);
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
                state.update(id, |entry| entry.due = entry.due.min(now));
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
        let by_age = state.keys_by_age.clone();
        let pruned = by_age
            .range((sweep.space, sweep.from, JobId::from_u128(0))..)
            .take_while(|((space, time, _), _)| *space == sweep.space && *time <= sweep.through)
            .filter(|((.., job), _)| {
                !state.jobs.contains_key(job) && !state.dead_jobs.contains(job)
            })
            .take(sweep.limit)
            .map(|(age, key)| {
                state.keys_by_age.remove(age);
                state.keys.remove(&(sweep.space, key.clone()));
                age.1
            });
        Ok(pruned.collect())
    }
}
