//! What housekeeping does for a workflow: go on with its pending steps, prune it, or repair it.

use std::collections::BTreeSet;

use super::advance::{PAGES_AT_A_TIME, find_members};
use super::ledger::{Ledger, PageId, lock_id, put_record};
use super::reading;
use super::stored::{Keys, Phase, Standing, StepIndex, StepRecord, listing_key, unless_damaged};
use crate::api::listing::unchecked_job;
use crate::backend::{Editor, JobLock, RecordChange};
use crate::editing::agenda::Item;
use crate::store::records::read_records_of;
use crate::{Inspect, Key, Result, Timestamp};

const PRUNE_RECORDS: usize = 2000;
const PRUNE_BYTES: usize = 8 << 20;

/// Works on the agenda's item for the workflow `id`, which is due. Returns whether it has more to
/// do at once.
pub(crate) fn attend(tx: &mut dyn Editor, at: Timestamp, id: &Key) -> Result<bool> {
    let attended =
        Ledger::lock(tx, id.as_str(), &BTreeSet::new()).and_then(|ledger| match ledger {
            // Another worker has been quicker.
            Some(ledger) if ledger.head.agenda_at != at => Ok(false),
            Some(ledger) if ledger.head.ended_at.is_some() => prune(tx, ledger),
            Some(ledger) => ledger.save(tx),
            None => remove_item_unless_reused(tx, at, id),
        });
    match unless_damaged(attended)? {
        Some(has_more) => Ok(has_more),
        None => tx
            .apply(&[Item::Workflow(id.clone()).remove(at)])
            .map(|()| false),
    }
}

/// A workflow that was not found has no lock, so a put may have taken its id since, and added the
/// same item. Returns whether one has.
fn remove_item_unless_reused(tx: &mut dyn Editor, at: Timestamp, id: &Key) -> Result<bool> {
    let (_, head) = lock_id(tx, id)?;
    if head.is_some() {
        return Ok(true);
    }
    // The lock may have stored an empty head.
    let item = Item::Workflow(id.clone()).remove(at);
    tx.apply(&[item, RecordChange::Delete(Keys(id.as_str()).head())])?;
    Ok(false)
}

/// The head goes last, so that the id is not free while other records are left.
fn prune(tx: &mut dyn Editor, mut ledger: Ledger) -> Result<bool> {
    let most = ledger.head.results_within(PRUNE_BYTES).min(PRUNE_RECORDS);
    let keys = ledger.keys();
    let (head, records) = (keys.head(), tx.range(&keys.step(0), &keys.end(), most)?);
    let has_more = records.len() == most;
    let mut changes = Vec::from_iter(records.into_iter().map(|it| RecordChange::Delete(it.key)));
    changes.push(RecordChange::Delete(listing_key(ledger.head.position)));
    if has_more {
        ledger.head.is_being_pruned = true;
        changes.push(put_record(head, ledger.head.write()));
    } else {
        changes.push(RecordChange::Delete(head));
        changes.push(Item::Workflow(ledger.id).remove(ledger.head.agenda_at));
    }
    tx.apply(&changes).map(|()| has_more)
}

/// What a check of a workflow has found, and what that cost.
#[derive(Debug, Default)]
pub(crate) struct Check {
    /// The pages that list a member as being where it is not.
    pub(crate) wrong: Vec<PageId>,
    pub(crate) reads: u32,
}

/// Looks for members that have ended, died or come back without core's knowing.
///
/// Of each step it checks only the first queued member and the first dead one. While those are
/// where the records say, the step cannot be done anyway, and at worst its counts lag.
pub(crate) fn check<T: Inspect + ?Sized>(tx: &mut T, id: &Key) -> Result<Check> {
    let (keys, mut check) = (
        Keys(id.as_str()),
        Check {
            reads: 1,
            ..Check::default()
        },
    );
    let Some((_, steps)) = reading::whole(read_records_of(tx)?, keys)? else {
        return Ok(check);
    };
    for (index, step) in (0..)
        .zip(&steps)
        .filter(|(_, it)| it.phase != Phase::Waiting)
    {
        check_step(tx, keys, index, step, &mut check)?;
    }
    Ok(check)
}

fn check_step<T: Inspect + ?Sized>(
    tx: &mut T,
    keys: Keys<'_>,
    index: StepIndex,
    step: &StepRecord,
    check: &mut Check,
) -> Result<()> {
    let mut wanted = Vec::new();
    wanted.extend((step.counts.queued() > 0).then_some(Standing::Queued));
    wanted.extend((step.counts.dead > 0).then_some(Standing::Dead));
    let (mut from, mut limit) = (0, 1);
    while !wanted.is_empty() {
        let pages = reading::pages(read_records_of(tx)?, keys, (index, from), limit)?;
        check.reads += 1;
        for (number, page) in &pages {
            for standing in std::mem::take(&mut wanted) {
                let Some(job) = page.jobs(standing).next() else {
                    wanted.push(standing);
                    continue;
                };
                check.reads += 1;
                let is_there = match standing {
                    Standing::Dead => tx.dead_letter_of(job)?.is_some(),
                    _ => unchecked_job(tx, job)?.is_some(),
                };
                if !is_there {
                    check.wrong.push((index, *number));
                }
            }
        }
        let Some((last, _)) = pages.get(limit - 1) else {
            break;
        };
        (from, limit) = (last + 1, (limit * 8).min(512));
    }
    Ok(())
}

/// Corrects the records from the page `first` on, for a bounded number of pages. Returns whether
/// that changed anything.
pub(crate) fn repair(tx: &mut dyn Editor, id: &Key, first: PageId) -> Result<bool> {
    let Some(mut ledger) = Ledger::lock_whole(tx, id.as_str(), &[first].into())? else {
        return Ok(false);
    };
    let stored = reading::pages(tx, ledger.keys(), first, PAGES_AT_A_TIME)?;
    let pages = Vec::from_iter(stored.iter().map(|&(number, _)| (first.0, number)));
    find_members(tx, &mut ledger, &pages, JobLock::None)?;
    let has_changed = !ledger.unreviewed.is_empty();
    ledger.save(tx).map(|_| has_changed)
}
