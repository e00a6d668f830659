//! Taking jobs out of the dead letters.

use crate::backend::Position;
use crate::{DeadFilter, Result};

/// One bounded batch of dead letters: the oldest that match, within two positions.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sweep {
    /// Which dead letters.
    pub filter: DeadFilter,
    /// Only those strictly above this position, where the last batch ended.
    pub after: Option<Position>,
    /// Only those at or below this position.
    pub through: Position,
    /// The most to take: 1 to 1,000.
    pub limit: usize,
}

impl Sweep {
    /// The first batch.
    pub fn new(filter: DeadFilter, through: Position, limit: usize) -> Self {
        Self {
            filter,
            after: None,
            through,
            limit,
        }
    }
}

/// Replays and purges, inside a write transaction. Applications use
/// [`Outbox`](crate::Outbox), which works through any number in batches.
///
/// Jobs die through [`Verdict::Dead`](crate::Verdict::Dead). Dead letters of one millisecond get
/// ascending ids in the order of their deaths, so that a replay keeps an ordering key's order.
pub trait DeadLetterStore {
    /// Puts the batch's jobs back, oldest death first, deletes their dead letters, and returns the
    /// positions that those had, in that order.
    ///
    /// # Contract
    ///
    /// A job keeps its id, creation time and content. It is due now, has no attempts, lapses or
    /// last error, and is last in put order and in its ordering key.
    ///
    /// Checked by `dead::*` and `race::each_dead_letter_is_taken_once`.
    ///
    /// # Errors
    ///
    /// If the store fails.
    fn replay_batch(&mut self, sweep: &Sweep) -> Result<Vec<Position>>;

    /// Deletes the batch's dead letters, and returns the positions that they had, oldest first.
    ///
    /// Checked by `dead::purge_deletes_one_letter`, `dead::batch_is_bounded_and_oldest_first`,
    /// `dead::filters_choose_what_is_swept` and `race::each_dead_letter_is_taken_once`.
    ///
    /// # Errors
    ///
    /// If the store fails.
    fn purge_batch(&mut self, sweep: &Sweep) -> Result<Vec<Position>>;
}
