//! Storing jobs and events.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use storage_core::backend::{CheckedEvent, CheckedJob, Hold, IdParts, IdSource};
use storage_core::{JobId, Receipt, Result, Timestamp};

use super::query::{Bind, params};
use super::rows::{job_id, read_id};
use super::sql::INSERT_SIZES;
use super::{BLOCKED, Tables, lane_of};

/// A job that will be stored, and where.
struct NewRow<'a> {
    job: &'a CheckedJob,
    seq: i64,
    id: IdParts,
}

impl NewRow<'_> {
    /// The id's head, if the seq cannot stand for it.
    fn own_head(&self) -> Option<i64> {
        (self.id.head != self.seq).then_some(self.id.head)
    }

    /// Whether one statement can store both.
    fn is_like(&self, next: &Self) -> bool {
        let (a, b) = (self.job, next.job);
        (&a.kind, a.priority, a.due, &a.group, &a.headers)
            == (&b.kind, b.priority, b.due, &b.group, &b.headers)
            && self.own_head() == next.own_head()
            && a.ordering_key.is_none()
            && b.ordering_key.is_none()
    }
}

impl Tables<'_> {
    pub(in crate::store) fn insert(&mut self, jobs: &[CheckedJob]) -> Result<Vec<Receipt>> {
        self.insert_with(jobs, Hold::None)
    }

    pub(super) fn insert_with(&mut self, jobs: &[CheckedJob], hold: Hold) -> Result<Vec<Receipt>> {
        let now = self.now()?;
        let (rows, receipts) = self.assign_rows(jobs, now)?;
        for alike in rows.chunk_by(NewRow::is_like) {
            self.insert_alike(alike, hold, now)?;
        }
        for NewRow { job, id, .. } in &rows {
            if let Some(unique) = &job.unique {
                let binds = params![
                    unique.space.code(),
                    &unique.key,
                    id.head,
                    id.nonce,
                    &unique.fingerprint[..]
                ];
                self.execute(&self.sql.insert_key, binds)?;
            }
        }
        self.made_work |= !rows.is_empty();
        Ok(receipts)
    }

    /// Decides what each job becomes. It only reads, so a conflict leaves nothing to undo.
    fn assign_rows<'j>(
        &mut self,
        jobs: &'j [CheckedJob],
        now: Timestamp,
    ) -> Result<(Vec<NewRow<'j>>, Vec<Receipt>)> {
        let mut seq = self.next_seq()?.max(IdParts::first_head(now));
        let (mut ids, mut keys) = (IdSource::new(now)?, HashMap::<_, (JobId, &[u8])>::new());
        let (mut rows, mut receipts) = (
            Vec::with_capacity(jobs.len()),
            Vec::with_capacity(jobs.len()),
        );
        for job in jobs {
            // Put order never follows the clock back, but an id always holds the time of its put.
            let id = IdParts {
                head: seq.min(IdParts::last_head(now)),
                nonce: ids.make().nonce,
            };
            if let Some(unique) = &job.unique {
                let repeat = match keys.entry((unique.space, &unique.key)) {
                    Entry::Occupied(earlier) => {
                        Some(unique.repeat_of(earlier.get().0, earlier.get().1))
                    }
                    Entry::Vacant(entry) => {
                        let binds = params![unique.space.code(), &unique.key];
                        let stored = self.first(&self.sql.find_key, binds, |row| {
                            unique.repeat_of(job_id(read_id(row)), &row.blob())
                        })?;
                        if stored.is_none() {
                            entry.insert((job_id(id), &unique.fingerprint));
                        }
                        stored
                    }
                };
                if let Some(receipt) = repeat {
                    receipts.push(receipt?);
                    continue;
                }
            }
            receipts.push(Receipt::created(job_id(id)));
            rows.push(NewRow { job, seq, id });
            seq = seq.saturating_add(1);
        }
        Ok((rows, receipts))
    }

    fn insert_alike(&mut self, mut rows: &[NewRow<'_>], hold: Hold, now: Timestamp) -> Result<()> {
        let Some(&NewRow { job, .. }) = rows.first() else {
            return Ok(());
        };
        let lane = match &job.ordering_key {
            _ if hold == Hold::Waiting => BLOCKED,
            Some(key) if self.exists(&self.sql.has_ordering_key, params![key])? => BLOCKED,
            _ => lane_of(job.priority),
        };
        let headers = job.headers.to_bytes();
        let mut binds = Vec::with_capacity(10 + 2 * rows.len().min(INSERT_SIZES[0]));
        for (size, sql) in INSERT_SIZES.into_iter().zip(&self.sql.insert) {
            while let Some((chunk, rest)) = rows.split_at_checked(size) {
                binds.clear();
                binds.extend_from_slice(params![
                    chunk[0].seq,
                    chunk[0].own_head(),
                    lane,
                    job.due.resolve(now),
                    job.kind.name(),
                    job.kind.version(),
                    job.priority.rank(),
                    job.ordering_key.as_ref(),
                    job.group.as_ref(),
                    (!headers.is_empty()).then_some(&headers[..]),
                ]);
                binds.extend(
                    chunk
                        .iter()
                        .flat_map(|row| [Bind::Int(row.id.nonce), Bind::Blob(&row.job.payload)]),
                );
                self.execute(sql, &binds)?;
                rows = rest;
            }
        }
        Ok(())
    }

    pub(in crate::store) fn insert_event(&mut self, event: &CheckedEvent) -> Result<Receipt> {
        let receipt = self.insert(std::slice::from_ref(&event.job))?[0];
        if receipt.created
            && let Some(id) = IdParts::split(receipt.id.as_u128())
        {
            for (number, page) in event.pages.iter().enumerate() {
                self.execute(
                    &self.sql.insert_page,
                    params![id.head, id.nonce, number, &page[..]],
                )?;
            }
        }
        Ok(receipt)
    }

    pub(in crate::store) fn take_page(&mut self, job: JobId) -> Result<Option<Vec<u8>>> {
        let Some(id) = IdParts::split(job.as_u128()) else {
            return Ok(None);
        };
        let first = self.first(&self.sql.first_page, params![id.head, id.nonce], |row| {
            (row.int(), row.blob())
        })?;
        let Some((rowid, page)) = first else {
            return Ok(None);
        };
        self.execute(&self.sql.delete_page, params![rowid])?;
        Ok(Some(page))
    }
}
