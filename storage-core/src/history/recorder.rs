//! Writing to a job's record.
//!
//! The caller's transaction has changed the job itself, behind its fence or its lock. So nobody
//! else can be writing to the same record, and the two changes commit together.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::stored::{Body, log_of, write_log};
use crate::backend::{HistoryRow, HistoryStore};
use crate::policy::definition::Retention;
use crate::{
    Attempt, AttemptLog, ErrorText, Job, JobId, JobOutcome, Key, Name, Progress, Result, Tally,
    Timestamp, When,
};

/// Rows are saved whenever they have this much data, so that large results and payloads are not
/// all copied at once.
const SAVE_BYTES: usize = 8 << 20;

/// The data of most rows fits in this.
const USUAL_BYTES: usize = 160;

/// Something that has happened to a job.
#[derive(Debug)]
pub(crate) struct Change<'a> {
    pub(crate) retention: Retention,
    /// The attempt that has ended, if one has.
    pub(crate) attempt: Option<Attempt>,
    pub(crate) after: After<'a>,
}

/// Where a change leaves its job.
#[derive(Debug)]
pub(crate) enum After<'a> {
    Queued {
        id: JobId,
        name: &'a Name,
        group: Option<&'a Key>,
        due: When,
    },
    Ended {
        job: &'a Job,
        outcome: JobOutcome,
        reason: Option<&'a ErrorText>,
        progress: Option<&'a Progress>,
        result: Option<&'a [u8]>,
    },
}

impl<'a> After<'a> {
    pub(crate) fn queued(job: &'a Job, due: When) -> Self {
        Self::Queued {
            id: job.id,
            name: job.kind.name(),
            group: job.group.as_ref(),
            due,
        }
    }

    /// An end that no handler has reported.
    pub(crate) fn ended(job: &'a Job, outcome: JobOutcome, reason: Option<&'a ErrorText>) -> Self {
        Self::Ended {
            job,
            outcome,
            reason,
            progress: None,
            result: None,
        }
    }

    fn job(&self) -> (JobId, &'a Name, Option<&'a Key>) {
        match *self {
            Self::Queued {
                id, name, group, ..
            } => (id, name, group),
            Self::Ended { job, .. } => (job.id, job.kind.name(), job.group.as_ref()),
        }
    }
}

/// Records `changes`, which name no job twice.
pub(crate) fn record(tx: &mut dyn HistoryStore, changes: Vec<Change<'_>>) -> Result<()> {
    if changes.is_empty() {
        return Ok(());
    }
    let found = tx.history_rows(&Vec::from_iter(changes.iter().map(|it| it.after.job().0)))?;
    let (now, rows) = (found.now, found.rows.into_iter());
    let mut logs = FxHashMap::from_iter(rows.map(|row| (row.id, log_of(&row))));

    let (mut rows, mut bytes) = (Vec::with_capacity(changes.len()), 0);
    let mut tallies = BTreeMap::new();
    for change in changes {
        if bytes >= SAVE_BYTES {
            tx.save_history(&std::mem::take(&mut rows), &[])?;
            bytes = 0;
        }
        let (id, name, _) = change.after.job();
        let tally = tallies.entry(name);
        let tally = tally.or_insert_with(|| Tally::new(name.clone(), now));
        let row = change.apply(logs.remove(&id).unwrap_or_default(), tally, now);
        bytes += row.data.len();
        rows.push(row);
    }
    let has_counted = |tally: &Tally| tally.columns() != [0; 8];
    tx.save_history(
        &rows,
        &Vec::from_iter(tallies.into_values().filter(has_counted)),
    )
}

impl Change<'_> {
    /// Counts itself in `tally`, and gives the job's new row.
    fn apply(self, mut log: AttemptLog, tally: &mut Tally, now: Timestamp) -> HistoryRow {
        if let Some(mut attempt) = self.attempt {
            // Its start was worked out with the worker's clock, which may run faster.
            attempt.started_at = attempt.started_at.min(now);
            tally.count_attempt(&attempt);
            log.push(attempt);
        }
        let mut data = Vec::with_capacity(USUAL_BYTES);
        write_log(&mut data, &log);
        let (outcome, at) = match self.after {
            After::Queued { due, .. } => (None, due.resolve(now).max(now)),
            After::Ended {
                job,
                outcome,
                reason,
                progress,
                result,
            } => {
                let body = Body {
                    job,
                    reason,
                    progress,
                    result,
                    payload: self.retention.keeps_payload.then_some(&job.payload),
                };
                body.write(&mut data);
                tally.count_end(outcome);
                (Some(outcome), now)
            }
        };
        let (id, name, group) = self.after.job();
        HistoryRow::new(id, name.clone(), group.cloned(), outcome, at, data)
    }
}

/// Takes back the ends of `jobs`, and keeps their attempts.
pub(crate) fn reopen(tx: &mut dyn HistoryStore, jobs: &[JobId]) -> Result<()> {
    let mut found = tx.history_rows(jobs)?;
    if found.rows.is_empty() {
        return Ok(());
    }
    for row in &mut found.rows {
        let log = log_of(row);
        (row.outcome, row.at, row.data) = (None, found.now, Vec::new());
        write_log(&mut row.data, &log);
    }
    tx.save_history(&found.rows, &[])
}
