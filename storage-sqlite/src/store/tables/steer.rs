//! Cancel, run now, pause and prune.

use storage_core::backend::{IdParts, KeySweep};
use storage_core::{Cancelled, JobId, JobState, Name, RanNow, Result, Timestamp};

use super::Tables;
use super::query::params;
use super::rows::read_id;

impl Tables<'_> {
    pub(in crate::store) fn cancel(&mut self, id: JobId, force: bool) -> Result<Cancelled> {
        let now = self.now()?;
        match self.locate(id)? {
            None => Ok(Cancelled::NotFound),
            Some(job) if job.place.state(now) == JobState::Processing && !force => {
                Ok(Cancelled::Running)
            }
            Some(job) => self.delete(&job).map(|()| Cancelled::Removed),
        }
    }

    pub(in crate::store) fn run_now(&mut self, id: JobId) -> Result<RanNow> {
        let now = self.now()?;
        match self.locate(id)? {
            None => Ok(RanNow::NotFound),
            Some(job) if job.place.state(now) == JobState::Processing => Ok(RanNow::Running),
            Some(job) => {
                self.made_work |= self.execute(&self.sql.run_now, params![job.seq, now])? > 0;
                Ok(RanNow::Due)
            }
        }
    }

    pub(in crate::store) fn set_paused(&mut self, name: &Name, paused: bool) -> Result<bool> {
        self.made_work |= !paused;
        let sql = if paused {
            &self.sql.pause
        } else {
            &self.sql.resume
        };
        Ok(self.execute(sql, params![name])? > 0)
    }

    pub(in crate::store) fn prune_batch(&mut self, sweep: &KeySweep) -> Result<Vec<Timestamp>> {
        let (from, through) = (
            IdParts::first_head(sweep.from),
            IdParts::last_head(sweep.through),
        );
        let space = sweep.space.code();
        let jobs = self.all(
            &self.sql.idle_keys,
            params![space, from, through, sweep.limit],
            read_id,
        )?;
        let forget = |job: IdParts| {
            self.execute(&self.sql.delete_key, params![space, job.head, job.nonce])
                .map(|_| job.time())
        };
        jobs.into_iter().map(forget).collect()
    }
}
