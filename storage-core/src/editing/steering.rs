//! An operator's changes that need an editor.

use super::follow_up::{Event, Fate, follow_up};
use super::removal::{self, Cause};
use crate::backend::history::unreported_attempt;
use crate::backend::{Edit, Editor, Hold, JobLock, StoredJob};
use crate::history::recorder::{self, After, Change};
use crate::policy::retention;
use crate::{AttemptVerdict, JobId, Released, Rescheduled, Result, Timestamp, When};

/// Finds `jobs`, and locks those that are not running. Whoever runs one would wait for the caller.
fn lock_unless_running(tx: &mut dyn Editor, jobs: &[JobId]) -> Result<(Timestamp, Vec<StoredJob>)> {
    let found = tx.find_jobs(jobs, JobLock::Unclaimed)?;
    let now = found.now;
    let has_lapsed = |it: &StoredJob| it.lease.is_some() && !it.is_running(now);
    let (lapsed, mut jobs): (Vec<_>, Vec<_>) = found.into_queued().partition(has_lapsed);
    if !lapsed.is_empty() {
        let ids = Vec::from_iter(lapsed.iter().map(|it| it.job.id));
        jobs.extend(tx.find_jobs(&ids, JobLock::All)?.into_queued());
    }
    Ok((now, jobs))
}

pub(crate) fn reschedule(tx: &mut dyn Editor, id: JobId, when: When) -> Result<Rescheduled> {
    let (now, mut found) = lock_unless_running(tx, &[id])?;
    let due = when.resolve(now);
    match found.pop() {
        None => Ok(Rescheduled::NotFound),
        Some(stored) if stored.is_running(now) => Ok(Rescheduled::Running),
        Some(stored) if stored.hold == Hold::Waiting => Ok(Rescheduled::WaitsForSteps),
        Some(mut stored) => {
            stored.job.due = due;
            put_back(tx, &stored, now)?;
            if stored.lease.is_some() && ends_once_requeued(tx, &stored)? {
                return Ok(Rescheduled::Ended);
            }
            Ok(Rescheduled::Due(due))
        }
    }
}

pub(crate) fn release(tx: &mut dyn Editor, id: JobId) -> Result<Released> {
    let found = tx.find_jobs(&[id], JobLock::All)?;
    let now = found.now;
    let Some(stored) = found.into_queued().next() else {
        return Ok(Released::NotFound);
    };
    if stored.lease.is_none() {
        return Ok(Released::NotRunning);
    }
    put_back(tx, &stored, now)?;
    Ok(match ends_once_requeued(tx, &stored)? {
        true => Released::Ended,
        false => Released::Available,
    })
}

/// Follows up on a job whose lease this transaction has ended.
fn ends_once_requeued(tx: &mut dyn Editor, stored: &StoredJob) -> Result<bool> {
    let event = Event {
        job: &stored.job,
        fate: Fate::Requeued,
    };
    Ok(!follow_up(tx, [event])?.is_empty())
}

/// Saves `stored` with no lease. If it had one, it gets that attempt back. A lease that had run out
/// counts as a lapse, as it would at the next claim.
fn put_back(tx: &mut dyn Editor, stored: &StoredJob, now: Timestamp) -> Result<()> {
    let mut job = stored.job.clone();
    if let Some(lease) = stored.lease {
        job.attempts = job.attempts.saturating_sub(1);
        job.lapses = job.lapses.saturating_add((!stored.is_running(now)).into());
        if let Some(retention) = retention::of(tx, job.kind.name())? {
            let mut attempt = unreported_attempt(tx, lease)?;
            attempt.verdict = match stored.is_running(now) {
                true => AttemptVerdict::Release,
                false => AttemptVerdict::Lapse,
            };
            let (attempt, after) = (Some(attempt), After::queued(&job, job.due.into()));
            recorder::record(
                tx,
                vec![Change {
                    retention,
                    attempt,
                    after,
                }],
            )?;
        }
    }
    tx.change(&[Edit::Save(job, None)], &[])
}

/// Cancels those of `jobs` that are not running, and returns how many. It locks them all before it
/// locks any workflow.
pub(crate) fn cancel_all(tx: &mut dyn Editor, jobs: &[JobId]) -> Result<usize> {
    let (now, mut jobs) = lock_unless_running(tx, jobs)?;
    jobs.retain(|stored| !stored.is_running(now));
    removal::remove(tx, &jobs, Cause::Cancelled)?;
    let fate = Fate::Dropped;
    follow_up(tx, jobs.iter().map(|it| Event { job: &it.job, fate }))?;
    Ok(jobs.len())
}
