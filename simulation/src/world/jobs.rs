//! The numbers and plans of a run's jobs.

use std::collections::HashMap;

use storage_core::{Job, JobId, Verdict};

use crate::plan::{JobNo, Run, TICK};
use crate::trace::Change;

/// What a job takes in the store, besides its payload.
const ROW_BYTES: i64 = 64;

#[derive(Default)]
pub(super) struct Jobs {
    numbers: HashMap<JobId, JobNo>,
    records: Vec<Record>,
    /// Committed jobs that the run waits for, and that have not ended.
    open: usize,
}

struct Record {
    id: JobId,
    bytes: i64,
    has_key: bool,
    /// A schedule always has another, so the run cannot wait for those.
    is_awaited: bool,
    /// What its next runs do. The last repeats.
    runs: Vec<Run>,
}

impl Jobs {
    pub(super) fn add(&mut self, job: &Job) -> JobNo {
        let name = job.kind.name().as_str();
        self.numbers.insert(job.id, self.records.len());
        self.records.push(Record {
            id: job.id,
            bytes: ROW_BYTES + job.payload.len() as i64,
            has_key: job.ordering_key.is_some(),
            is_awaited: name != TICK && !name.starts_with("outbox.schedule."),
            runs: vec![Run::default()],
        });
        self.records.len() - 1
    }

    pub(super) fn set_runs(&mut self, id: JobId, runs: Vec<Run>) {
        self.records[self.numbers[&id]].runs = runs;
    }

    pub(super) fn next_run(&mut self, id: JobId) -> Run {
        match &mut self.records[self.numbers[&id]].runs {
            runs if runs.len() > 1 => runs.remove(0),
            runs => runs[0].clone(),
        }
    }

    pub(super) fn number(&self, id: JobId) -> JobNo {
        self.numbers[&id]
    }

    pub(super) fn id(&self, job: JobNo) -> Option<JobId> {
        self.records.get(job).map(|record| record.id)
    }

    pub(super) fn has_key(&self, job: JobNo) -> bool {
        self.records[job].has_key
    }

    /// How many more bytes the store needs after `change`. A short error fits in its job's row.
    pub(super) fn growth(&self, change: &Change) -> i64 {
        match change {
            Change::Put { job, .. } => self.records[*job].bytes,
            Change::Settled(job, Verdict::Done, _) => -self.records[*job].bytes,
            Change::Settled(_, Verdict::Retry(_, error) | Verdict::Dead(error), _) => {
                (error.as_str().len() as i64 - ROW_BYTES).max(0)
            }
            _ => 0,
        }
    }

    pub(super) fn committed(&mut self, change: &Change) {
        match *change {
            Change::Put { job, .. } => self.open += usize::from(self.records[job].is_awaited),
            Change::Settled(job, Verdict::Done | Verdict::Dead(_), _) | Change::Cancelled(job) => {
                self.open -= usize::from(self.records[job].is_awaited);
            }
            _ => {}
        }
    }

    pub(super) fn have_ended(&self) -> bool {
        self.open == 0
    }
}
