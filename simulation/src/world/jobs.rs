//! The numbers and plans of a run's jobs.

use std::collections::HashMap;
use std::rc::Rc;

use storage_core::backend::Hold;
use storage_core::{Job, JobId, NewJob, Verdict};

use crate::plan::{JobNo, JobPlan, Run, StepNo, TICK, WorkflowNo};
use crate::trace::{Addition, Change, Content, Stored};

/// What a job takes in the store, besides its payload.
const ROW_BYTES: i64 = 64;

#[derive(Default)]
pub(super) struct Jobs {
    numbers: HashMap<JobId, JobNo>,
    records: Vec<Record>,
    /// Committed jobs that the run waits for, and that have not ended.
    open: usize,
    /// Those of them whose steps have not begun.
    pub(super) parked: usize,
    contents: Vec<Rc<Content>>,
}

struct Record {
    id: JobId,
    bytes: i64,
    has_key: bool,
    has_marks: bool,
    is_queued: bool,
    /// A schedule always has another, so the run cannot wait for those.
    is_awaited: bool,
    /// What its next runs do. The last repeats.
    runs: Vec<Run>,
}

impl Jobs {
    /// The job to put for `plan`. If it has marks, its payload names its [`Content`].
    pub(super) fn new_job(
        &mut self,
        plan: &JobPlan,
        step: Option<(WorkflowNo, StepNo)>,
        addition: Option<Addition>,
    ) -> (NewJob, Option<Rc<Content>>) {
        if step.is_none() && plan.expires_after.is_none() && plan.coalescing.is_none() {
            return (plan.to_new_job(vec![0; plan.bytes]), None);
        }
        let number = self.contents.len();
        self.contents.push(Rc::new(Content {
            number,
            plan: plan.clone(),
            step,
            addition,
        }));
        let job = plan.to_new_job(format!("#{number}").into());
        (job, self.contents.last().cloned())
    }

    pub(super) fn content(&self, payload: &[u8]) -> Option<Rc<Content>> {
        let number = str::from_utf8(payload.strip_prefix(b"#")?).ok()?;
        self.contents.get(number.parse::<usize>().ok()?).cloned()
    }

    pub(super) fn describe(&self, job: &Job, payload: Option<&[u8]>, hold: Hold) -> Stored {
        Stored {
            kind: job.kind.name().clone(),
            priority: job.priority,
            key: job.ordering_key.clone(),
            group: job.group.clone(),
            due: job.due,
            attempts: job.attempts,
            lapses: job.lapses,
            expires_at: job.expires_at(),
            coalescing_key: job.coalescing_key().map(String::from),
            is_waiting: hold == Hold::Waiting,
            content: payload.and_then(|payload| self.content(payload)),
        }
    }

    pub(super) fn add(&mut self, job: &Job) -> JobNo {
        let content = self.content(&job.payload);
        let name = job.kind.name().as_str();
        self.numbers.insert(job.id, self.records.len());
        self.records.push(Record {
            id: job.id,
            bytes: ROW_BYTES + job.payload.len() as i64,
            has_key: job.ordering_key.is_some()
                || content.as_ref().is_some_and(|it| it.plan.key.is_some()),
            has_marks: content.is_some(),
            is_queued: false,
            is_awaited: name != TICK && !name.starts_with("outbox.schedule."),
            runs: content.map_or_else(|| vec![Run::default()], |it| it.plan.runs.clone()),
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

    /// In the order of their numbers.
    pub(super) fn ids(&self) -> Vec<JobId> {
        self.records.iter().map(|record| record.id).collect()
    }

    pub(super) fn has_marks(&self, job: JobNo) -> bool {
        self.records[job].has_marks
    }

    pub(super) fn queued_with_marks(&self) -> Vec<JobNo> {
        let is_one = |&job: &JobNo| self.records[job].is_queued && self.has_marks(job);
        (0..self.records.len()).filter(is_one).collect()
    }

    pub(super) fn has_key(&self, job: JobNo) -> bool {
        self.records[job].has_key
    }

    /// How many more bytes the store needs after `change`. A short error fits in its job's row.
    pub(super) fn growth(&self, change: &Change) -> i64 {
        match change {
            Change::Put(job, _) => self.records[*job].bytes,
            Change::Settled(job, Verdict::Done, _) | Change::Removed(job) => {
                -self.records[*job].bytes
            }
            Change::Settled(_, Verdict::Retry(_, error) | Verdict::Dead(error), _) => {
                (error.as_str().len() as i64 - ROW_BYTES).max(0)
            }
            _ => 0,
        }
    }

    pub(super) fn committed(&mut self, change: &Change) {
        let (job, is_queued) = match *change {
            Change::Put(job, _) | Change::Replayed(job, _) => (job, true),
            Change::Settled(job, Verdict::Done | Verdict::Dead(_), _)
            | Change::Cancelled(job)
            | Change::Removed(job)
            | Change::Buried(job, _) => (job, false),
            _ => return,
        };
        let record = &mut self.records[job];
        if std::mem::replace(&mut record.is_queued, is_queued) != is_queued && record.is_awaited {
            self.open = if is_queued {
                self.open + 1
            } else {
                self.open - 1
            };
        }
    }

    pub(super) fn have_ended(&self) -> bool {
        self.open == self.parked
    }
}
