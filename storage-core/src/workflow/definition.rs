//! A workflow on its way into a store.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use sha2::{Digest, Sha256};

use super::stored::{StepIndex, Trigger};
use crate::encoding::Encoder;
use crate::job::options::Put;
use crate::{Error, Key, Name, NewJob, Result, limits};

const KEEP_FOR: Duration = Duration::from_secs(7 * 86_400);

/// Named steps of jobs, which are put as a whole. The first invalid argument, if any, is the error
/// of the put.
///
/// ```
/// use storage_core::prelude::*;
/// use storage_core::{Step, Workflow};
/// # let store = storage_memory::MemoryStore::new();
///
/// let parts = (0..200).map(|part| NewJob::new("export.part", part.to_string()));
/// let export = Workflow::new("export-17")
///     .step(Step::new("parts").jobs(parts))
///     .step(Step::new("zip").job(NewJob::new("export.zip", "")).after("parts"));
/// store.put_workflow(export)?;
///
/// let counts = store.stats()?.counts;
/// assert_eq!((counts.available, counts.blocked), (200, 1));
/// # Ok::<(), storage_core::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a workflow does nothing until it is put"]
pub struct Workflow {
    id: String,
    steps: Vec<Step>,
    keep_for: Duration,
}

/// Any number of jobs, and the steps that they wait for.
#[derive(Clone, Debug)]
#[must_use]
pub struct Step {
    name: String,
    jobs: Vec<NewJob>,
    after: Vec<String>,
    trigger: Trigger,
}

impl Workflow {
    /// A workflow with no steps yet.
    ///
    /// Its `id` works as a unique key does, until the workflow is pruned. Its content is its steps,
    /// in order, and that of their jobs.
    pub fn new(id: impl Into<String>) -> Self {
        Self {
            id: id.into(),
            steps: Vec::new(),
            keep_for: KEEP_FOR,
        }
    }

    /// A step `jobs`, and then a step `callback`.
    pub fn batch(
        id: impl Into<String>,
        jobs: impl IntoIterator<Item = impl Into<NewJob>>,
        callback: impl Into<NewJob>,
    ) -> Self {
        Self::new(id)
            .step(Step::new("jobs").jobs(jobs))
            .step(Step::new("callback").job(callback).after("jobs"))
    }

    /// Adds a step. Steps may be added in any order.
    pub fn step(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }

    /// How long its counts and results are kept once it has ended; 7 days by default.
    pub fn keep_for(mut self, age: Duration) -> Self {
        self.keep_for = age;
        self
    }
}

impl Step {
    /// A step with no jobs yet, that waits for nothing. If it stays empty, it is done as soon as it
    /// begins.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            jobs: Vec::new(),
            after: Vec::new(),
            trigger: Trigger::AllDone,
        }
    }

    /// Adds a [`NewJob`], or a reference to a typed job.
    ///
    /// It can have no unique or coalescing key, nor an expiry if this step comes after another. A
    /// delay counts from the put.
    pub fn job(self, job: impl Into<NewJob>) -> Self {
        self.jobs([job])
    }

    /// Adds each of `jobs`.
    pub fn jobs(mut self, jobs: impl IntoIterator<Item = impl Into<NewJob>>) -> Self {
        // One past the limit is enough to refuse the put.
        let room = (limits::WORKFLOW_JOBS as usize + 1).saturating_sub(self.jobs.len());
        self.jobs
            .extend(jobs.into_iter().take(room).map(Into::into));
        self
    }

    /// Waits until every job of `step` is done. If one is dead, it goes on waiting for a replay. If
    /// one is cancelled or purged, this step is cancelled.
    pub fn after(mut self, step: impl Into<String>) -> Self {
        self.after.push(step.into());
        self
    }

    /// Begins once the steps before it have ended in any way. Its jobs are told the counts, in
    /// [`Member::before`](crate::Member::before).
    pub fn even_after_failure(mut self) -> Self {
        self.trigger = Trigger::AllEnded;
        self
    }
}

/// What a put of a workflow did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WorkflowReceipt {
    /// False if its id was known, and nothing was stored.
    pub created: bool,
}

/// A workflow that is within every limit.
#[derive(Debug)]
pub(crate) struct CheckedWorkflow {
    pub(super) id: Key,
    pub(super) keep_for: Duration,
    pub(super) fingerprint: Vec<u8>,
    /// Each comes later than all that it waits for.
    pub(super) steps: Vec<CheckedStep>,
}

#[derive(Debug)]
pub(super) struct CheckedStep {
    pub(super) name: Name,
    pub(super) after: Vec<StepIndex>,
    pub(super) trigger: Trigger,
    pub(super) jobs: Vec<Put>,
}

pub(crate) fn check_id(id: &str) -> Result<Key> {
    Key::named("the workflow's id", id)
}

pub(crate) fn check_step_name(name: &str) -> Result<Name> {
    Name::named("the step's name", name)
}

/// Checks a job for any step.
pub(crate) fn check_member(job: NewJob) -> Result<Put> {
    let put = Put::new(job)?;
    let has_coalescing_key = put
        .options
        .as_ref()
        .is_some_and(|it| it.coalescing.is_some());
    for (key, is_given) in [
        ("unique", put.job.unique.is_some()),
        ("coalescing", has_coalescing_key),
    ] {
        if is_given {
            return Err(Error::invalid(format!(
                "a {key} key and a workflow cannot go together, since a step needs every job that \
                 it is given; the workflow's id makes its put happen once"
            )));
        }
    }
    put.job.headers.check_room_for_marks()?;
    Ok(put)
}

