//! Storing a workflow, and the jobs of its steps.

use super::definition::{CheckedStep, CheckedWorkflow, WorkflowReceipt};
use super::ledger::{Ledger, lock_id, put_record};
use super::rules;
use super::stored::{
    Ancestry, Head, Keys, MemberPage, PAGE_JOBS, Phase, Signals, Standing, StepIndex, StepRecord,
    Trigger, listing_key,
};
use crate::backend::{CheckedJob, Editor, Hold, IdSource, Position};
use crate::editing::put::{insert, marks_of, schedule_expiry};
use crate::job::marks::Marks;
use crate::job::options::Put;
use crate::store::records::value_of;
use crate::{Error, ErrorKind, Headers, Key, Member, Result, StepCounts};

/// The most jobs in one insert, so that a large step is not copied whole.
const INSERT_JOBS: usize = 200 * PAGE_JOBS;

pub(crate) fn put(tx: &mut dyn Editor, workflow: CheckedWorkflow) -> Result<WorkflowReceipt> {
    let CheckedWorkflow {
        id,
        keep_for,
        fingerprint,
        steps,
    } = workflow;
    // A repeat must not lock the workflow, for which the outcomes of its members would wait.
    if let Some(known) = value_of(tx, Keys(id.as_str()).head())? {
        return repeat(&id, &known, &fingerprint);
    }
    let (time, known) = lock_id(tx, &id)?;
    if let Some(known) = known {
        return repeat(&id, &known, &fingerprint);
    }

    let position = Position {
        time,
        id: IdSource::new(time)?.make().join(),
    };
    let head = Head::new(fingerprint, position, keep_for, steps.len() as StepIndex);
    let mut ledger = Ledger::new(id.clone(), head, link(&steps));
    ledger
        .changes
        .push(put_record(listing_key(position), id.as_str().into()));
    let mut ancestries = Vec::<Ancestry>::with_capacity(steps.len());
    for (index, step) in (0..).zip(&steps) {
        let parents = step
            .after
            .iter()
            .map(|&earlier| &ancestries[usize::from(earlier)]);
        let ancestry = Ancestry::new(index, parents);
        let key = ledger.keys().ancestry(&step.name);
        ledger.changes.push(put_record(key, ancestry.write()));
        ancestries.push(ancestry);
        count_new(&mut ledger, index, step.jobs.len())?;
    }
    // The steps that wait for nothing begin first, so that their jobs are stored with no hold.
    rules::apply(tx, &mut ledger)?;
    for (index, step) in (0..).zip(steps) {
        store_members(tx, &mut ledger, index, step.jobs)?;
    }
    ledger.save(tx)?;
    Ok(WorkflowReceipt { created: true })
}

fn repeat(id: &Key, known: &[u8], fingerprint: &[u8]) -> Result<WorkflowReceipt> {
    let head = Head::read(known).ok_or_else(|| Keys(id.as_str()).damaged())?;
    if head.fingerprint == fingerprint {
        return Ok(WorkflowReceipt { created: false });
    }
    let message = format!(
        "the id {id:?} belongs to a workflow with other content; repeat that content or use a new id"
    );
    Err(Error::new(ErrorKind::Conflict, message))
}

/// A record for each step, with no jobs yet.
fn link(steps: &[CheckedStep]) -> Vec<StepRecord> {
    let mut records = Vec::<StepRecord>::with_capacity(steps.len());
    for (index, step) in (0..).zip(steps) {
        for &earlier in &step.after {
            let earlier = &mut records[usize::from(earlier)];
            earlier.next.push(index);
            earlier.needed_by += u16::from(step.trigger == Trigger::AllDone);
        }
        records.push(StepRecord {
            name: step.name.clone(),
            trigger: step.trigger,
            after: step.after.clone(),
            next: Vec::new(),
            may_fail: false,
            phase: Phase::Waiting,
            counts: StepCounts::default(),
            not_done: step.after.len() as u16,
            not_ended: step.after.len() as u16,
            needed_by: 0,
            signals: Signals::default(),
            pages: 0,
            next_page: 0,
            before: None,
        });
    }
    for record in &mut records {
        record.needed_by += u16::from(record.next.is_empty());
        record.may_fail = record.needed_by == 0;
    }
    records
}

