//! What must happen together with a change to a marked job.

use super::{coalescing, expiry};
use crate::backend::{Edit, Editor, JobLock};
use crate::job::marks::Marks;
use crate::workflow::members::{self, Addition};
use crate::{Job, JobId, Result};

/// What became of a job.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Fate<'a> {
    Done {
        result: Option<&'a [u8]>,
        additions: &'a [Addition],
    },
    Dead,
    /// It was cancelled, purged or dropped.
    Dropped,
    /// It was retried, deferred or released.
    Requeued,
    /// It was retried at the end of time, and is to hold its ordering key.
    Stopped,
    Replayed,
}

impl Fate<'_> {
    pub(crate) fn is_queued(self) -> bool {
        matches!(self, Self::Requeued | Self::Stopped | Self::Replayed)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Event<'a> {
    /// Only its id, kind and headers count.
    pub(crate) job: &'a Job,
    pub(crate) fate: Fate<'a>,
}

/// Follows up on `events`, which this transaction has brought about. It returns the jobs that had
/// gone back in line, and that it has ended.
pub(crate) fn follow_up<'a>(
    tx: &mut dyn Editor,
    events: impl IntoIterator<Item = Event<'a>>,
) -> Result<Vec<JobId>> {
    let mut events = Vec::from_iter(events);
    let requeued = Vec::from_iter((0..events.len()).filter(|&n| events[n].fate.is_queued()));
    follow_without_counting(tx, &mut events)?;
    members::count(tx, &events)?;
    let ended = requeued
        .into_iter()
        .filter(|&n| !events[n].fate.is_queued());
    Ok(ended.map(|n| events[n].job.id).collect())
}

/// All of [`follow_up`] that locks no workflow. A requeued job that it ends gets that as its fate.
///
/// The members that a transaction has ended must then be counted in one call. A count looks other
/// members up, and would take one that has gone uncounted for done, with no result and no additions.
pub(crate) fn follow_without_counting(tx: &mut dyn Editor, events: &mut [Event<'_>]) -> Result<()> {
    stop_and_clear(tx, events)?;
    expiry::follow(tx, events)?;
    coalescing::follow(tx, events)?;
    members::drop_cancelled(tx, events)
}

/// Stops the jobs that are to hold their keys, and takes from each replayed job its expiry and its
/// coalescing key.
fn stop_and_clear(tx: &mut dyn Editor, events: &[Event<'_>]) -> Result<()> {
    let (mut edits, mut replayed, mut expiries) = (Vec::new(), Vec::new(), Vec::new());
    for Event { job, fate } in events {
        match fate {
            Fate::Stopped => edits.push(Edit::Stop(job.id)),
            Fate::Replayed if job.expires_at().is_some() || job.coalescing_key().is_some() => {
                replayed.push(job.id);
                expiries.extend(expiry::unschedule(job));
            }
            _ => {}
        }
    }
    if !replayed.is_empty() {
        for mut stored in tx.find_jobs(&replayed, JobLock::All)?.into_queued() {
            let headers = &stored.job.headers;
            let member = headers.marks().member;
            stored.job.headers = headers.with_marks(Marks {
                member,
                ..Marks::default()
            });
            edits.push(Edit::Save(stored.job, None));
        }
    }
    if edits.is_empty() {
        return Ok(());
    }
    tx.change(&edits, &expiries)
}
