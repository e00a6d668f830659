//! Taking jobs out of the queue for a reason other than a handler's verdict.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::expiry;
use crate::backend::history::{is_in_use, unreported_attempt};
use crate::backend::{Edit, Editor, StoredJob};
use crate::history::recorder::{self, After, Change};
use crate::job::options::OnExpiry;
use crate::policy::retention;
use crate::{ErrorText, JobOutcome, Result};

/// Why a job leaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    Cancelled,
    /// A later job has its coalescing key.
    Superseded,
    Expired,
}

impl Cause {
    fn reason(self, stored: &StoredJob) -> Option<ErrorText> {
        match self {
            Self::Cancelled => None,
            Self::Superseded => Some(ErrorText::new("a later put has its coalescing key")),
            Self::Expired => Some(expiry::reason(&stored.job)),
        }
    }

    pub(crate) fn leaves_dead_letter(self, stored: &StoredJob) -> bool {
        let expiry = stored.job.headers.marks().expiry;
        self == Self::Expired && expiry.is_some_and(|(_, then)| then == OnExpiry::Die)
    }
}

/// Removes `jobs`, which this transaction has locked, and records their ends. Their coalescing keys
/// and their workflows are left to the caller.
pub(crate) fn remove(tx: &mut dyn Editor, jobs: &[StoredJob], cause: Cause) -> Result<()> {
    if jobs.is_empty() {
        return Ok(());
    }
    if is_in_use(tx)? {
        record(tx, jobs, cause)?;
    }
    let edit = |stored: &StoredJob| match cause.leaves_dead_letter(stored) {
        true => Edit::Bury(stored.job.id, expiry::reason(&stored.job)),
        false => Edit::Remove(stored.job.id),
    };
    let expiries = jobs.iter().filter_map(|it| expiry::unschedule(&it.job));
    tx.change(
        &Vec::from_iter(jobs.iter().map(edit)),
        &Vec::from_iter(expiries),
    )
}

fn record(tx: &mut dyn Editor, jobs: &[StoredJob], cause: Cause) -> Result<()> {
    let outcome = match cause {
        Cause::Expired => JobOutcome::Expired,
        Cause::Cancelled | Cause::Superseded => JobOutcome::Cancelled,
    };
    let reasons = Vec::from_iter(jobs.iter().map(|it| cause.reason(it)));
    let (mut retentions, mut changes) = (BTreeMap::new(), Vec::new());
    for (stored, reason) in jobs.iter().zip(&reasons) {
        let name = stored.job.kind.name();
        let retention = match retentions.entry(name) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => *new.insert(retention::of(tx, name)?),
        };
        let Some(retention) = retention else {
            continue;
        };
        let attempt = stored
            .lease
            .map(|it| unreported_attempt(tx, it))
            .transpose()?;
        if !retention.keeps_payload {
            let after = After::ended(&stored.job, outcome, reason.as_ref());
            changes.push(Change {
                retention,
                attempt,
                after,
            });
            continue;
        }
        // One at a time, since a payload may be large.
        let mut whole = stored.job.clone();
        whole.payload = tx.payload_of(whole.id)?.unwrap_or_default();
        let after = After::ended(&whole, outcome, reason.as_ref());
        recorder::record(
            tx,
            vec![Change {
                retention,
                attempt,
                after,
            }],
        )?;
    }
    recorder::record(tx, changes)
}
