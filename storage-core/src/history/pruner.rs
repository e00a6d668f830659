//! Deleting the history that has passed its age, in short transactions.
//!
//! A pass takes the names a few at a time. It finds their outcomes that have anything to delete, and
//! works through those. Its cutoffs are fixed when it begins, so it ends however fast jobs do.

use std::time::Duration;

use super::tally::start_of_minute;
use crate::backend::{HistoryScan, Position, ReadHistory, TallyRange};
use crate::policy::former::FormerHistories;
use crate::policy::rules::Rules;
use crate::store::history::{history_of, read_history_of};
use crate::store::records::read_records_of;
use crate::{AnyStore, JobOutcome, Name, ReadTransaction, Result, Timestamp, Transactor};

/// More than a round can end, so that pruning keeps up with a busy worker.
const STEP_ROWS: usize = 2500;
/// A step deletes no more than this, unless its first row alone is larger.
const STEP_BYTES: usize = 4 << 20;
const STEP_NAMES: usize = 50;
const STEP_SCANS: usize = 50;

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// The attempts of a job that is still queued are kept this long past its due time, at least. Its
/// row is deleted at all because a worker with no history may have ended the job.
pub(crate) const LEAST_OPEN_AGE: Duration = Duration::from_secs(30 * 86_400);

#[derive(Debug, Default)]
pub(crate) struct Pruner {
    rules: Rules,
    /// What is left of the pass under way: the names to look at, with their cutoffs, and what was
    /// found to delete.
    names: Vec<(Name, Cutoffs)>,
    scans: Vec<HistoryScan>,
    ranges: Vec<TallyRange>,
}

/// The last times whose rows are deleted; `None` if that would be before the earliest time.
#[derive(Clone, Copy, Debug)]
struct Cutoffs {
    ended: Option<Timestamp>,
    open: Option<Timestamp>,
}

/// What one transaction deletes.
#[derive(Default)]
struct Batch {
    rows: Vec<Position>,
    minutes: Vec<(Name, Timestamp)>,
}

impl Pruner {
    /// Does a bounded amount of work. Returns the store's time, and when to call again.
    pub(crate) fn step(&mut self, store: &AnyStore) -> Result<(Timestamp, Timestamp)> {
        let batch = store.read(|tx| {
            if self.is_between_passes() {
                self.begin_pass(tx)?;
            }
            let history = read_history_of(tx)?;
            if self.scans.is_empty() && self.ranges.is_empty() {
                self.look_at_next_names(history)?;
            }
            self.next_batch(history)
        })?;
        if !batch.rows.is_empty() || !batch.minutes.is_empty() {
            store.write(|tx| history_of(tx)?.prune_history(&batch.rows, &batch.minutes))?;
        }
        if !self.is_between_passes() {
            return Ok((Timestamp::MIN, Timestamp::MIN));
        }
        // Read last, or a step that outlasted the pause would be due again for ever.
        let now = store.read(|tx| tx.now())?;
        let pause = self.rules.shortest_history().unwrap_or(LONGEST_PAUSE);
        Ok((
            now,
            now.saturating_add(pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE)),
        ))
    }

    fn is_between_passes(&self) -> bool {
        self.names.is_empty() && self.scans.is_empty() && self.ranges.is_empty()
    }

    fn begin_pass(&mut self, tx: &mut dyn ReadTransaction) -> Result<()> {
        let now = tx.now()?;
        self.rules.refresh(tx)?;
        let former = FormerHistories::read(read_records_of(tx)?)?;
        for name in read_history_of(tx)?.history_names()? {
            let age = self.rules.of(&name).retention().map(|it| it.age);
            // Only damage leaves a recent row with no known age, and that must not delete it.
            let age = age
                .or_else(|| former.age_of(&name))
                .unwrap_or(LEAST_OPEN_AGE);
            let cutoffs = Cutoffs {
                ended: now.checked_sub(age),
                open: now.checked_sub(age.max(LEAST_OPEN_AGE)),
            };
            self.names.push((name, cutoffs));
        }
        Ok(())
    }

    fn look_at_next_names(&mut self, history: &mut dyn ReadHistory) -> Result<()> {
        let (mut scans, mut ranges) = (Vec::new(), Vec::new());
        for (name, cutoffs) in self
            .names
            .drain(self.names.len().saturating_sub(STEP_NAMES)..)
        {
            let ended = JobOutcome::ALL.iter().map(|&it| (Some(it), cutoffs.ended));
            for (outcome, cutoff) in ended.chain([(None, cutoffs.open)]) {
                if let Some(time) = cutoff {
                    let mut scan = HistoryScan::new(outcome, 1);
                    (scan.name, scan.before.time) = (Some(name.clone()), time);
                    scans.push(scan);
                }
            }
            let before = cutoffs.ended.map(start_of_minute);
            ranges.extend(before.map(|before| TallyRange::new(name, Timestamp::MIN, before, 1)));
        }

        let mut found = history.scan_history(&scans)?.into_iter();
        scans.retain(|_| found.next().is_some_and(|rows| !rows.is_empty()));
        let mut tallies = history.tallies(&ranges)?.into_iter().peekable();
        ranges.retain(|range| tallies.next_if(|it| it.name == range.name).is_some());
        (self.scans, self.ranges) = (scans, ranges);
        Ok(())
    }

    /// Moves past what it returns. If that is not deleted, the next pass finds it again.
    fn next_batch(&mut self, history: &mut dyn ReadHistory) -> Result<Batch> {
        let (mut batch, mut bytes) = (Batch::default(), 0);
        for _ in 0..STEP_SCANS {
            let room = STEP_ROWS - batch.rows.len() - batch.minutes.len();
            if room == 0 {
                break;
            }
            if let Some(mut scan) = self.scans.pop() {
                scan.limit = room;
                let found = history.scan_history(std::slice::from_ref(&scan))?.concat();
                for entry in &found {
                    bytes += entry.bytes;
                    if bytes > STEP_BYTES && !batch.rows.is_empty() {
                        self.scans.push(scan);
                        return Ok(batch);
                    }
                    batch.rows.push(entry.position);
                    scan.before = entry.position;
                }
                self.scans.extend((found.len() == room).then_some(scan));
            } else if let Some(mut range) = self.ranges.pop() {
                range.limit = room;
                let found = history.tallies(std::slice::from_ref(&range))?;
                if let Some(last) = found.get(room - 1) {
                    range.from = last.minute.saturating_add(Duration::from_millis(1));
                    self.ranges.push(range);
                }
                let minutes = found.into_iter().map(|it| (it.name, it.minute));
                batch.minutes.extend(minutes);
            }
        }
        Ok(batch)
    }
}
