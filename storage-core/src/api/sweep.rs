//! Working through any number of jobs, dead letters or keys, one short transaction at a time.

use std::time::Duration;

use super::listing::scan_by_age;
use super::steering::{Cancellation, cancel_each};
use crate::backend::{KeySpace, KeySweep, Position, Scan, Sweep, SweepRow};
use crate::{
    AnyStore, DeadFilter, JobFilter, JobId, Owner, ReadTransaction, Result, Timestamp, Transactor,
};

/// Small enough that other writers, and the leases that they extend, never wait long.
const BATCH: usize = 500;
/// A batch takes no more than this, unless its first row alone is larger.
const BATCH_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Disposal {
    Replay,
    Purge,
}

/// The rows that are still to be looked at.
#[derive(Debug)]
enum Range {
    Dead(Disposal, Sweep),
    Keys(KeySweep),
}

/// What a step does with the start of its range.
#[derive(Debug, PartialEq, Eq)]
enum Plan {
    /// The backend gives no preview, so the batch may reach to the end of the range.
    TakeFromAll,
    TakeThrough(Position),
    /// Nothing matches this far, so nothing needs the write lock.
    SkipThrough(Position),
    Finish,
}

impl Plan {
    fn from_preview(rows: &[SweepRow]) -> Self {
        let (mut plan, mut matches, mut total) = (Self::Finish, 0, 0_usize);
        for row in rows {
            if let Some(bytes) = row.bytes {
                total = total.saturating_add(bytes);
                if matches == BATCH || (matches > 0 && total > BATCH_BYTES) {
                    break;
                }
                matches += 1;
            }
            plan = match matches {
                0 => Self::SkipThrough(row.position),
                _ => Self::TakeThrough(row.position),
            };
        }
        plan
    }
}

impl Range {
    fn plan(&self, store: &AnyStore) -> Result<Plan> {
        let preview = store.read_as(Owner::Call, |tx| match self {
            Self::Dead(_, sweep) => tx.preview_dead(sweep),
            Self::Keys(sweep) => tx.preview_keys(sweep),
        })?;
        let Some(mut rows) = preview else {
            return Ok(Plan::TakeFromAll);
        };
        // A row with a damaged id can be listed again and again.
        rows.retain(|row| !self.has_passed(row.position));
        Ok(Plan::from_preview(&rows))
    }

    fn has_passed(&self, row: Position) -> bool {
        match self {
            Self::Dead(_, sweep) => Some(row) <= sweep.after,
            Self::Keys(sweep) => Some(JobId::from_u128(row.id)) <= sweep.after_job,
        }
    }

    /// Commits one batch that reaches to `end` at most, and moves past the rows that it took.
    fn take(&mut self, store: &AnyStore, end: Option<Position>) -> Result<usize> {
        match self {
            Self::Dead(disposal, sweep) => {
                let batch = Sweep {
                    through: end.unwrap_or(sweep.through),
                    ..sweep.clone()
                };
                let taken = store.write_as(Owner::Call, |tx| match disposal {
                    Disposal::Replay => tx.replay_batch(&batch),
                    Disposal::Purge => tx.purge_batch(&batch),
                })?;
                sweep.after = taken.last().copied().or(sweep.after);
                Ok(taken.len())
            }
            Self::Keys(sweep) => {
                let batch = KeySweep {
                    through_job: end.map(|end| JobId::from_u128(end.id)),
                    ..*sweep
                };
                let taken = store.write_as(Owner::Call, |tx| tx.prune_batch(&batch))?;
                sweep.from = taken.last().copied().unwrap_or(sweep.from);
                Ok(taken.len())
            }
        }
    }

    /// What is left above `end`.
    fn after(mut self, end: Position) -> Option<Self> {
        match &mut self {
            Self::Dead(_, sweep) if end >= sweep.through => return None,
            Self::Dead(_, sweep) => sweep.after = Some(end),
            Self::Keys(sweep) => sweep.after_job = Some(JobId::from_u128(end.id)),
        }
        Some(self)
    }
}

/// A cancel, replay, purge or prune under way. Each item is one committed batch, and how many it took.
///
/// A batch takes at most 500 rows. On this project's backends it also takes at most 4 MiB, or one
/// larger dead letter, so a short batch need not be the last.
///
/// Its cutoff was fixed when it was made, so it ends however fast new rows come. After an error it
/// is over; what earlier batches did stays done.
#[derive(Debug)]
#[must_use = "nothing happens until the batches are iterated, or `total` is called"]
pub struct Batches {
    store: AnyStore,
    remaining: Vec<Range>,
    cancellation: Option<Box<Cancellation>>,
}

impl Batches {
    pub(crate) fn dead(store: AnyStore, disposal: Disposal, filter: DeadFilter) -> Result<Self> {
        let sweep = store.read_as(Owner::Call, |tx| first_sweep(tx, filter))?;
        let remaining = Vec::from_iter(sweep.map(|sweep| Range::Dead(disposal, sweep)));
        Ok(Self {
            store,
            remaining,
            cancellation: None,
        })
    }

    pub(crate) fn jobs(store: AnyStore, filter: JobFilter) -> Result<Self> {
        let cancellation = store.read_as(Owner::Call, |tx| Cancellation::new(tx, filter))?;
        Ok(Self {
            store,
            remaining: Vec::new(),
            cancellation: Some(Box::new(cancellation)),
        })
    }

    pub(crate) fn keys(store: AnyStore, spaces: &[KeySpace], age: Duration) -> Result<Self> {
        let through = store.read_as(Owner::Call, |tx| tx.now())?.checked_sub(age);
        let sweep = |&space| Some(Range::Keys(KeySweep::new(space, through?, BATCH)));
        Ok(Self {
            store,
            remaining: spaces.iter().filter_map(sweep).collect(),
            cancellation: None,
        })
    }