/// Checks a job that may have to wait in `step`.
pub(super) fn check_waiting_member(put: &Put, step: &Name) -> Result<()> {
    if put.options.as_ref().is_some_and(|it| it.expiry.is_some()) {
        return Err(Error::invalid(format!(
            "an expiry and a wait for other steps cannot go together, since a replay would start \
             the job early; take the expiry off the job of the step {step:?}"
        )));
    }
    Ok(())
}

impl CheckedWorkflow {
    pub(crate) fn new(workflow: Workflow) -> Result<Self> {
        let id = check_id(&workflow.id)?;
        let steps = workflow.steps;
        if steps.is_empty() {
            return Err(Error::invalid("the workflow has no steps; give it one"));
        }
        limits::at_most("the workflow", steps.len(), limits::STEPS, "steps")?;
        if steps.iter().map(|step| step.jobs.len() as u64).sum::<u64>() > limits::WORKFLOW_JOBS {
            let limit = limits::WORKFLOW_JOBS;
            let message = format!("the workflow has more than {limit} jobs, which is the limit");
            return Err(Error::invalid(message));
        }

        let names = steps.iter().map(|step| check_step_name(&step.name));
        let names = names.collect::<Result<Vec<_>>>()?;
        let after = resolve(&steps)?;
        let places = sort(&names, &after)?;
        let mut checked = BTreeMap::new();
        for (((step, name), after), &place) in steps.into_iter().zip(names).zip(after).zip(&places)
        {
            let after = BTreeSet::from_iter(after.into_iter().map(|earlier| places[earlier]));
            checked.insert(place, CheckedStep::new(step, name, Vec::from_iter(after))?);
        }
        let steps = Vec::from_iter(checked.into_values());
        Ok(Self {
            id,
            keep_for: workflow.keep_for,
            fingerprint: fingerprint(&steps),
            steps,
        })
    }
}

impl CheckedStep {
    fn new(step: Step, name: Name, after: Vec<StepIndex>) -> Result<Self> {
        let check = |job| {
            let put = check_member(job)?;
            if !after.is_empty() {
                check_waiting_member(&put, &name)?;
            }
            Ok(put)
        };
        let jobs = step.jobs.into_iter().map(check).collect::<Result<_>>()?;
        Ok(Self {
            name,
            after,
            trigger: step.trigger,
            jobs,
        })
    }
}

/// For each step, the positions of those that it comes after.
fn resolve(steps: &[Step]) -> Result<Vec<BTreeSet<usize>>> {
    let mut positions = BTreeMap::new();
    for (position, Step { name, .. }) in steps.iter().enumerate() {
        if positions.insert(name, position).is_some() {
            return Err(Error::invalid(format!(
                "two steps are called {name:?}; rename one"
            )));
        }
    }
    let resolve = |step: &Step| {
        let position = |earlier| {
            positions.get(earlier).copied().ok_or_else(|| {
                Error::invalid(format!(
                    "the step {:?} comes after {earlier:?}, which is not a step; add it, or correct the name",
                    step.name
                ))
            })
        };
        step.after.iter().map(position).collect()
    };
    steps.iter().map(resolve).collect()
}

/// A place for each step, behind all that it comes after, and otherwise in the order given.
fn sort(names: &[Name], after: &[BTreeSet<usize>]) -> Result<Vec<StepIndex>> {
    let mut unplaced = after.to_vec();
    let mut places = vec![None; names.len()];
    for place in 0..names.len() as StepIndex {
        let is_next = |&step: &usize| places[step].is_none() && unplaced[step].is_empty();
        let Some(next) = (0..names.len()).find(is_next) else {
            return Err(cycle(names, &unplaced));
        };
        places[next] = Some(place);
        for earlier in &mut unplaced {
            earlier.remove(&next);
        }
    }
    Ok(places.into_iter().flatten().collect())
}

/// Every step that is left waits for another that is, so a walk from any of them runs into a cycle.
fn cycle(names: &[Name], unplaced: &[BTreeSet<usize>]) -> Error {
    let mut path = Vec::new();
    let mut next = unplaced.iter().position(|earlier| !earlier.is_empty());
    while let Some(step) = next.filter(|step| !path.contains(step)) {
        path.push(step);
        next = unplaced[step].first().copied();
    }
    let cycle = path
        .into_iter()
        .skip_while(|&step| Some(step) != next)
        .chain(next);
    let cycle = Vec::from_iter(cycle.map(|step| format!("{:?}", names[step]))).join(" after ");
    Error::invalid(format!(
        "the steps have a cycle, {cycle}; take one of these waits away"
    ))
}

/// Frozen: stored workflows depend on it.
fn fingerprint(steps: &[CheckedStep]) -> Vec<u8> {
    let mut content = Sha256::new();
    for step in steps {
        content.bytes(step.name.as_str()).u8(step.trigger as u8);
        content.u32(step.after.len() as u32);
        for &earlier in &step.after {
            content.u16(earlier);
        }
        content.u32(step.jobs.len() as u32);
        for put in &step.jobs {
            put.job.hash_content(&mut content);
        }
    }
    content.finalize().to_vec()
}
