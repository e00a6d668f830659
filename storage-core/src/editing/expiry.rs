//! Ending the jobs whose expiry has come.
//!
//! A worker only refuses to start such a job, and gives it back. Whether that or housekeeping finds
//! it, it ends here. A job's item on the agenda is what confirms its mark.

use std::collections::BTreeMap;

use super::agenda::Item;
use super::follow_up::{Event, Fate, follow_up};
use super::removal::{self, Cause};
use crate::backend::{Edit, Editor, JobLock, Presence, RecordChange, StoredJob};
use crate::job::marks::Marks;
use crate::workflow::members;
use crate::{DeadLetter, ErrorText, Job, JobId, Result, Timestamp};

const REASON: &str = "expired at ";

pub(super) fn reason(job: &Job) -> ErrorText {
    let time = job.expires_at().unwrap_or(Timestamp::MIN);
    ErrorText::new(match &job.last_error {
        Some(error) => format!("{REASON}{time}, after: {error}"),
        None => format!("{REASON}{time}"),
    })
}

/// Whether `letter` is that of a job that expired.
pub(crate) fn has_expired(letter: &DeadLetter) -> bool {
    letter.reason.as_str().starts_with(REASON) && is_past(&letter.job, letter.died_at)
}

pub(crate) fn is_past(job: &Job, now: Timestamp) -> bool {
    job.expires_at().is_some_and(|time| time <= now)
}

pub(super) fn unschedule(job: &Job) -> Option<RecordChange> {
    Some(Item::Expiry(job.id).remove(job.expires_at()?))
}

fn expire(tx: &mut dyn Editor, jobs: &[StoredJob]) -> Result<Vec<Fate<'static>>> {
    removal::remove(tx, jobs, Cause::Expired)?;
    let fate = |stored: &StoredJob| {
        tracing::warn!(job = %stored.job.id, name = %stored.job.kind.name(), "a job has expired");
        match Cause::Expired.leaves_dead_letter(stored) {
            true => Fate::Dead,
            false => Fate::Dropped,
        }
    };
    Ok(jobs.iter().map(fate).collect())
}

/// Ends the jobs that went back in line too late, and takes those that have left off the agenda.
pub(super) fn follow(tx: &mut dyn Editor, events: &mut [Event<'_>]) -> Result<()> {
    let have_left = events.iter().filter(|event| !event.fate.is_queued());
    let changes = Vec::from_iter(have_left.filter_map(|event| unschedule(event.job)));
    if !changes.is_empty() {
        tx.apply(&changes)?;
    }

    let (mut waiting, mut keys) = (Vec::new(), Vec::new());
    for event in events.iter_mut() {
        if let (Fate::Requeued, Some(time)) = (event.fate, event.job.expires_at()) {
            keys.push(Item::Expiry(event.job.id).key(time));
            waiting.push(event);
        }
    }
    if waiting.is_empty() {
        return Ok(());
    }
    let items = tx.get(&keys)?;
    let mut late = Vec::from_iter(waiting.into_iter().zip(items.values));
    late.retain(|(event, _)| is_past(event.job, items.now));
    if late.is_empty() {
        return Ok(());
    }

    let ids = Vec::from_iter(late.iter().map(|(event, _)| event.job.id));
    let (mut ending, mut jobs, mut edits) = (Vec::new(), Vec::new(), Vec::new());
    for ((event, item), found) in late.into_iter().zip(tx.find_jobs(&ids, JobLock::All)?.jobs) {
        match (found, item) {
            // The same round may have claimed it again. It then comes back here once more.
            (Presence::Queued(stored), _) if stored.lease.is_some() => {}
            (Presence::Queued(stored), Some(_)) => {
                ending.push(event);
                jobs.push(stored);
            }
            (Presence::Queued(StoredJob { mut job, .. }), None) => {
                let marks = Marks {
                    expiry: None,
                    ..job.headers.marks()
                };
                job.headers = job.headers.with_marks(marks);
                edits.push(Edit::Save(job, None));
            }
            _ => {}
        }
    }
    for (event, fate) in ending.into_iter().zip(expire(tx, &jobs)?) {
        event.fate = fate;
    }
    if edits.is_empty() {
        return Ok(());
    }
    tx.change(&edits, &[])
}

/// A job's item on the agenda.
pub(crate) type Expiry = (Timestamp, JobId);

/// Works off these items, and waits for no lock. That of a job which is running or locked stays. So
/// do those of members whose workflows are locked, which it returns by workflow.
pub(crate) fn sweep(
    tx: &mut dyn Editor,
    items: &[Expiry],
) -> Result<BTreeMap<String, Vec<Expiry>>> {
    let expired = find_expired(tx, items)?;
    let workflows = expired
        .iter()
        .filter_map(|it| Some(it.job.member()?.workflow.to_owned()));
    let locked = members::find_locked(tx, workflows.collect())?;
    let (mut free, mut left) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for stored in expired {
        let job = &stored.job;
        if let (Some(member), Some(time)) = (job.member(), job.expires_at())
            && locked.contains(member.workflow)
        {
            let items = left.entry(member.workflow.to_owned()).or_default();
            items.push((time, job.id));
        } else {
            free.push(stored);
        }
    }
    end(tx, &free)?;
    Ok(left)
}

/// The same, but it waits for the locks of workflows.
pub(crate) fn sweep_waiting(tx: &mut dyn Editor, items: &[Expiry]) -> Result<()> {
    let expired = find_expired(tx, items)?;
    end(tx, &expired)
}

/// Locks the jobs that can be ended now, and removes the items that no job has any more. A running
/// job is not locked, so its items stay.
fn find_expired(tx: &mut dyn Editor, items: &[Expiry]) -> Result<Vec<StoredJob>> {
    let mut ids = Vec::from_iter(items.iter().map(|&(_, job)| job));
    ids.sort_unstable();
    ids.dedup();
    let found = tx.find_jobs(&ids, JobLock::IfFree)?;
    let (mut expired, mut stale) = (Vec::new(), Vec::new());
    for &(time, job) in items {
        let place = ids.partition_point(|&id| id < job);
        match found.jobs.get(place) {
            Some(Presence::Locked) => {}
            Some(Presence::Queued(stored)) if stored.is_running(found.now) => {}
            Some(Presence::Queued(stored)) if stored.job.expires_at() == Some(time) => {
                expired.push(stored.clone());
            }
            _ => stale.push(Item::Expiry(job).remove(time)),
        }
    }
    if !stale.is_empty() {
        tx.apply(&stale)?;
    }
    Ok(expired)
}

fn end(tx: &mut dyn Editor, expired: &[StoredJob]) -> Result<()> {
    let fates = expire(tx, expired)?;
    let events = expired.iter().zip(fates);
    follow_up(
        tx,
        events.map(|(stored, fate)| Event {
            job: &stored.job,
            fate,
        }),
    )
    .map(drop)
}
