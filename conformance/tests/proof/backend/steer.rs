//! Replay, purge, cancel, run now, pause and prune.

use std::sync::Arc;

use storage_core::backend::{Hold, KeySweep, Position, Sweep, history, marked};
use storage_core::{
    Cancelled, DeadFilter, DeadLetter, DeadLetterStore, Job, JobId, JobState, Name, RanNow, Result,
    Steer, Timestamp,
};

use super::Tx;
use crate::bugs::Bug::*;

impl Tx {
    fn sweeps(&self, letter: &DeadLetter, filter: &DeadFilter) -> bool {
        let mut filter = filter.clone();
        if self.has(SweepsGroupsByLike)
            && let (Some(pattern), Some(group)) = (&filter.group, &letter.job.group)
            && pattern.as_str().replace('_', "-") == group.as_str()
        {
            filter.group = None;
        }
        filter.matches(letter)
    }

    fn sweep(&mut self, sweep: &Sweep) -> (Vec<Position>, Vec<Job>) {
        let (positions, jobs): (Vec<_>, _) = (self.view(ChoosesLettersBeforeTheLock).dead.iter())
            .filter(|&(&at, _)| Some(at) > sweep.after && at <= sweep.through)
            .take(if self.has(SweepsWithinAWindow) {
                1000
            } else {
                usize::MAX
            })
            .filter(|(_, letter)| self.sweeps(letter, &sweep.filter))
            .take(sweep.limit)
            .map(|(&at, letter)| (at, letter.job.clone()))
            .unzip();
        for at in &positions {
            self.state.dead.remove(at);
        }
        (positions, jobs)
    }
}

impl DeadLetterStore for Tx {
    fn replay_batch(&mut self, sweep: &Sweep) -> Result<Vec<Position>> {
        let (positions, jobs) = self.sweep(sweep);
        let ids = Vec::from_iter(jobs.iter().map(|job| job.id));
        for mut job in jobs.clone() {
            (job.due, job.attempts, job.lapses, job.last_error) = (self.now, 0, 0, None);
            if self.has(ReplayMakesANewId) {
                job.id = JobId::from_u128(self.new_id(0));
            }
            let is_blocked = self.state.has_ordering_key(&job) && !self.has(ReplayJumpsItsKey);
            self.enqueue(job, is_blocked);
        }
        self.note_work(!positions.is_empty());
        if !self.has(ReplayLeavesTheEnd) {
            history::replayed(self, &ids)?;
        }
        if !self.has(ReplayIgnoresMarks) {
            marked::replayed(self, &jobs)?;
        }
        Ok(positions)
    }

    fn purge_batch(&mut self, sweep: &Sweep) -> Result<Vec<Position>> {
        let (positions, jobs) = self.sweep(sweep);
        for job in &jobs {
            self.state.pages.remove(&job.id);
        }
        if !self.has(PurgeIgnoresMarks) {
            marked::removed(self, &jobs)?;
        }
        Ok(positions)
    }
}

impl Steer for Tx {
    fn cancel(&mut self, id: JobId, force: bool) -> Result<Cancelled> {
        let Some(index) = self.state.find(id) else {
            let stale = self.view(RecordsACancelThatLost);
            if let Some(job) = stale.find(id).map(|index| stale.rows[index].job.clone()) {
                history::cancelled(self, &job, None)?;
            }
            return Ok(Cancelled::NotFound);
        };
        let rows = &self.view(LooksForALeaseBeforeTheLock).rows;
        let is_running = (rows.iter())
            .any(|row| row.job.id == id && row.state(self.now) == JobState::Processing);
        if is_running && !force && !self.has(CancelsARunningJob) {
            return Ok(Cancelled::Running);
        }
        let row = self.state.rows.remove(index);
        let (lease, job) = (
            row.lease().filter(|_| !self.has(CancelForgetsTheLease)),
            row.job,
        );
        self.state.pages.remove(&id);
        let from = if self.has(CancelledFollowerFreesTheNext) {
            index
        } else {
            0
        };
        self.unblock(&job, from);
        if !self.has(CancelLeavesNoRecord) {
            history::cancelled(self, &job, lease)?;
        }
        if !self.has(CancelIgnoresMarks) {
            marked::removed(self, &[Job::clone(&job)])?;
        }
        Ok(Cancelled::Removed)
    }

    fn run_now(&mut self, id: JobId) -> Result<RanNow> {
        let (now, postpones) = (self.now, self.has(RunNowPostponesAnOverdueJob));
        let ends_any_hold = self.has(RunNowStartsAWaitingJob);
        let Some(row) = self.state.rows.iter_mut().find(|row| row.job.id == id) else {
            return Ok(RanNow::NotFound);
        };
        if row.state(now) == JobState::Processing {
            return Ok(RanNow::Running);
        }
        if row.job.due > now || postpones {
            Arc::make_mut(&mut row.job).due = now;
        }
        if row.hold == Hold::Stopped || row.hold == Hold::Waiting && ends_any_hold {
            (row.hold, row.is_blocked) = (Hold::None, false);
        }
        self.note_work(true);
        Ok(RanNow::Due)
    }

    fn set_paused(&mut self, name: &Name, paused: bool) -> Result<bool> {
        let has_changed = match paused {
            true => self.state.paused.insert(name.clone()),
            false => self.state.paused.remove(name),
        };
        self.note_work(has_changed && !paused);
        Ok(has_changed)
    }

    fn prune_batch(&mut self, sweep: &KeySweep) -> Result<Vec<Timestamp>> {
        let is_queued = |id| {
            self.view(PruneReadsTheQueueBeforeTheLock)
                .find(id)
                .is_some()
        };
        let is_dead = |id| self.state.dead.values().any(|letter| letter.job.id == id);
        let mut idle: Vec<_> = (self.state.keys.iter())
            .filter(|((space, _), _)| *space == sweep.space)
            .filter(|(_, (_, at, _))| (sweep.from..=sweep.through).contains(at))
            .filter(|(_, (id, ..))| !is_queued(*id))
            .filter(|(_, (id, ..))| !is_dead(*id) || self.has(PrunesTheKeysOfDeadJobs))
            .map(|(key, (_, at, _))| (*at, key.clone()))
            .collect();
        idle.sort();
        idle.truncate(sweep.limit);
        for (_, key) in &idle {
            self.state.keys.remove(key);
        }
        Ok(idle.into_iter().map(|(at, _)| at).collect())
    }
}
