//! Claiming within policies.
//!
//! A claim locks its policies, counts what is in use, chooses jobs, and leases those. Limits rest on
//! the store alone. What the claimer remembers between claims is only where to look: see `line`.

mod budget;
mod claim;
mod line;
mod locks;
mod outlook;
mod search;
mod spans;
mod turns;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub(crate) use budget::{Capacity, Prompt};
pub(crate) use claim::Claimed;
pub(crate) use line::Freed;

use self::line::{How, Line};
use super::rules::{NameRules, Refreshed, Rules, Summary};
use super::usage::{self, Permit};
use crate::backend::Search;
use crate::{Claim, Inspect, JobId, Kind, LeasedJob, Names, Priority, Result, Store, Timestamp};

/// Claims jobs as a worker does: within the outbox's policies, and past its paused groups.
/// [`Store::claim`] alone knows of neither.
///
/// Keep one for many claims. It remembers whose turn it is, and where in a long line each group's
/// jobs are. Limits rest on locks and on fresh reads, so give it the store's own transactions, or
/// on PostgreSQL an open one at `READ COMMITTED`. A lease from before its name had a limit may not
/// count until it is given to [`track_leases`](crate::backend::GroupStore::track_leases).
#[derive(Debug, Default)]
pub struct Claimer {
    rules: Rules,
    lines: BTreeMap<(Kind, Priority), Line>,
    /// The jobs that were chosen since the last commit.
    chosen: Vec<Freed>,
    /// For those of them that have a rate.
    permits: BTreeMap<JobId, Permit>,
    /// Counts the changes that a snapshot from before them knows nothing of.
    changes: u64,
}

/// A kind to which some rule applies.
#[derive(Debug)]
struct Ruled {
    kind: Kind,
    rules: Arc<NameRules>,
    summary: Summary,
}

impl Ruled {
    /// The kinds, and the names whose leases count against their limits.
    fn to_survey(all: &[Self]) -> (Vec<Kind>, Vec<Names>) {
        let counted = BTreeSet::from_iter(all.iter().flat_map(|it| it.rules.counted_names()));
        let kinds = all.iter().map(|it| it.kind.clone());
        (kinds.collect(), counted.into_iter().cloned().collect())
    }
}

impl Claimer {
    /// One that has read nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Like [`Store::claim`], taking only jobs that may start now. If the transaction does not
    /// commit, call [`undo`](Self::undo).
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub fn claim<T>(&mut self, tx: &mut T, claim: &Claim) -> Result<Vec<LeasedJob>>
    where
        T: Store + Inspect + ?Sized,
    {
        self.committed();
        let Some(now) = self.refresh(tx)? else {
            return tx.claim(claim);
        };
        self.review(tx, now)?;
        loop {
            let claimed = self.claim_ruled(tx, claim, &Capacity::unlimited(claim), now)?;
            if !claimed.is_behind || !claimed.jobs.is_empty() {
                return Ok(claimed.jobs);
            }
        }
    }

    /// Says that the last claim was rolled back, so that its groups get their turns again.
    pub fn undo(&mut self) {
        self.permits.clear();
        let chosen = std::mem::take(&mut self.chosen);
        self.note_freed(chosen);
    }

    /// Like [`Inspect::next_due`]: when a [`claim`](Self::claim) for `kinds` may next take a job,
    /// if no job ends and none is put. A time that is ahead may be too early.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub fn next_due<T>(&mut self, tx: &mut T, kinds: &[Kind]) -> Result<Option<Timestamp>>
    where
        T: Inspect + ?Sized,
    {
        let Some(now) = self.refresh(tx)? else {
            return tx.next_due(kinds);
        };
        let is_plain = |kind: &&Kind| !self.summary(kind, now).is_ruled;
        let plain = Vec::from_iter(kinds.iter().filter(is_plain).cloned());
        let outlook = self.outlook(tx, kinds, Search::Full, None, now)?;
        let open = outlook.open.first().map(|_| now);
        let times = [tx.next_due(&plain)?, open, outlook.next_at];
        Ok(times.into_iter().flatten().min())
    }

    /// Reads the rules if they have changed, and returns the store's time. `None` if the store can
    /// have no rules.
    pub(crate) fn refresh<T>(&mut self, tx: &mut T) -> Result<Option<Timestamp>>
    where
        T: Inspect + ?Sized,
    {
        match self.rules.refresh(tx)? {
            Refreshed::Unavailable => Ok(None),
            Refreshed::Same(now) => Ok(Some(now)),
            Refreshed::Changed(now) => {
                for line in self.lines.values_mut() {
                    line.turns.wake(Timestamp::MAX);
                }
                Ok(Some(now))
            }
        }
    }

    pub(crate) fn rules(&self) -> &Rules {
        &self.rules
    }

    pub(crate) fn summary(&mut self, kind: &Kind, now: Timestamp) -> Summary {
        if self.rules.is_empty() {
            return Summary::default();
        }
        self.rules.of(kind.name()).summary(now)
    }

    fn ruled(&mut self, kind: &Kind, now: Timestamp) -> Option<Ruled> {
        let summary = self.summary(kind, now);
        summary.is_ruled.then(|| Ruled {
            kind: kind.clone(),
            rules: self.rules.of(kind.name()),
            summary,
        })
    }

    /// Gives back the permits of `jobs`, which this transaction has claimed and then released.
    pub(crate) fn refund<T>(&mut self, tx: &mut T, jobs: &[JobId]) -> Result<()>
    where
        T: Store + Inspect + ?Sized,
    {
        usage::refund(tx, jobs.iter().filter_map(|job| self.permits.remove(job)))
    }

    /// The claims so far have committed.
    pub(crate) fn committed(&mut self) {
        self.changes += 1;
        self.chosen.clear();
        self.permits.clear();
    }

    /// Jobs have come back into line, perhaps where it has been read already.
    pub(crate) fn note_freed(&mut self, jobs: Vec<Freed>) {
        self.changes += 1;
        // Backwards, since each that gets its turn back goes to the front.
        for job in jobs.into_iter().rev() {
            if let How::LeftKey(_) = job.how {
                // The key's next job may be of any kind and priority.
                let long = self.lines.values_mut().filter(|line| line.is_long());
                long.for_each(|line| line.note_freed(job.clone()));
            } else if let Some(line) = self.lines.get_mut(&(job.kind.clone(), job.priority)) {
                line.note_freed(job);
            }
        }
    }

    /// Drops what it remembers of `kinds`.
    pub(crate) fn forget(&mut self, kinds: &[Kind]) {
        for kind in kinds {
            self.rules.forget(kind.name());
            for priority in Priority::ALL {
                self.lines.remove(&(kind.clone(), priority));
            }
        }
    }

    /// Taken before a read transaction begins, this tells [`outlook`](Self::outlook) whether its
    /// snapshot is as new as what is remembered. `None` while a claim has yet to commit.
    pub(crate) fn mark(&self) -> Option<u64> {
        self.chosen.is_empty().then_some(self.changes)
    }
}