fn count_new(ledger: &mut Ledger, step: StepIndex, jobs: usize) -> Result<()> {
    ledger.count(
        step,
        StepCounts {
            total: jobs as u64,
            ..StepCounts::default()
        },
    )
}

/// Adds `jobs` to a step that is loaded. If that is cancelled, so are they, before they are stored.
pub(super) fn add_members(
    tx: &mut dyn Editor,
    ledger: &mut Ledger,
    step: StepIndex,
    jobs: Vec<Put>,
) -> Result<()> {
    count_new(ledger, step, jobs.len())?;
    if ledger.head.is_cancelled || ledger.step(step)?.phase == Phase::Cancelled {
        let cancelled = jobs.len() as u64;
        return ledger.count(
            step,
            StepCounts {
                cancelled,
                ..StepCounts::default()
            },
        );
    }
    store_members(tx, ledger, step, jobs)
}

fn store_members(
    tx: &mut dyn Editor,
    ledger: &mut Ledger,
    index: StepIndex,
    jobs: Vec<Put>,
) -> Result<()> {
    let (id, now, step) = (ledger.id.clone(), ledger.now, ledger.step(index)?.clone());
    let hold = match step.phase {
        Phase::Waiting => Hold::Waiting,
        Phase::Begun | Phase::Cancelled => Hold::None,
    };
    let (mut jobs, mut next_page) = (jobs.into_iter().peekable(), step.pages);
    while jobs.peek().is_some() {
        let mut marker = Marker::default();
        let mark = |(n, Put { mut job, options }): (usize, Put)| {
            let key = job.ordering_key.take_if(|_| hold == Hold::Waiting);
            let member = Some(Member {
                workflow: id.as_str(),
                step: step.name.as_str(),
                before: step.before,
                step_index: index,
                page: next_page + (n / PAGE_JOBS) as u32,
                ordering_key: key.as_ref().map(Key::as_str),
            });
            let own = options
                .as_ref()
                .map(|it| marks_of(it, now))
                .unwrap_or_default();
            marker.mark(&mut job, Marks { member, ..own });
            job
        };
        let marked = Vec::from_iter(jobs.by_ref().take(INSERT_JOBS).enumerate().map(mark));
        let receipts = insert(tx, &marked, hold)?;

        let stored = marked.iter().zip(&receipts);
        ledger
            .changes
            .extend(stored.filter_map(|(job, it)| schedule_expiry(job, it.id)));
        for page in receipts.chunks(PAGE_JOBS) {
            let members = page.iter().map(|receipt| (receipt.id, Standing::Queued));
            ledger.add_page((index, next_page), MemberPage(members.collect()));
            next_page += 1;
        }
    }
    ledger.step(index)?.pages = next_page;
    Ok(())
}

/// Most jobs of a page have the same marks, and then share one copy of them.
#[derive(Default)]
struct Marker {
    /// With the page that they are for.
    last: Option<(u32, Headers)>,
}

impl Marker {
    fn mark(&mut self, job: &mut CheckedJob, marks: Marks<'_>) {
        let page = marks
            .member
            .filter(|it| it.ordering_key.is_none())
            .map(|it| it.page);
        let shared_page = page.filter(|_| marks.expiry.is_none() && job.headers.is_empty());
        job.headers = match (shared_page, &self.last) {
            (None, _) => job.headers.with_marks(marks),
            (Some(page), Some((last_page, headers))) if page == *last_page => headers.clone(),
            (Some(page), _) => self
                .last
                .insert((page, job.headers.with_marks(marks)))
                .1
                .clone(),
        };
    }
}
