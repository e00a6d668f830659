//! Working through any number of dead letters or keys, one short transaction at a time.

use std::time::Duration;

use super::listing::scan_by_age;
use crate::backend::{KeySpace, KeySweep, Position, Scan, Sweep};
use crate::{AnyStore, DeadFilter, Owner, Result, Transactor};

/// Small enough that other writers, and the leases that they extend, never wait long.
const BATCH: usize = 500;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Disposal {
    Replay,
    Purge,
}

#[derive(Debug)]
enum Remaining {
    Dead(Disposal, Sweep),
    Keys(KeySweep),
}

/// A replay, purge or prune under way. Each item is one committed batch, and how many it took.
///
/// Its cutoff was fixed when it was made, so it ends however fast new rows come. After an error it
/// is over; what earlier batches did stays done.
#[derive(Debug)]
#[must_use = "nothing happens until the batches are iterated, or `total` is called"]
pub struct Batches {
    store: AnyStore,
    remaining: Vec<Remaining>,
}

impl Batches {
    pub(crate) fn dead(store: AnyStore, disposal: Disposal, filter: DeadFilter) -> Result<Self> {
        let newest = store
            .read_as(Owner::Call, |tx| {
                scan_by_age(tx, Scan::new(filter.clone(), None, 1))
            })?
            .pop();
        let filter = DeadFilter {
            older_than: None,
            ..filter
        };
        let sweep = newest.map(|newest| Sweep::new(filter, Position::from(&newest), BATCH));
        let remaining = sweep
            .map(|sweep| Remaining::Dead(disposal, sweep))
            .into_iter()
            .collect();
        Ok(Self { store, remaining })
    }

    pub(crate) fn keys(store: AnyStore, spaces: &[KeySpace], age: Duration) -> Result<Self> {
        let through = store.read_as(Owner::Call, |tx| tx.now())?.checked_sub(age);
        let sweep = |&space| Some(Remaining::Keys(KeySweep::new(space, through?, BATCH)));
        Ok(Self {
            store,
            remaining: spaces.iter().filter_map(sweep).collect(),
        })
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
        self.remaining.is_empty()
    }

    fn step(&self, remaining: &mut Remaining) -> Result<usize> {
        match remaining {
            Remaining::Dead(disposal, sweep) => {
                let taken = self.store.write_as(Owner::Call, |tx| match disposal {
                    Disposal::Replay => tx.replay_batch(sweep),
                    Disposal::Purge => tx.purge_batch(sweep),
                })?;
                sweep.after = taken.last().copied();
                Ok(taken.len())
            }
            Remaining::Keys(sweep) => {
                let taken = self
                    .store
                    .write_as(Owner::Call, |tx| tx.prune_batch(sweep))?;
                sweep.from = taken.last().copied().unwrap_or(sweep.from);
                Ok(taken.len())
            }
        }
    }
}

impl Iterator for Batches {
    type Item = Result<usize>;

    fn next(&mut self) -> Option<Result<usize>> {
        let mut remaining = self.remaining.pop()?;
        let taken = self.step(&mut remaining);
        match taken {
            Ok(BATCH) => self.remaining.push(remaining),
            Ok(_) => {}
            Err(_) => self.remaining.clear(),
        }
        Some(taken)
    }
}
