//! Letting go the jobs of a step that has begun, and cancelling those of one that was cancelled.
//!
//! The transaction that changes a step's phase does the first pages itself. If there are more, the
//! workflow goes to the front of the agenda, and workers do the rest.

use std::collections::BTreeSet;

use super::ledger::{Ledger, PageId, Slot};
use super::rules;
use super::stored::{Phase, Standing};
use crate::backend::{Edit, Editor, Hold, JobLock, Presence, StoredJob};
use crate::editing::removal::{self, Cause};
use crate::job::marks::Marks;
use crate::{Key, Member, Result, StepCounts, Timestamp};

/// The most pages that one transaction works on: a little more than the largest claim.
pub(super) const PAGES_AT_A_TIME: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Progress {
    Made,
    /// Another transaction has locked a job that is next.
    Blocked,
}

pub(super) fn advance(tx: &mut dyn Editor, ledger: &mut Ledger) -> Result<Progress> {
    let mut budget = PAGES_AT_A_TIME;
    loop {
        rules::apply(tx, ledger)?;
        let pages = next_pages(tx, ledger, budget)?;
        if pages.is_empty() {
            return Ok(Progress::Made);
        }
        budget -= pages.len();
        if work_off(tx, ledger, &pages)? == Progress::Blocked {
            return rules::apply(tx, ledger).map(|()| Progress::Blocked);
        }
    }
}

fn next_pages(tx: &mut dyn Editor, ledger: &mut Ledger, most: usize) -> Result<Vec<PageId>> {
    let steps = Vec::from_iter(ledger.head.pending.iter().copied().take(most));
    ledger.load_steps(tx, &steps)?;
    let mut pages = Vec::new();
    for index in steps {
        let step = ledger.step(index)?;
        let numbers = (step.next_page..step.pages).take(most - pages.len());
        pages.extend(numbers.map(|number| (index, number)));
    }
    Ok(pages)
}

/// The members on `pages` that have not ended for good, each with where its job is.
///
/// Every end that core sees is in the ledger. Release 1 and a direct settle tell it nothing, so this
/// also corrects it by what it finds. A job that has left unseen counts as done.
pub(super) fn find_members(
    tx: &mut dyn Editor,
    ledger: &mut Ledger,
    pages: &[PageId],
    lock: JobLock,
) -> Result<(Timestamp, Vec<(Slot, Presence)>)> {
    ledger.load_pages(tx, pages)?;
    let members = pages.iter().flat_map(|&page| ledger.members(page));
    let members = members.filter(|(_, _, standing)| !standing.is_final());
    let (slots, jobs): (Vec<_>, Vec<_>) = members.map(|(slot, job, _)| (slot, job)).unzip();
    if jobs.is_empty() {
        return Ok((ledger.now, Vec::new()));
    }
    let found = tx.find_jobs(&jobs, lock)?;
    for (&slot, presence) in slots.iter().zip(&found.jobs) {
        let standing = match presence {
            Presence::Queued(_) | Presence::Locked => Standing::Queued,
            Presence::Dead => Standing::Dead,
            Presence::Gone => Standing::Done,
        };
        ledger.set_standing(slot, standing)?;
    }
    Ok((found.now, slots.into_iter().zip(found.jobs).collect()))
}

fn work_off(tx: &mut dyn Editor, ledger: &mut Ledger, pages: &[PageId]) -> Result<Progress> {
    let (now, members) = find_members(tx, ledger, pages, JobLock::IfFree)?;
    let (mut edits, mut cancelled) = (Vec::new(), Vec::new());
    let mut locked = BTreeSet::<PageId>::new();
    for (slot, presence) in members {
        let step = ledger.step(slot.page.0)?;
        match (presence, step.phase) {
            (Presence::Locked, _) => drop(locked.insert(slot.page)),
            (Presence::Queued(stored), Phase::Begun) if stored.hold == Hold::Waiting => {
                // The locked job may have the same ordering key, and must join it first.
                let follows_locked = locked.iter().any(|&(step, _)| step == slot.page.0);
                let member = stored.job.member();
                if follows_locked && member.is_some_and(|it| it.ordering_key.is_some()) {
                    locked.insert(slot.page);
                } else {
                    edits.push(unblock(stored, step.before, now));
                }
            }
            (Presence::Queued(stored), Phase::Cancelled) if !stored.is_running(now) => {
                ledger.set_standing(slot, Standing::Cancelled)?;
                cancelled.push(stored);
            }
            _ => {}
        }
    }
    if !edits.is_empty() {
        tx.change(&edits, &[])?;
    }
    removal::remove(tx, &cancelled, Cause::Cancelled)?;

    for &(index, number) in pages {
        let step = ledger.step(index)?;
        if step.next_page == number && !locked.contains(&(index, number)) {
            step.next_page += 1;
        }
        if step.next_page == step.pages {
            ledger.head.pending.remove(&index);
        }
    }
    Ok(if locked.is_empty() {
        Progress::Made
    } else {
        Progress::Blocked
    })
}

fn unblock(stored: StoredJob, before: Option<StepCounts>, now: Timestamp) -> Edit {
    let mut job = stored.job;
    let marks = job.headers.marks();
    let key = marks.member.and_then(|member| member.ordering_key);
    job.ordering_key = key.and_then(|key| Key::new(key).ok());
    if before.is_some() {
        let member = marks.member.map(|member| Member { before, ..member });
        job.headers = job.headers.with_marks(Marks { member, ..marks });
    }
    job.due = job.due.max(now);
    Edit::Unblock(job)
}