    /// Moves the cutoff back to `time`: what was put later stays, and so does a job that died later.
    /// It is for an operator who agrees, some time later, to what was counted then.
    ///
    /// # Errors
    ///
    /// If the store fails.
    pub fn up_to(mut self, time: Timestamp) -> Result<Self> {
        let bound = Position {
            time,
            id: u128::MAX,
        };
        if let Some(cancellation) = &mut self.cancellation {
            cancellation.stay_below(bound);
        }
        for mut range in std::mem::take(&mut self.remaining) {
            match &mut range {
                Range::Keys(sweep) => sweep.through = sweep.through.min(time),
                Range::Dead(_, sweep) if sweep.through <= bound => {}
                Range::Dead(_, sweep) => {
                    // Backends have only ever been given the position of a letter as the end.
                    let scan = Scan::new(DeadFilter::all(), Some(bound), 1);
                    let mut found = self.store.read_as(Owner::Call, |tx| tx.scan_dead(&scan))?;
                    let Some(newest) = found.pop() else {
                        continue;
                    };
                    sweep.through = Position::from(&newest);
                }
            }
            self.remaining.push(range);
        }
        Ok(self)
    }

    /// Runs every batch, and returns how many rows they took in all.
    ///
    /// # Errors
    ///
    /// That of the first batch that fails.
    pub fn total(self) -> Result<usize> {
        self.sum()
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.remaining.is_empty() && self.cancellation.is_none()
    }

    /// Does a bounded amount of work. If that was a batch, it returns how many rows it took.
    pub(crate) fn step(&mut self) -> Result<Option<usize>> {
        if let Some(cancellation) = self.cancellation.take() {
            return self.cancel_next(*cancellation);
        }
        let Some(mut range) = self.remaining.pop() else {
            return Ok(None);
        };
        let end = match range.plan(&self.store)? {
            Plan::Finish => return Ok(None),
            Plan::SkipThrough(end) => {
                self.remaining.extend(range.after(end));
                return Ok(None);
            }
            Plan::TakeThrough(end) => Some(end),
            Plan::TakeFromAll => None,
        };
        let taken = range.take(&self.store, end)?;
        if taken == BATCH {
            // More rows may match than the preview saw, so a full batch may not have reached `end`.
            self.remaining.push(range);
        } else if let Some(end) = end {
            self.remaining.extend(range.after(end));
        }
        Ok(Some(taken))
    }

    /// The search is a read, so that no writer waits while it passes over other jobs.
    fn cancel_next(&mut self, cancellation: Cancellation) -> Result<Option<usize>> {
        let (jobs, rest) = self
            .store
            .read_as(Owner::Call, |tx| cancellation.next(tx))?;
        if jobs.is_empty() {
            return Ok(None);
        }
        let cancelled = self
            .store
            .write_as(Owner::Call, |tx| cancel_each(tx, &jobs))?;
        self.cancellation = rest.map(Box::new);
        Ok(Some(cancelled))
    }
}

/// The range of dead letters that holds all those that match now, unless none can.
fn first_sweep(tx: &mut dyn ReadTransaction, filter: DeadFilter) -> Result<Option<Sweep>> {
    let through_newest = |tx: &mut dyn ReadTransaction, among: DeadFilter| -> Result<_> {
        let newest = scan_by_age(tx, Scan::new(among, None, 1))?.pop();
        let filter = DeadFilter {
            older_than: None,
            ..filter.clone()
        };
        Ok(newest.map(|newest| Sweep::new(filter, Position::from(&newest), BATCH)))
    };
    // The search for the newest match is one long read, which keeps writers waiting on some
    // databases. With previews, the newest letter of any kind is as good an end.
    let any_kind = DeadFilter {
        id: filter.id,
        older_than: filter.older_than,
        ..DeadFilter::all()
    };
    let Some(sweep) = through_newest(tx, any_kind.clone())? else {
        return Ok(None);
    };
    if any_kind == filter {
        return Ok(Some(sweep));
    }
    // A letter from the future would let the range take in jobs that are yet to die.
    if sweep.through.time <= tx.now()? && tx.preview_dead(&sweep)?.is_some() {
        return Ok(Some(sweep));
    }
    through_newest(tx, filter.clone())
}

impl Iterator for Batches {
    type Item = Result<usize>;

    fn next(&mut self) -> Option<Result<usize>> {
        while !self.is_finished() {
            match self.step() {
                Ok(None) => {}
                Ok(Some(taken)) => return Some(Ok(taken)),
                Err(error) => {
                    self.remaining.clear();
                    return Some(Err(error));
                }
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(id: usize) -> Position {
        Position {
            time: Timestamp::MIN,
            id: id as u128,
        }
    }

    fn plan(sizes: &[Option<usize>]) -> Plan {
        let row = |(id, bytes): (usize, &Option<usize>)| SweepRow::new(at(id), *bytes);
        Plan::from_preview(&Vec::from_iter(sizes.iter().enumerate().map(row)))
    }

    #[test]
    fn a_step_ends_before_the_row_that_would_pass_a_limit() {
        let half = Some(2 << 20);
        assert_eq!(plan(&[]), Plan::Finish);
        assert_eq!(plan(&[None, None]), Plan::SkipThrough(at(1)));
        assert_eq!(plan(&[None, half, None]), Plan::TakeThrough(at(2)));
        assert_eq!(plan(&[half, half, Some(1)]), Plan::TakeThrough(at(1)));
        assert_eq!(plan(&[Some(usize::MAX), half]), Plan::TakeThrough(at(0)));
        assert_eq!(plan(&[Some(0); 501]), Plan::TakeThrough(at(499)));
    }
}
