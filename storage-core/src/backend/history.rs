//! What a backend with a [`HistoryStore`] calls from inside its own calls, so that history hears of
//! what no worker sees.
//!
//! | In | Call |
//! |---|---|
//! | [`cancel`](crate::Steer::cancel) | [`cancelled`] |
//! | [`replay_batch`](crate::DeadLetterStore::replay_batch) | [`replayed`] |
//! | A claim or a lease that buries a row which cannot be read | [`buried`] |
//! | A claim, a lease or a [`prepare`](crate::backend::GroupStore::prepare) that ends lapsed leases | [`lapsed`] |
//!
//! Call each after the change, in its transaction, and pass its error on. Each does nothing for a
//! name with no history, or on tables that can have none.
//!
//! Checked by `history::*`.
#![allow(clippy::missing_errors_doc, reason = "they are those of the store")]

use std::collections::btree_map::{BTreeMap, Entry};

use crate::backend::{HistoryStore, ReadRecords};
use crate::history::recorder::{self, After, Change};
use crate::policy::retention;
use crate::registry::stored::read_worker;
use crate::store::records::unless_lacking;
use crate::{
    Attempt, AttemptVerdict, ErrorText, Job, JobId, JobOutcome, Key, Name, Result, Timestamp,
    Token, When,
};

/// A lease that has run out, and that a call has ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lapse {
    /// Its job.
    pub job: JobId,
    /// Its job's name.
    pub name: Name,
    /// Its job's group.
    pub group: Option<Key>,
    /// Its token and its end.
    pub lease: (Token, Timestamp),
}

impl Lapse {
    /// Joins the parts.
    pub fn new(job: JobId, name: Name, group: Option<Key>, lease: (Token, Timestamp)) -> Self {
        Self {
            job,
            name,
            group,
            lease,
        }
    }

    /// The lapse of `lease` on `job`.
    pub fn of(job: &Job, lease: (Token, Timestamp)) -> Self {
        Self::new(job.id, job.kind.name().clone(), job.group.clone(), lease)
    }
}

/// Whether any name has ever had a history. If none has, a backend need not gather what the other
/// functions take.
pub fn is_in_use(tx: &mut dyn HistoryStore) -> Result<bool> {
    Ok(unless_lacking(retention::has_been_set(tx))?.unwrap_or(false))
}

/// `job` was cancelled. `lease` is the token and the lease end that it had.
pub fn cancelled(
    tx: &mut dyn HistoryStore,
    job: &Job,
    lease: Option<(Token, Timestamp)>,
) -> Result<()> {
    ended(tx, job, JobOutcome::Cancelled, None, lease)
}

/// `job`, as well as it could be read, became a dead letter for `reason`.
pub fn buried(tx: &mut dyn HistoryStore, job: &Job, reason: &ErrorText) -> Result<()> {
    ended(tx, job, JobOutcome::Dead, Some(reason), None)
}

fn ended(
    tx: &mut dyn HistoryStore,
    job: &Job,
    outcome: JobOutcome,
    reason: Option<&ErrorText>,
    lease: Option<(Token, Timestamp)>,
) -> Result<()> {
    let Some(retention) = unless_lacking(retention::of(tx, job.kind.name()))?.flatten() else {
        return Ok(());
    };
    let change = Change {
        retention,
        attempt: lease.map(|it| unreported_attempt(tx, it)).transpose()?,
        after: After::ended(job, outcome, reason),
    };
    recorder::record(tx, vec![change])
}

/// `jobs` were put back from the dead letters.
pub fn replayed(tx: &mut dyn HistoryStore, jobs: &[JobId]) -> Result<()> {
    if jobs.is_empty() {
        return Ok(());
    }
    unless_lacking(recorder::reopen(tx, jobs)).map(drop)
}

/// These leases had run out, and were ended or taken over.
pub fn lapsed(tx: &mut dyn HistoryStore, lapses: &[Lapse]) -> Result<()> {
    if lapses.is_empty() || !is_in_use(tx)? {
        return Ok(());
    }
    // A crash leaves many lapses of few names and leases.
    let (mut retentions, mut attempts) = (BTreeMap::new(), BTreeMap::new());
    let mut changes = Vec::new();
    for lapse in lapses {
        let retention = match retentions.entry(&lapse.name) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => *new.insert(retention::of(tx, &lapse.name)?),
        };
        let Some(retention) = retention else {
            continue;
        };
        let attempt = match attempts.entry(lapse.lease) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(unreported_attempt(tx, lapse.lease)?),
        };
        attempt.verdict = AttemptVerdict::Lapse;
        changes.push(Change {
            retention,
            attempt: Some(attempt.clone()),
            after: After::Queued {
                id: lapse.job,
                name: &lapse.name,
                group: lapse.group.as_ref(),
                due: When::NOW,
            },
        });
    }
    recorder::record(tx, changes)
}

/// The attempt under a lease that is being taken from its holder.
pub(crate) fn unreported_attempt(
    tx: &mut dyn ReadRecords,
    (token, lease_end): (Token, Timestamp),
) -> Result<Attempt> {
    let (now, worker) = read_worker(tx, token.worker())?;
    let ended_at = lease_end.min(now);
    let renewed_at = worker
        .as_ref()
        .and_then(|it| lease_end.checked_sub(it.lease));
    let started_at = renewed_at.unwrap_or(ended_at);
    Ok(Attempt {
        started_at,
        duration: ended_at.since(started_at),
        worker: worker.map(|worker| worker.identity),
        verdict: if lease_end <= now {
            AttemptVerdict::Lapse
        } else {
            AttemptVerdict::Cancel
        },
        error: None,
    })
}
