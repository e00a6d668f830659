//! Cancelling and replaying a workflow as a whole, a bounded part at a time.

use std::collections::BTreeSet;

use super::advance::PAGES_AT_A_TIME;
use super::ledger::{Ledger, PageId};
use super::stored::{Keys, Phase, StepIndex};
use super::{reading, rules};
use crate::backend::{Editor, JobLock, Presence, ReadRecords};
use crate::{JobId, Key, Result};

/// What the first part of a cancel did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cancel {
    /// The workflow is unknown, has ended, or was cancelled before.
    Needless,
    Finished,
    /// [`go_on`] has more to do.
    Begun,
}

pub(crate) fn cancel(tx: &mut dyn Editor, id: &Key) -> Result<Cancel> {
    let ledger = Ledger::lock_whole(tx, id.as_str(), &BTreeSet::new())?;
    let Some(mut ledger) = ledger.filter(|it| it.head.ended_at.is_none()) else {
        return Ok(Cancel::Needless);
    };
    // A second cancel takes the jobs that were running or dead at the first, and now wait.
    let is_repeat = ledger.head.is_cancelled;
    rules::cancel_all(tx, &mut ledger)?;
    let has_more = ledger.save(tx)?;
    Ok(match (is_repeat, has_more) {
        (true, _) => Cancel::Needless,
        (false, true) => Cancel::Begun,
        (false, false) => Cancel::Finished,
    })
}

/// Lets go or cancels more of the jobs that wait for it. Returns whether there are more still.
pub(crate) fn go_on(tx: &mut dyn Editor, id: &Key) -> Result<bool> {
    match Ledger::lock_whole(tx, id.as_str(), &BTreeSet::new())? {
        Some(ledger) => ledger.save(tx),
        None => Ok(false),
    }
}

/// Goes once through the dead members of a workflow, in put order.
#[derive(Debug)]
pub(crate) struct DeadMembers {
    id: Key,
    /// Where each step that has any goes on, the first step last.
    remaining: Vec<PageId>,
}

impl DeadMembers {
    /// `None` if there is no such workflow.
    pub(crate) fn of(tx: &mut dyn ReadRecords, id: &Key) -> Result<Option<Self>> {
        let Some((_, steps)) = reading::whole(tx, Keys(id.as_str()))? else {
            return Ok(None);
        };
        // Release 1 may have buried a member that the counts have as queued.
        let may_have_dead = |&index: &usize| {
            steps[index].counts.dead + steps[index].counts.queued() > 0
                && steps[index].phase != Phase::Waiting
        };
        let steps = (0..steps.len()).rev().filter(may_have_dead);
        let remaining = steps.map(|step| (step as StepIndex, 0)).collect();
        Ok(Some(Self {
            id: id.clone(),
            remaining,
        }))
    }

    /// The next few, which may be none; `None` at the end.
    pub(crate) fn next(&mut self, tx: &mut dyn Editor) -> Result<Option<Vec<JobId>>> {
        let Some(from) = self.remaining.pop() else {
            return Ok(None);
        };
        let pages = reading::pages(tx, Keys(self.id.as_str()), from, PAGES_AT_A_TIME)?;
        if let Some((last, _)) = pages.get(PAGES_AT_A_TIME - 1) {
            self.remaining.push((from.0, last + 1));
        }
        let members = pages.iter().flat_map(|(_, page)| &page.0);
        let jobs = Vec::from_iter(members.filter(|it| !it.1.is_final()).map(|it| it.0));
        let found = tx.find_jobs(&jobs, JobLock::None)?.jobs;
        let dead = jobs
            .into_iter()
            .zip(found)
            .filter(|(_, it)| *it == Presence::Dead);
        Ok(Some(dead.map(|(job, _)| job).collect()))
    }
}
