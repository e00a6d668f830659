//! Changing jobs where they stand. There is one writer at a time, so a lock is a read.

use storage_core::backend::{
    CheckedJob, Edit, Editor, FoundJobs, Hold, IdParts, JobLock, KeySpace, LockedRecords,
    LockedValue, Presence, ReadRecords, RecordChange, RecordKey, RecordLock, RecordStore,
    StoredJob,
};
use storage_core::{Job, JobId, Key, Receipt, Result, Token};

use super::query::{Row, params};
use super::rows::{Place, read_job};
use super::{BLOCKED, Tables};

fn read_stored(row: &mut Row<'_>) -> StoredJob {
    let (place, token, job) = (Place::read(row), Token::from_i64(row.int()), read_job(row));
    let hold = if place.is_stopped() {
        Hold::Stopped
    } else if place.lane == BLOCKED && job.ordering_key.is_none() {
        Hold::Waiting
    } else {
        Hold::None
    };
    StoredJob::new(job, token.zip(place.lease_end()), hold)
}

impl Editor for Tables<'_> {
    fn insert_jobs(&mut self, jobs: &[CheckedJob], hold: Hold) -> Result<Vec<Receipt>> {
        self.insert_with(jobs, hold)
    }

    fn find_jobs(&mut self, jobs: &[JobId], _lock: JobLock) -> Result<FoundJobs> {
        let now = self.now()?;
        let find = |job: &JobId| {
            let Some(id) = IdParts::split(job.as_u128()) else {
                return Ok(Presence::Gone);
            };
            Ok(match self.find_job(id)? {
                Some(stored) => Presence::Queued(stored),
                None if self.exists(&self.sql.is_dead, params![id.head, id.nonce])? => {
                    Presence::Dead
                }
                None => Presence::Gone,
            })
        };
        Ok(FoundJobs::new(
            now,
            jobs.iter().map(find).collect::<Result<_>>()?,
        ))
    }

    fn payload_of(&mut self, job: JobId) -> Result<Option<Vec<u8>>> {
        match self.locate(job)? {
            Some(job) => self.first(&self.sql.payload, params![job.seq], |row| row.blob()),
            None => Ok(None),
        }
    }

    fn lock_records(&mut self, keys: &[RecordKey], _lock: RecordLock) -> Result<LockedRecords> {
        let found = self.get(keys)?;
        let values = found.values.into_iter().map(Option::unwrap_or_default);
        Ok(LockedRecords::new(
            found.now,
            values.map(LockedValue::Value).collect(),
        ))
    }

    fn change(&mut self, edits: &[Edit], records: &[RecordChange]) -> Result<()> {
        self.made_work |= !edits.is_empty();
        edits.iter().try_for_each(|edit| self.edit_job(edit))?;
        self.apply(records)
    }

    fn forget_key(&mut self, key: &Key) -> Result<bool> {
        Ok(self.execute(&self.sql.forget_key, params![KeySpace::Job.code(), key])? > 0)
    }
}

impl Tables<'_> {
    pub(in crate::store) fn edit(
        &mut self,
        work: &mut dyn FnMut(&mut dyn Editor) -> Result<()>,
    ) -> Result<()> {
        self.require_format_2()?;
        work(self)
    }

    pub(super) fn find_job(&mut self, id: IdParts) -> Result<Option<StoredJob>> {
        self.first(&self.sql.find_job, params![id.head, id.nonce], read_stored)
    }

    fn edit_job(&mut self, edit: &Edit) -> Result<()> {
        let id = match edit {
            Edit::Unblock(job) => return self.unblock(job),
            Edit::Save(job, _) => job.id,
            Edit::Stop(id) | Edit::Remove(id) | Edit::Bury(id, _) => *id,
        };
        let Some(row) = self.locate(id)? else {
            return Ok(());
        };
        match edit {
            Edit::Save(job, payload) => self.save(row.seq, job, payload.as_deref()),
            Edit::Stop(_) => self.execute(&self.sql.stop, params![row.seq]).map(drop),
            Edit::Remove(_) => self.delete(&row),
            Edit::Bury(_, reason) => {
                let now = self.now()?;
                self.bury(row.seq, reason, now)
            }
            Edit::Unblock(_) => Ok(()),
        }
    }

    fn save(&mut self, seq: i64, job: &Job, payload: Option<&[u8]>) -> Result<()> {
        let headers = job.headers.to_bytes();
        let binds = params![
            seq,
            job.due,
            job.attempts,
            job.lapses,
            job.last_error.as_ref(),
            (!headers.is_empty()).then_some(&headers[..]),
            payload,
        ];
        self.execute(&self.sql.save, binds).map(drop)
    }

    fn unblock(&mut self, job: &Job) -> Result<()> {
        let Some(id) = IdParts::split(job.id.as_u128()) else {
            return Ok(());
        };
        let headers = job.headers.to_bytes();
        let headers = (!headers.is_empty()).then_some(&headers[..]);
        let unblock = |tables: &mut Self, seq: i64| {
            tables.execute(
                &tables.sql.unblock,
                params![seq, id.nonce, job.due, headers],
            )
        };
        // Nearly every job is in the row that its id names.
        let mut seq = id.head;
        if unblock(self, seq)? == 0 {
            let Some(row) = self.locate(job.id)? else {
                return Ok(());
            };
            seq = row.seq;
            unblock(self, seq)?;
        }
        if let Some(key) = &job.ordering_key {
            let is_blocked = self.exists(&self.sql.has_ordering_key, params![key])?;
            let last = self.next_seq()?;
            self.execute(
                &self.sql.join_key,
                params![seq, last, key, i64::from(is_blocked)],
            )?;
        }
        Ok(())
    }
}
