//! Pages of the queue, newest first.
//!
//! Most rows are in id order in the table itself. The few whose seq is not the head of their id are
//! in an index of their own, and a page merges the two.

use std::cmp::Reverse;

use storage_core::backend::{IdParts, KeySpace, Position, Scan, history};
use storage_core::{
    Error, ErrorKind, Job, JobFilter, JobId, JobState, Key, QueuedJob, Result, Timestamp, Token,
};

use super::query::{Bind, Row, params};
use super::rows::{ALL_IDS, Place, first_id_from, job_id, read_id, read_job};
use super::{BLOCKED, LEASED, Tables};

/// A key with fewer jobs than this is quicker to read whole than the index of all moved rows.
const FEW_JOBS: i64 = 256;

fn read_queued(row: &mut Row<'_>, now: Timestamp) -> QueuedJob {
    let (place, token) = (Place::read(row), Token::from_i64(row.int()));
    QueuedJob::new(read_job(row), place.state(now), place.lease_end()).with_token(token)
}

/// The first and last lane, and the first and last `ready_at`, of the jobs in `state`. The statement
/// counts a stopped job to the blocked lane.
fn ranges(state: Option<JobState>, now: Timestamp) -> Result<[i64; 4]> {
    let now = now.as_millis();
    Ok(match state {
        None => [i64::MIN, i64::MAX, i64::MIN, i64::MAX],
        Some(JobState::Processing) => [LEASED, LEASED, now + 1, i64::MAX],
        Some(JobState::Blocked) => [BLOCKED, BLOCKED, i64::MIN, i64::MAX],
        Some(JobState::Scheduled) => [LEASED + 1, BLOCKED - 1, now + 1, i64::MAX],
        Some(JobState::Available) => [LEASED, BLOCKED - 1, i64::MIN, now],
        Some(state) => {
            return Err(Error::classified(
                ErrorKind::Unsupported,
                format!("unknown state {state}"),
            ));
        }
    })
}

impl Tables<'_> {
    pub(in crate::store) fn scan_jobs(&mut self, scan: &Scan<JobFilter>) -> Result<Vec<QueuedJob>> {
        let (now, filter) = (self.now()?, &scan.filter);
        let only = match &filter.unique_key {
            Some(key) => Some(self.job_of_key(key)?),
            None => filter.id.map(Some),
        };
        let Some(only) = only else {
            return self.page(scan, now);
        };
        let found = only.map(|id| self.find(id, now)).transpose()?.flatten();
        let is_wanted = |found: &QueuedJob| {
            filter.matches(&found.job, found.state)
                && scan
                    .before
                    .is_none_or(|before| Position::from(&found.job) < before)
        };
        Ok(found.into_iter().filter(is_wanted).collect())
    }

    pub(in crate::store) fn job_of_key(&mut self, key: &Key) -> Result<Option<JobId>> {
        let binds = params![KeySpace::Job.code(), key];
        Ok(self.first(&self.sql.find_key, binds, read_id)?.map(job_id))
    }

    fn find(&mut self, id: JobId, now: Timestamp) -> Result<Option<QueuedJob>> {
        let Some(job) = self.locate(id)? else {
            return Ok(None);
        };
        self.job_at(job.seq, now)
    }

    pub(super) fn job_at(&mut self, seq: i64, now: Timestamp) -> Result<Option<QueuedJob>> {
        self.first(&self.sql.job, params![seq], |row| read_queued(row, now))
    }

    /// The same, if its end may have to be recorded.
    pub(super) fn job_for_history(&mut self, seq: i64, now: Timestamp) -> Result<Option<Job>> {
        if !history::is_in_use(self)? {
            return Ok(None);
        }
        Ok(self.job_at(seq, now)?.map(|queued| queued.job))
    }

    fn has_few_jobs(&mut self, key: &Key) -> Result<bool> {
        let jobs = self.scalar(&self.sql.count_key, params![key, FEW_JOBS])?;
        Ok(jobs < Some(FEW_JOBS))
    }

    /// Reads the rows one by one, so that the sort holds no payloads.
    fn moved_of_key(
        &mut self,
        binds: &[Bind<'_>],
        now: Timestamp,
        mut goes_on: impl FnMut(&QueuedJob) -> bool,
    ) -> Result<Vec<QueuedJob>> {
        let mut rows = Vec::new();
        for seq in self.all(&self.sql.moved_of_key, binds, |row| row.int())? {
            rows.extend(self.job_at(seq, now)?);
            if !rows.last().is_some_and(&mut goes_on) {
                break;
            }
        }
        Ok(rows)
    }

    fn page(&mut self, scan: &Scan<JobFilter>, now: Timestamp) -> Result<Vec<QueuedJob>> {
        let JobFilter {
            name,
            version,
            group,
            ordering_key: key,
            state,
            ..
        } = &scan.filter;
        let (name, group, key) = (name.as_ref(), group.as_ref(), key.as_ref());
        if name.is_some() && !self.exists(&self.sql.has_name, params![name, *version])? {
            return Ok(Vec::new());
        }
        let below = scan.before.map_or(ALL_IDS.1, first_id_from);
        let mut binds = params![name, *version, group, key].to_vec();
        binds.extend(ranges(*state, now)?.map(Into::into).iter().chain(params![
            below.head,
            below.nonce,
            scan.limit
        ]));
        let read = |row: &mut Row<'_>| read_queued(row, now);
        let fits = || {
            let mut fits = scan.page_filler();
            move |row: &QueuedJob| fits(row.job.payload.len())
        };
        let mut rows = match key {
            Some(key) if self.has_few_jobs(key)? => self.moved_of_key(&binds, now, fits())?,
            _ => self.all_while(&self.sql.list_moved, &binds, read, fits())?,
        };

        // Without a lower end, each page could walk over all the moved rows in search of others.
        let is_cut = rows.len() == scan.limit || !rows.iter().all(fits());
        let last = if is_cut { rows.last() } else { None };
        let last = last.and_then(|last| IdParts::split(last.job.id.as_u128()));
        binds.push(last.unwrap_or(ALL_IDS.0).head.into());
        let sql = match (key, group) {
            (Some(_), _) => &self.sql.list_key,
            (None, Some(_)) => &self.sql.list_group,
            (None, None) => &self.sql.list,
        };
        rows.extend(self.all_while(sql, &binds, read, fits())?);
        rows.sort_by_key(|row| Reverse(row.job.id));
        let mut fits = fits();
        let on_the_page = rows.iter().take_while(|row| fits(row)).count();
        rows.truncate(scan.limit.min(on_the_page + 1));
        Ok(rows)
    }
}
