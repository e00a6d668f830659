//! Where core keeps what became of jobs: a row for each job, and tallies by name and minute. A
//! backend indexes a row's few columns, and never reads its data.

use crate::backend::{Position, ReadRecords};
use crate::{
    Error, ErrorKind, Inspect, JobId, JobOutcome, Key, Name, Result, Store, Tally, Timestamp,
};

/// What is stored about one job.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HistoryRow {
    /// The job's id, which no other row has.
    pub id: JobId,
    /// The job's name.
    pub name: Name,
    /// The job's group.
    pub group: Option<Key>,
    /// How the job ended. `None` while it is in the queue: such a row is *open*.
    pub outcome: Option<JobOutcome>,
    /// When the job ended, or for an open row when it is next due.
    pub at: Timestamp,
    /// Any bytes.
    pub data: Vec<u8>,
}

impl HistoryRow {
    /// Joins the parts.
    pub fn new(
        id: JobId,
        name: Name,
        group: Option<Key>,
        outcome: Option<JobOutcome>,
        at: Timestamp,
        data: Vec<u8>,
    ) -> Self {
        Self {
            id,
            name,
            group,
            outcome,
            at,
            data,
        }
    }

    /// Its place in a scan.
    pub fn position(&self) -> Position {
        Position {
            time: self.at,
            id: self.id.as_u128(),
        }
    }
}

/// The rows of some jobs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HistoryRows {
    /// The store's time.
    pub now: Timestamp,
    /// One for each job that has a row, in any order.
    pub rows: Vec<HistoryRow>,
}

impl HistoryRows {
    /// Joins the parts.
    pub fn new(now: Timestamp, rows: Vec<HistoryRow>) -> Self {
        Self { now, rows }
    }
}

/// A request for the last rows that have one outcome.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HistoryScan {
    /// Only this name, if one is given.
    pub name: Option<Name>,
    /// Only this group, if one is given.
    pub group: Option<Key>,
    /// Only this outcome. `None` is for the open rows.
    pub outcome: Option<JobOutcome>,
    /// Only rows whose position is strictly below this.
    pub before: Position,
    /// The most rows to find: 1 or more.
    pub limit: usize,
}

impl HistoryScan {
    /// A scan of every name and group, from the last row.
    pub fn new(outcome: Option<JobOutcome>, limit: usize) -> Self {
        Self {
            name: None,
            group: None,
            outcome,
            before: Position {
                time: Timestamp::MAX,
                id: u128::MAX,
            },
            limit,
        }
    }
}

/// A row that a scan has found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HistoryEntry {
    /// Its time and id.
    pub position: Position,
    /// The size of its data.
    pub bytes: usize,
}

impl HistoryEntry {
    /// Joins the parts.
    pub fn new(position: Position, bytes: usize) -> Self {
        Self { position, bytes }
    }
}

/// A request for the first tallies of one name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TallyRange {
    /// The name.
    pub name: Name,
    /// Only minutes that start at or after this time.
    pub from: Timestamp,
    /// Only minutes that start before this time.
    pub before: Timestamp,
    /// The most minutes to find: 1 or more.
    pub limit: usize,
}

impl TallyRange {
    /// Joins the parts.
    pub fn new(name: Name, from: Timestamp, before: Timestamp, limit: usize) -> Self {
        Self {
            name,
            from,
            before,
            limit,
        }
    }
}

/// Reading history. A backend opts in through [`Inspect::read_history`].
///
/// # Errors
///
/// As [`ReadRecords`].
#[allow(clippy::missing_errors_doc, reason = "stated once, on the trait")]
pub trait ReadHistory {
    /// The rows of `jobs`, which name no job twice.
    ///
    /// Checked by `history_rows::*`.
    fn history_rows(&mut self, jobs: &[JobId]) -> Result<HistoryRows>;

    /// Answers each scan, in order, with its rows by position, descending.
    ///
    /// # Contract
    ///
    /// The cost of a scan does not grow with the rows that it leaves out.
    ///
    /// Checked by `history_rows::*`.
    fn scan_history(&mut self, scans: &[HistoryScan]) -> Result<Vec<Vec<HistoryEntry>>>;

    /// Each name that has a row or a tally, once, in any order.
    ///
    /// Checked by `history_rows::*`.
    fn history_names(&mut self) -> Result<Vec<Name>>;

    /// The tallies of one range after another, each by minute, ascending.
    ///
    /// Checked by `history_rows::*`.
    fn tallies(&mut self, ranges: &[TallyRange]) -> Result<Vec<Tally>>;
}

/// Changing history. A backend opts in through [`Store::history`].
///
/// A worker records what it does itself. What a backend does inside its own calls, it must tell
/// core: see [`history`](crate::backend::history).
///
/// # Errors
///
/// As [`ReadRecords`].
#[allow(clippy::missing_errors_doc, reason = "stated once, on the trait")]
pub trait HistoryStore: ReadHistory + ReadRecords {
    /// Adds `rows`, each in place of any with its id, and [adds](Tally::add) `tallies` to those of
    /// their names and minutes.
    ///
    /// # Contract
    ///
    /// No id is given twice, and a job's name and group never change. If a row has an outcome, the
    /// commit wakes every [`Watch`](crate::Watch). No tally makes it wait for another transaction.
    ///
    /// Checked by `history_rows::*`.
    fn save_history(&mut self, rows: &[HistoryRow], tallies: &[Tally]) -> Result<()>;

    /// Deletes the rows that are still at these positions, and the tallies of these names and
    /// minutes. It may leave those that another transaction has locked.
    ///
    /// Checked by `history_rows::*`.
    fn prune_history(&mut self, rows: &[Position], minutes: &[(Name, Timestamp)]) -> Result<()>;

    /// From now until the transaction ends, [`save_history`](Self::save_history) does nothing. That
    /// lets a claim or a cancel through on a store that is too full for its history.
    ///
    /// Checked by `history_rows::*`.
    fn skip_history(&mut self);
}

pub(crate) fn history_of<S: Store + ?Sized>(tx: &mut S) -> Result<&mut dyn HistoryStore> {
    tx.history().ok_or_else(no_history)
}

pub(crate) fn read_history_of<S: Inspect + ?Sized>(tx: &mut S) -> Result<&mut dyn ReadHistory> {
    tx.read_history().ok_or_else(no_history)
}

fn no_history() -> Error {
    Error::classified(ErrorKind::Unsupported, "it keeps no history")
}
