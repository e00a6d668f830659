//! Pages and lookups inside a transaction.

use crate::backend::{Position, Scan};
use crate::store::cursor::Listing;
use crate::{
    DeadFilter, DeadLetter, DeadLetterId, Inspect, JobFilter, JobId, Key, Page, Paging, QueuedJob,
    Result, limits,
};

/// Listings and lookups, on any transaction.
pub trait InspectExt: Inspect {
    /// A page of the jobs that match, newest first.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Invalid`](crate::ErrorKind::Invalid) for a limit above 1,000, or a cursor from
    /// another listing or outbox.
    fn jobs(&mut self, filter: JobFilter, paging: Paging) -> Result<Page<QueuedJob>> {
        let (limit, outbox) = (page_limit(paging)?, self.outbox_id()?);
        let before = paging
            .after
            .map(|c| c.position_in(Listing::Jobs, outbox))
            .transpose()?;
        let rows = self.scan_jobs(&Scan::new(filter, before, limit + 1))?;
        Ok(Page::new(rows, limit, (Listing::Jobs, outbox), |row| {
            Position::from(&row.job)
        }))
    }

    /// The job `id`, while it is in the queue.
    ///
    /// # Errors
    ///
    /// If the store fails.
    fn job(&mut self, id: JobId) -> Result<Option<QueuedJob>> {
        let filter = JobFilter {
            id: Some(id),
            ..JobFilter::all()
        };
        Ok(self.scan_jobs(&Scan::new(filter, None, 1))?.pop())
    }

    /// The job that was put with the unique `key`, while it is in the queue.
    ///
    /// # Errors
    ///
    /// If `key` is not a valid [`Key`], or the store fails.
    fn job_by_key(&mut self, key: &str) -> Result<Option<QueuedJob>> {
        let filter = JobFilter {
            unique_key: Some(Key::new(key)?),
            ..JobFilter::all()
        };
        Ok(self.scan_jobs(&Scan::new(filter, None, 1))?.pop())
    }

    /// A page of the dead letters that match, newest first.
    ///
    /// # Errors
    ///
    /// As [`jobs`](Self::jobs).
    fn dead_letters(&mut self, filter: DeadFilter, paging: Paging) -> Result<Page<DeadLetter>> {
        let (limit, outbox) = (page_limit(paging)?, self.outbox_id()?);
        let cursor = paging
            .after
            .map(|c| c.position_in(Listing::Dead, outbox))
            .transpose()?;
        let rows = scan_by_age(self, filter, cursor, limit + 1)?;
        Ok(Page::new(rows, limit, (Listing::Dead, outbox), |row| {
            Position::from(row)
        }))
    }

    /// The dead letter `id`.
    ///
    /// # Errors
    ///
    /// If the store fails.
    fn dead_letter(&mut self, id: DeadLetterId) -> Result<Option<DeadLetter>> {
        Ok(self
            .scan_dead(&Scan::new(DeadFilter::one(id), None, 1))?
            .pop())
    }
}

impl<S: Inspect + ?Sized> InspectExt for S {}

fn page_limit(paging: Paging) -> Result<usize> {
    limits::at_most("the page", paging.limit, limits::PAGE_ROWS, "rows")?;
    Ok(if paging.limit == 0 { 10 } else { paging.limit })
}

/// Scans dead letters, with the filter's age turned into a bound on their position.
pub(crate) fn scan_by_age<S: Inspect + ?Sized>(
    store: &mut S,
    mut filter: DeadFilter,
    mut before: Option<Position>,
    limit: usize,
) -> Result<Vec<DeadLetter>> {
    if let Some(age) = filter.older_than.take() {
        let Some(time) = store.now()?.checked_sub(age) else {
            return Ok(Vec::new());
        };
        let bound = Position {
            time,
            id: u128::MAX,
        };
        before = Some(before.map_or(bound, |cursor| cursor.min(bound)));
    }
    store.scan_dead(&Scan::new(filter, before, limit))
}
