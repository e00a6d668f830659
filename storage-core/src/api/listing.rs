//! Pages and lookups inside a transaction.

use crate::backend::{Position, Scan};
use crate::store::cursor::Listing;
use crate::{
    DeadFilter, DeadLetter, DeadLetterId, Inspect, Job, JobFilter, JobId, Key, Page, Paging,
    QueuedJob, Result, limits,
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
        let listing = (Listing::Jobs, self.outbox_id()?);
        let scan = page_scan(filter, paging, listing)?;
        let rows = self.scan_jobs(&scan)?;
        let length = page_length(&scan, rows.iter().map(|row| &row.job));
        Ok(Page::new(rows, length, listing, |row| (&row.job).into()))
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
        let listing = (Listing::Dead, self.outbox_id()?);
        let scan = page_scan(filter, paging, listing)?;
        let rows = scan_by_age(self, scan.clone())?;
        let length = page_length(&scan, rows.iter().map(|row| &row.job));
        Ok(Page::new(rows, length, listing, |row| row.into()))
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

/// Asks for one row more than the page, to learn whether there is a next.
fn page_scan<F>(filter: F, paging: Paging, (listing, outbox): (Listing, u64)) -> Result<Scan<F>> {
    limits::at_most("the page", paging.limit, limits::PAGE_ROWS, "rows")?;
    let before = paging.after.map(|it| it.position_in(listing, outbox));
    Ok(Scan {
        filter,
        before: before.transpose()?,
        limit: 1 + if paging.limit == 0 { 10 } else { paging.limit },
        byte_budget: paging.byte_budget.unwrap_or(usize::MAX),
    })
}

fn page_length<'a, F>(scan: &Scan<F>, jobs: impl Iterator<Item = &'a Job>) -> usize {
    let mut fits = scan.page_filler();
    let jobs = jobs.take(scan.limit - 1);
    jobs.take_while(|job| fits(job.payload.len())).count()
}

/// Scans dead letters, with the filter's age turned into a bound on their position.
pub(crate) fn scan_by_age<S: Inspect + ?Sized>(
    store: &mut S,
    mut scan: Scan<DeadFilter>,
) -> Result<Vec<DeadLetter>> {
    if let Some(age) = scan.filter.older_than.take() {
        let Some(time) = store.now()?.checked_sub(age) else {
            return Ok(Vec::new());
        };
        let bound = Position {
            time,
            id: u128::MAX,
        };
        scan.before = Some(scan.before.map_or(bound, |cursor| cursor.min(bound)));
    }
    store.scan_dead(&scan)
}
