//! Pages and lookups inside a transaction.

use super::history;
use super::workers::forget_unlisted;
use crate::backend::{Position, Scan};
use crate::store::cursor::Listing;
use crate::{
    DeadFilter, DeadLetter, DeadLetterId, HistoryFilter, Inspect, Job, JobFilter, JobId, JobRecord,
    Key, Page, Paging, QueuedJob, Result, limits,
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
        let mut rows = self.scan_jobs(&scan)?;
        forget_unlisted(self, &mut rows)?;
        let length = page_length(&scan, rows.iter().map(|row| &row.job));
        Ok(Page::new(rows, length, listing, |row| (&row.job).into()))
    }

    /// The job `id`, while it is in the queue.
    ///
    /// # Errors
    ///
    /// If the store fails.
    fn job(&mut self, id: JobId) -> Result<Option<QueuedJob>> {
        let mut job = unchecked_job(self, id)?;
        forget_unlisted(self, job.as_mut_slice())?;
        Ok(job)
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
        let mut job = self.scan_jobs(&Scan::new(filter, None, 1))?.pop();
        forget_unlisted(self, job.as_mut_slice())?;
        Ok(job)
    }

    /// All that is known of the job `id`, whether it is queued, dead or in the history.
    ///
    /// # Errors
    ///
    /// If the store fails.
    fn find_job(&mut self, id: JobId) -> Result<Option<JobRecord>> {
        history::find(self, id)
    }

    /// A page of the ended jobs that match, the last to end first. A byte budget counts each whole
    /// record.
    ///
    /// # Errors
    ///
    /// As [`jobs`](Self::jobs). It is [`Unsupported`](crate::ErrorKind::Unsupported) on a backend
    /// without history, and [`NotMigrated`](crate::ErrorKind::NotMigrated) on format 1.
    fn job_history(&mut self, filter: HistoryFilter, paging: Paging) -> Result<Page<JobRecord>> {
        history::page(self, filter, paging)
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

/// The job `id`, with the worker that its token names, listed or not.
pub(super) fn unchecked_job<S: Inspect + ?Sized>(
    tx: &mut S,
    id: JobId,
) -> Result<Option<QueuedJob>> {
    let filter = JobFilter {
        id: Some(id),
        ..JobFilter::all()
    };
    Ok(tx.scan_jobs(&Scan::new(filter, None, 1))?.pop())
}

/// Asks for one row more than the page, to learn whether there is a next.
pub(super) fn page_scan<F>(
    filter: F,
    paging: Paging,
    (listing, outbox): (Listing, u64),
) -> Result<Scan<F>> {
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
