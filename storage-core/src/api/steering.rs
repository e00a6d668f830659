//! Moving, releasing, cancelling and replaying, inside a transaction.

use std::cmp::Reverse;

use crate::backend::{Position, Scan, Sweep};
use crate::editing::steering;
use crate::job::new_job::check_due;
use crate::store::editor::edit;
use crate::store::records::unless_lacking;
use crate::workflow::definition::check_id;
use crate::workflow::steering::{self as workflow, Cancel, DeadMembers};
use crate::{
    Cancelled, DeadFilter, DeadLetter, DeadLetterStore, Inspect, InspectExt, JobFilter, JobId, Key,
    Released, Rescheduled, Result, Steer, Store, Timestamp, When,
};

/// One batch of a cancel takes at most this many jobs, and reads at most this much of payloads.
const BATCH: usize = 500;
const BATCH_BYTES: usize = 4 << 20;

/// The namesakes of calls on [`Outbox`](crate::Outbox), on any write transaction or borrowed
/// connection. They commit or roll back with it, so one that works through many jobs does all of
/// them in it.
///
/// # Errors
///
/// [`Invalid`](crate::ErrorKind::Invalid) writes nothing and leaves the transaction usable. So do
/// [`Unsupported`](crate::ErrorKind::Unsupported), on a backend with no
/// [editor](crate::Store::edit), and [`NotMigrated`](crate::ErrorKind::NotMigrated), on format 1.
/// `cancel_all`, `cancel_jobs` and the replays of one job need neither.
#[allow(clippy::missing_errors_doc, reason = "stated once, on the trait")]
pub trait SteerExt: Store + Steer + DeadLetterStore + Inspect {
    /// Moves the job `id` to another due time.
    fn reschedule(&mut self, id: JobId, when: impl Into<When>) -> Result<Rescheduled> {
        let when = check_due(when.into())?;
        edit(self, |tx| steering::reschedule(tx, id, when))
    }

    /// Ends the lease on the job `id` now.
    fn release(&mut self, id: JobId) -> Result<Released> {
        edit(self, |tx| steering::release(tx, id))
    }

    /// Forgets one unique key. False if it was not known.
    fn forget_key(&mut self, key: &str) -> Result<bool> {
        let key = Key::named("the unique key", key)?;
        edit(self, |tx| tx.forget_key(&key))
    }

    /// Cancels the jobs that match and are not running, and returns how many.
    fn cancel_all(&mut self, filter: JobFilter) -> Result<usize> {
        let (mut rest, mut cancelled) = (Some(Cancellation::new(self, filter)?), 0);
        while let Some(cancellation) = rest {
            let jobs;
            (jobs, rest) = cancellation.next(self)?;
            cancelled += cancel_each(self, &jobs)?;
        }
        Ok(cancelled)
    }

    /// Cancels those of `jobs` that are queued and not running, and returns how many. It is quicker
    /// than a cancel for each.
    fn cancel_jobs(&mut self, jobs: &[JobId]) -> Result<usize> {
        let mut jobs = jobs.to_vec();
        jobs.sort_unstable_by_key(|&job| Reverse(job));
        jobs.dedup();
        jobs.chunks(BATCH).map(|it| cancel_each(self, it)).sum()
    }

    /// Puts the dead job `id` back. False if it is not in the dead letters.
    fn replay_job(&mut self, id: JobId) -> Result<bool> {
        let letter = self.dead_letter_of(id)?;
        Ok(replay(self, letter)?.is_some())
    }

    /// Puts back the dead job that was put with the unique `key`, and returns its id.
    fn replay_by_key(&mut self, key: &str) -> Result<Option<JobId>> {
        let letter = self.dead_letter_by_key(key)?;
        replay(self, letter)
    }

    /// Cancels the workflow `id`. False if it is unknown, has ended or was cancelled before.
    fn cancel_workflow(&mut self, id: &str) -> Result<bool> {
        let id = check_id(id)?;
        edit(self, |tx| {
            let cancel = workflow::cancel(tx, &id)?;
            while cancel == Cancel::Begun && workflow::go_on(tx, &id)? {}
            Ok(cancel != Cancel::Needless)
        })
    }

    /// Replays the dead jobs of the workflow `id`, and returns how many. `None` if it is unknown.
    fn replay_workflow(&mut self, id: &str) -> Result<Option<usize>> {
        let id = check_id(id)?;
        let Some(mut dead) = edit(self, |tx| DeadMembers::of(tx, &id))? else {
            return Ok(None);
        };
        let mut replayed = 0;
        while let Some(jobs) = edit(self, |tx| dead.next(tx))? {
            for job in jobs {
                replayed += usize::from(self.replay_job(job)?);
            }
        }
        Ok(Some(replayed))
    }
}

impl<S: Store + Steer + DeadLetterStore + Inspect + ?Sized> SteerExt for S {}

/// Replays `letter`, and returns its job unless another caller was quicker.
pub(super) fn replay<S>(tx: &mut S, letter: Option<DeadLetter>) -> Result<Option<JobId>>
where
    S: DeadLetterStore + ?Sized,
{
    let Some(letter) = letter else {
        return Ok(None);
    };
    let sweep = Sweep::new(DeadFilter::one(letter.id), (&letter).into(), 1);
    Ok(tx.replay_batch(&sweep)?.first().map(|_| letter.job.id))
}

/// The jobs that a cancel by filter has yet to look at. It goes from the newest to the oldest, so
/// that no job of an ordering key is let go before it is cancelled.
#[derive(Debug)]
pub(super) struct Cancellation(Scan<JobFilter>);

impl Cancellation {
    /// Of the jobs that are in the queue now.
    pub(super) fn new<T: Inspect + ?Sized>(tx: &mut T, filter: JobFilter) -> Result<Self> {
        let newest = tx.scan_jobs(&Scan::new(JobFilter::all(), None, 1))?.pop();
        let newest = newest.map(|row| Position::from(&row.job));
        let above = |it: Position| Position {
            id: it.id.saturating_add(1),
            ..it
        };
        let nothing = Position {
            time: Timestamp::MIN,
            id: 0,
        };
        let mut scan = Scan::new(filter, Some(newest.map_or(nothing, above)), BATCH);
        scan.byte_budget = BATCH_BYTES;
        Ok(Self(scan))
    }

    pub(super) fn stay_below(&mut self, bound: Position) {
        self.0.before = self.0.before.min(Some(bound));
    }

    /// The next batch, and what is left after it.
    pub(super) fn next<T>(mut self, tx: &mut T) -> Result<(Vec<JobId>, Option<Self>)>
    where
        T: Inspect + ?Sized,
    {
        let rows = tx.scan_jobs(&self.0)?;
        let last = rows.last().map(|row| Position::from(&row.job));
        let jobs = rows.iter().map(|row| row.job.id).collect();
        // A row with a damaged id can be listed again and again.
        let has_moved = last.is_some() && last < self.0.before;
        self.0.before = last;
        Ok((jobs, has_moved.then_some(self)))
    }
}

/// Returns how many of `jobs` it has removed.
pub(super) fn cancel_each<S: Store + Steer + ?Sized>(tx: &mut S, jobs: &[JobId]) -> Result<usize> {
    if jobs.is_empty() {
        return Ok(0);
    }
    if let Some(cancelled) = unless_lacking(edit(tx, |tx| steering::cancel_all(tx, jobs)))? {
        return Ok(cancelled);
    }
    let cancel = |&job: &JobId| Ok(usize::from(tx.cancel(job, false)? == Cancelled::Removed));
    jobs.iter().map(cancel).sum()
}
