//! Cancel, run now, pause and prune.

use storage_core::backend::{IdParts, KeySweep, history, marked};
use storage_core::{Cancelled, JobId, JobState, Name, RanNow, Result, Timestamp};

use super::Tables;
use super::query::{Row, params};
use super::rows::read_id;

impl Tables<'_> {
    pub(in crate::store) fn cancel(&mut self, id: JobId, force: bool) -> Result<Cancelled> {
        let now = self.now()?;
        match self.locate(id)? {
            None => Ok(Cancelled::NotFound),
            Some(job) if job.place.state(now) == JobState::Processing && !force => {
                Ok(Cancelled::Running)
            }
            Some(job) => {
                // Its lease may have been a slot of a limit.
                self.made_work |= job.token.is_some();
                let content = self.job_for_history(job.seq, now)?;
                let with_marks = self
                    .find_job(job.id)?
                    .map(|it| it.job)
                    .filter(|it| it.headers.has_marks());
                self.delete(&job)?;
                if let Some(content) = content {
                    history::cancelled(self, &content, job.token.zip(job.place.lease_end()))?;
                }
                marked::removed(self, with_marks.as_slice())?;
                Ok(Cancelled::Removed)
            }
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
        let space = sweep.space.code();
        let jobs = self.select_keys(&self.sql.idle_keys, sweep, sweep.limit, read_id, |_| true)?;
        let forget = |job: IdParts| {
            self.execute(&self.sql.delete_key, params![space, job.head, job.nonce])
                .map(|_| job.time())
        };
        jobs.into_iter().map(forget).collect()
    }

    /// Runs `sql` on the keys in the range of `sweep`.
    pub(super) fn select_keys<T>(
        &mut self,
        sql: &str,
        sweep: &KeySweep,
        limit: usize,
        read: impl FnMut(&mut Row<'_>) -> T,
        goes_on: impl FnMut(&T) -> bool,
    ) -> Result<Vec<T>> {
        let above = |job: Option<JobId>| {
            let id = IdParts::split(job?.as_u128())?;
            let nonce = id.nonce + 1;
            Some(IdParts { nonce, ..id })
        };
        let first = IdParts {
            head: IdParts::first_head(sweep.from),
            nonce: i64::MIN,
        };
        let end = IdParts {
            head: IdParts::last_head(sweep.through),
            nonce: i64::MAX,
        };
        let from = above(sweep.after_job).map_or(first, |id| id.max(first));
        let to = above(sweep.through_job).map_or(end, |id| id.min(end));
        let space = sweep.space.code();
        let binds = params![space, from.head, from.nonce, to.head, to.nonce, limit];
        self.all_while(sql, binds, read, goes_on)
    }
}
