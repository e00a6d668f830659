//! Deleting the history that has passed its age, in short transactions.
//!
//! A pass first finds the names and outcomes that have anything to delete, and then works through
//! those. Its cutoffs are fixed when it begins, so it ends however fast jobs do.

use std::time::Duration;

use super::stored::Head;
use super::tally::start_of_minute;
use crate::backend::{HistoryScan, Position, ReadHistory, TallyRange};
use crate::policy::rules::Rules;
use crate::store::history::{history_of, read_history_of};
use crate::{AnyStore, JobId, JobOutcome, Name, ReadTransaction, Result, Timestamp, Transactor};

/// More than a round can end, so that pruning keeps up with a busy worker.
const STEP_ROWS: usize = 2500;
/// A step deletes no more than this, unless its first row alone is larger.
const STEP_BYTES: usize = 4 << 20;
const STEP_SCANS: usize = 50;

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// The attempts of a job that is still queued are kept this long past its due time, at least. Its
/// row is deleted at all because a worker with no history may have ended the job.
const OPEN_AGE: Duration = Duration::from_secs(30 * 86_400);

#[derive(Debug, Default)]
pub(crate) struct Pruner {
    rules: Rules,
    /// What is left of the pass under way.
    scans: Vec<HistoryScan>,
    ranges: Vec<TallyRange>,
    shortest_age: Option<Duration>,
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
        let (now, batch) = store.read(|tx| {
            let now = tx.now()?;
            if self.is_between_passes() {
                self.begin_pass(tx, now)?;
            }
            Result::<_>::Ok((now, self.next_batch(read_history_of(tx)?)?))
        })?;
        if !batch.rows.is_empty() || !batch.minutes.is_empty() {
            store.write(|tx| history_of(tx)?.prune_history(&batch.rows, &batch.minutes))?;
        }
        if !self.is_between_passes() {
            return Ok((now, now));
        }
        let pause = self.shortest_age.unwrap_or(LONGEST_PAUSE);
        let pause = pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        Ok((now, now.saturating_add(pause)))
    }

    fn is_between_passes(&self) -> bool {
        self.scans.is_empty() && self.ranges.is_empty()
    }

    fn begin_pass(&mut self, tx: &mut dyn ReadTransaction, now: Timestamp) -> Result<()> {
        self.rules.refresh(tx)?;
        self.shortest_age = self.rules.shortest_history();
        let history = read_history_of(tx)?;
        let (mut scans, mut ranges) = (Vec::new(), Vec::new());
        for name in history.history_names()? {
            let age = match self.rules.of(&name).retention() {
                Some(retention) => retention.age,
                None => last_age(history, &name)?,
            };
            for mut scan in scans_of(&name) {
                let age = scan.outcome.map_or(age.max(OPEN_AGE), |_| age);
                if let Some(time) = now.checked_sub(age) {
                    scan.before.time = time;
                    scans.push(scan);
                }
            }
            let before = now.checked_sub(age).map(start_of_minute);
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

/// For the last row of `name` with each outcome, and its last open one.
fn scans_of(name: &Name) -> impl Iterator<Item = HistoryScan> {
    let outcomes = JobOutcome::ALL.iter().copied().map(Some).chain([None]);
    outcomes.map(|outcome| HistoryScan {
        name: Some(name.clone()),
        ..HistoryScan::new(outcome, 1)
    })
}

/// The age that `name` had when it last had a history. Turning that off deletes nothing early.
fn last_age(history: &mut dyn ReadHistory, name: &Name) -> Result<Duration> {
    let mut found = history.scan_history(&Vec::from_iter(scans_of(name)))?;
    let open = found.pop().unwrap_or_default().pop();
    let last_ended = found.concat().into_iter().max_by_key(|it| it.position);
    let Some(last) = last_ended.or(open) else {
        return Ok(Duration::ZERO);
    };
    let rows = history
        .history_rows(&[JobId::from_u128(last.position.id)])?
        .rows;
    Ok(rows.first().map(Head::of).unwrap_or_default().age)
}
