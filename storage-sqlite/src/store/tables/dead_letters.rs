//! Into the dead letters, and out again.

use storage_core::backend::{IdParts, IdSource, Position, RowReader, Scan, Sweep, history, marked};
use storage_core::{
    DeadFilter, DeadLetter, DeadLetterId, ErrorText, Job, JobId, Result, Timestamp,
};

use super::Tables;
use super::query::{Row, params};
use super::rows::{
    ALL_IDS, first_id_above, first_id_from, job_id, read_id, read_job, read_job_with_id,
};

/// A dead letter that a sweep takes.
struct Swept {
    rowid: i64,
    id: IdParts,
    job: IdParts,
    /// The job without its payload, if it has marks.
    marked: Option<Job>,
}

fn read_letter(row: &mut Row<'_>) -> DeadLetter {
    let (id, reason) = (read_id(row), RowReader::new().error_text(&row.blob()));
    let own_id = DeadLetterId::from_u128(id.join());
    DeadLetter::new(own_id, id.time(), reason, read_job(row))
}

/// The first id in the range of `sweep`, and the first above it.
pub(super) fn ids_of(sweep: &Sweep) -> (IdParts, IdParts) {
    (
        sweep.after.map_or(ALL_IDS.0, first_id_above),
        first_id_above(sweep.through),
    )
}

impl Tables<'_> {
    /// Moves the job at `seq` to the dead letters.
    pub(super) fn bury(&mut self, seq: i64, reason: &ErrorText, now: Timestamp) -> Result<()> {
        let mut ids = IdSource::new(now)?;
        if let Some(head) = self.scalar(&self.sql.last_death, params![IdParts::last_head(now)])? {
            ids.resume_after(head);
        }
        let id = ids.make();
        self.execute(&self.sql.bury, params![seq, id.head, id.nonce, reason])?;
        self.dequeue(seq)
    }

    pub(in crate::store) fn replay_batch(&mut self, sweep: &Sweep) -> Result<Vec<Position>> {
        let (now, mut seq) = (self.now()?, self.next_seq()?);
        let (mut jobs, mut with_marks) = (Vec::new(), Vec::new());
        let positions = self.sweep(sweep, |tables, letter| {
            jobs.push(job_id(letter.job));
            with_marks.extend(letter.marked.clone());
            let is_blocked = tables.exists(&tables.sql.is_key_taken, params![letter.rowid])?;
            tables.execute(
                &tables.sql.revive,
                params![letter.rowid, seq, now, i64::from(is_blocked)],
            )?;
            (seq, tables.made_work) = (seq.saturating_add(1), true);
            Ok(())
        })?;
        history::replayed(self, &jobs)?;
        marked::replayed(self, &with_marks).map(|()| positions)
    }

    pub(in crate::store) fn purge_batch(&mut self, sweep: &Sweep) -> Result<Vec<Position>> {
        let mut with_marks = Vec::new();
        let positions = self.sweep(sweep, |tables, Swept { job, marked, .. }| {
            with_marks.extend(marked.clone());
            tables
                .execute(&tables.sql.delete_pages, params![job.head, job.nonce])
                .map(drop)
        })?;
        marked::removed(self, &with_marks).map(|()| positions)
    }

    /// Hands each dead letter of the batch to `dispose`, oldest first, and then deletes it.
    fn sweep(
        &mut self,
        sweep: &Sweep,
        mut dispose: impl FnMut(&mut Self, &Swept) -> Result<()>,
    ) -> Result<Vec<Position>> {
        let read = |row: &mut Row<'_>| {
            let (rowid, id, job) = (row.int(), read_id(row), read_id(row));
            let marked = Some(read_job_with_id(job, row)).filter(|it| it.headers.has_marks());
            Swept {
                rowid,
                id,
                job,
                marked,
            }
        };
        let (sql, filter) = (&self.sql.sweep, &sweep.filter);
        let letters = self.select_dead(sql, filter, ids_of(sweep), sweep.limit, read, |_| true)?;
        let take = |letter: &Swept| {
            dispose(self, letter)?;
            self.execute(&self.sql.delete_dead, params![letter.rowid])?;
            Ok(Position {
                time: letter.id.time(),
                id: letter.id.join(),
            })
        };
        letters.iter().map(take).collect()
    }

    pub(in crate::store) fn scan_dead(
        &mut self,
        scan: &Scan<DeadFilter>,
    ) -> Result<Vec<DeadLetter>> {
        let ids = (ALL_IDS.0, scan.before.map_or(ALL_IDS.1, first_id_from));
        let (sql, mut fits) = (&self.sql.list_dead, scan.page_filler());
        self.select_dead(sql, &scan.filter, ids, scan.limit, read_letter, |letter| {
            fits(letter.job.payload.len())
        })
    }

    pub(in crate::store) fn dead_letter_of(&mut self, id: JobId) -> Result<Option<DeadLetter>> {
        let Some(id) = IdParts::split(id.as_u128()) else {
            return Ok(None);
        };
        self.first(
            &self.sql.dead_of_job,
            params![id.head, id.nonce],
            read_letter,
        )
    }

    /// Runs `sql` with the filter, and with the ids from `from` up to but not `to`.
    pub(super) fn select_dead<T>(
        &mut self,
        sql: &str,
        filter: &DeadFilter,
        (mut from, mut to): (IdParts, IdParts),
        limit: usize,
        read: impl FnMut(&mut Row<'_>) -> T,
        goes_on: impl FnMut(&T) -> bool,
    ) -> Result<Vec<T>> {
        if let Some(id) = filter.id {
            let Some(id) = IdParts::split(id.as_u128()) else {
                return Ok(Vec::new());
            };
            (from, to) = (
                from.max(id),
                to.min(IdParts {
                    nonce: id.nonce + 1,
                    ..id
                }),
            );
        }
        let (name, group, key) = (
            filter.name.as_ref(),
            filter.group.as_ref(),
            filter.ordering_key.as_ref(),
        );
        let binds = params![
            name,
            filter.version,
            group,
            key,
            from.head,
            from.nonce,
            to.head,
            to.nonce,
            limit
        ];
        self.all_while(sql, binds, read, goes_on)
    }
}
