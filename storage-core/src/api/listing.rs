//! Pages and lookups inside a transaction.

use super::history;
use super::workers::forget_unlisted;
use crate::backend::{Position, Scan};
use crate::store::cursor::Listing;
use crate::store::records::{read_records_of, unless_lacking};
use crate::workflow::definition::{check_id, check_step_name};
use crate::workflow::reading;
use crate::{
    Blocker, DeadFilter, DeadLetter, DeadLetterId, HistoryFilter, Inspect, Job, JobFilter, JobId,
    JobRecord, Key, Page, Paging, QueuedJob, Result, StepResult, WorkflowStatus, WorkflowSummary,
    limits,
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
        explain(self, &mut rows)?;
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
        explain(self, job.as_mut_slice())?;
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
        explain(self, job.as_mut_slice())?;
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

    /// The dead letter of the job that was put with the unique `key`.
    ///
    /// # Errors
    ///
    /// If `key` is not a valid [`Key`], or as [`Inspect::job_of_key`].
    fn dead_letter_by_key(&mut self, key: &str) -> Result<Option<DeadLetter>> {
        match self.job_of_key(&Key::new(key)?)? {
            Some(job) => self.dead_letter_of(job),
            None => Ok(None),
        }
    }

    /// The workflow `id`, with the counts of its steps.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) on a backend without records, and
    /// [`NotMigrated`](crate::ErrorKind::NotMigrated) on format 1.
    fn workflow(&mut self, id: &str) -> Result<Option<WorkflowStatus>> {
        reading::status(read_records_of(self)?, &check_id(id)?)
    }

    /// A page of the workflows, newest first.
    ///
    /// # Errors
    ///
    /// As [`jobs`](Self::jobs) and [`workflow`](Self::workflow).
    fn workflows(&mut self, paging: Paging) -> Result<Page<WorkflowSummary>> {
        let listing = (Listing::Workflows, self.outbox_id()?);
        let scan = page_scan((), paging, listing)?;
        let (rows, next) = reading::list(read_records_of(self)?, &scan)?;
        Ok(Page::from_rows(rows, next, listing))
    }

    /// A page of the results that the jobs of `step` have left, in the order of their puts. A page
    /// has at most 16 MiB unless it is given a byte budget, so a short one need not be the last.
    ///
    /// # Errors
    ///
    /// As [`workflows`](Self::workflows). An unknown workflow or step is
    /// [`Invalid`](crate::ErrorKind::Invalid).
    fn step_results(
        &mut self,
        workflow: &str,
        step: &str,
        paging: Paging,
    ) -> Result<Page<StepResult>> {
        let (id, step) = (check_id(workflow)?, check_step_name(step)?);
        let listing = (Listing::Results, self.outbox_id()?);
        let scan = page_scan((), paging, listing)?;
        let (rows, next) = reading::results(read_records_of(self)?, &id, &step, &scan)?;
        Ok(Page::from_rows(rows, next, listing))
    }
}

impl<S: Inspect + ?Sized> InspectExt for S {}

/// Completes what a backend has said of `jobs`: who holds them, and what they wait for.
pub(super) fn explain<S: Inspect + ?Sized>(tx: &mut S, jobs: &mut [QueuedJob]) -> Result<()> {
    forget_unlisted(tx, jobs)?;
    if jobs
        .iter()
        .any(|it| matches!(it.blocked_by, Some(Blocker::Steps(_))))
    {
        unless_lacking(read_records_of(tx).and_then(|it| reading::name_awaited_steps(it, jobs)))?;
    }
    Ok(())
}

/// The job `id`, with the worker that its token names, listed or not.
pub(crate) fn unchecked_job<S: Inspect + ?Sized>(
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
