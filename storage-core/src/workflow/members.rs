//! What a change to a member means for its workflow.

use std::collections::{BTreeMap, BTreeSet};

use super::definition::check_waiting_member;
use super::ledger::{Ledger, PageId, Slot, put_record};
use super::put::add_members;
use super::stored::{
    Ancestry, Head, Keys, MemberPage, Phase, Standing, StepIndex, StepRecord, unless_damaged,
};
use crate::backend::{Editor, JobLock, LockedValue, ReadRecords, RecordLock};
use crate::editing::follow_up::{Event, Fate};
use crate::editing::removal::{self, Cause};
use crate::encoding::Encoder;
use crate::job::options::Put;
use crate::store::records::value_of;
use crate::{Error, ErrorKind, Job, JobId, Name, Result, limits};

/// A workflow's id, and one of its steps.
type StepId<'a> = (&'a str, StepIndex);

/// A job that a member adds to a step.
#[derive(Clone, Debug)]
pub(crate) struct Addition {
    pub(crate) step: Name,
    pub(crate) put: Put,
}

/// Updates the workflows of `events`.
pub(crate) fn count(tx: &mut dyn Editor, events: &[Event<'_>]) -> Result<()> {
    // In the order of their ids, so that two transactions cannot deadlock.
    let mut workflows = BTreeMap::<&str, Vec<(PageId, &Event<'_>)>>::new();
    for event in events
        .iter()
        .filter(|it| !matches!(it.fate, Fate::Requeued | Fate::Stopped))
    {
        if let Some(member) = event.job.member() {
            let page = (member.step_index, member.page);
            workflows
                .entry(member.workflow)
                .or_default()
                .push((page, event));
        }
    }
    for (id, events) in workflows {
        unless_damaged(update(tx, id, &events))?;
    }
    Ok(())
}

fn update(tx: &mut dyn Editor, id: &str, events: &[(PageId, &Event<'_>)]) -> Result<()> {
    let pages = BTreeSet::from_iter(events.iter().map(|&(page, _)| page));
    if let Some(mut ledger) = Ledger::lock_whole(tx, id, &pages)? {
        record(tx, &mut ledger, events)?;
        ledger.save(tx)?;
    }
    Ok(())
}

fn record(tx: &mut dyn Editor, ledger: &mut Ledger, events: &[(PageId, &Event<'_>)]) -> Result<()> {
    let mut added = BTreeMap::<&Name, Vec<Put>>::new();
    for &(page, &Event { job, fate }) in events {
        let Some((slot, ..)) = ledger.members(page).find(|&(_, id, _)| id == job.id) else {
            continue;
        };
        let standing = match fate {
            Fate::Done { .. } => Standing::Done,
            Fate::Dead => Standing::Dead,
            Fate::Dropped => Standing::Cancelled,
            Fate::Requeued | Fate::Stopped | Fate::Replayed => Standing::Queued,
        };
        if ledger.set_standing(slot, standing)?
            && let Fate::Done { result, additions } = fate
        {
            if let Some(result) = result {
                keep_result(ledger, slot, job.id, result);
            }
            for Addition { step, put } in additions {
                added.entry(step).or_default().push(put.clone());
            }
        }
    }
    if added.is_empty() {
        return Ok(());
    }
    let ancestries = read_ancestries(tx, ledger.keys(), added.keys().copied())?;
    for (ancestry, jobs) in ancestries.into_iter().zip(added.into_values()) {
        let step = ancestry.ok_or_else(|| ledger.keys().damaged())?.step;
        ledger.load_steps(tx, &[step])?;
        add_members(tx, ledger, step, jobs)?;
    }
    Ok(())
}

fn keep_result(ledger: &mut Ledger, slot: Slot, job: JobId, result: &[u8]) {
    let (step, page) = slot.page;
    let key = ledger
        .keys()
        .result(step, u64::from(page) << 8 | slot.position as u64);
    let mut value = Vec::with_capacity(20 + result.len());
    value.u128(job.as_u128()).bytes(result);
    ledger.changes.push(put_record(key, value));
    ledger.head.largest_result = ledger.head.largest_result.max(result.len() as u32);
}

pub(super) fn read_ancestries<'a>(
    tx: &mut dyn ReadRecords,
    keys: Keys<'_>,
    steps: impl Iterator<Item = &'a Name>,
) -> Result<Vec<Option<Ancestry>>> {
    let values = tx
        .get(&Vec::from_iter(steps.map(|step| keys.ancestry(step))))?
        .values;
    Ok(values
        .iter()
        .map(|value| Ancestry::read(value.as_ref()?))
        .collect())
}

/// A job that was running when its step was cancelled gets no further attempt. This takes no lock,
/// so that retries do not wait for each other.
pub(crate) fn drop_cancelled(tx: &mut dyn Editor, events: &mut [Event<'_>]) -> Result<()> {
    let mut steps = BTreeMap::<StepId<'_>, Vec<&mut Event<'_>>>::new();
    for event in events
        .iter_mut()
        .filter(|it| matches!(it.fate, Fate::Requeued | Fate::Stopped))
    {
        if let Some(member) = event.job.member() {
            steps
                .entry((member.workflow, member.step_index))
                .or_default()
                .push(event);
        }
    }
    let cancelled = cancelled_steps(tx, steps.keys().copied().collect())?;
    for (_, events) in steps.into_iter().filter(|(it, _)| cancelled.contains(it)) {
        for event in events {
            let found = tx.find_jobs(&[event.job.id], JobLock::None)?.into_queued();
            let waiting = Vec::from_iter(found.filter(|stored| stored.lease.is_none()));
            if !waiting.is_empty() && is_listed(tx, event.job)? {
                removal::remove(tx, &waiting, Cause::Cancelled)?;
                event.fate = Fate::Dropped;
            }
        }
    }
    Ok(())
}

/// Those of `jobs` that are members of a cancelled step.
pub(crate) fn of_cancelled_steps(tx: &mut dyn ReadRecords, jobs: &[&Job]) -> Result<Vec<JobId>> {
    fn step_of(job: &Job) -> Option<StepId<'_>> {
        job.member().map(|it| (it.workflow, it.step_index))
    }
    let cancelled = cancelled_steps(tx, jobs.iter().filter_map(|it| step_of(it)).collect())?;
    let mut members = Vec::new();
    for job in jobs {
        if step_of(job).is_some_and(|step| cancelled.contains(&step)) && is_listed(tx, job)? {
            members.push(job.id);
        }
    }
    Ok(members)
}

fn cancelled_steps<'a>(
    tx: &mut dyn ReadRecords,
    mut steps: BTreeSet<StepId<'a>>,
) -> Result<BTreeSet<StepId<'a>>> {
    if steps.is_empty() {
        return Ok(steps);
    }
    let keys = Vec::from_iter(steps.iter().map(|&(id, step)| Keys(id).step(step)));
    let mut values = tx.get(&keys)?.values.into_iter();
    steps.retain(|_| {
        let record = values.next().flatten().and_then(|it| StepRecord::read(&it));
        record.is_some_and(|it| it.phase == Phase::Cancelled)
    });
    Ok(steps)
}

/// Those of the workflows `ids` that another transaction has locked.
pub(crate) fn find_locked(tx: &mut dyn Editor, ids: BTreeSet<String>) -> Result<BTreeSet<String>> {
    if ids.is_empty() {
        return Ok(ids);
    }
    let mut heads = Vec::from_iter(ids.into_iter().map(|id| (Keys(&id).head(), id)));
    heads.sort_unstable();
    let (keys, ids): (Vec<_>, Vec<_>) = heads.into_iter().unzip();
    let values = tx.lock_records(&keys, RecordLock::Probe)?.values;
    let busy = (ids.into_iter().zip(values)).filter(|(_, value)| *value == LockedValue::Busy);
    Ok(busy.map(|(id, _)| id).collect())
}

/// Whether the workflow that the marks of `job` name has it as a member.
fn is_listed(tx: &mut dyn ReadRecords, job: &Job) -> Result<bool> {
    let Some(member) = job.member() else {
        return Ok(false);
    };
    let key = Keys(member.workflow).page(member.step_index, member.page);
    let page = value_of(tx, key)?.and_then(|value| MemberPage::read(&value));
    Ok(page.is_some_and(|page| page.0.iter().any(|&(id, _)| id == job.id)))
}

/// Checks what jobs would add, before they are settled as done. For each it gives the reason why it
/// may not, if there is one.
pub(crate) fn check_additions(
    tx: &mut dyn ReadRecords,
    jobs: &[(&Job, &[Addition])],
) -> Result<Vec<Option<Error>>> {
    let mut added = BTreeMap::new();
    let check = |&(job, additions)| match check_job(tx, job, additions, &mut added) {
        Ok(()) => Ok(None),
        Err(error) if error.kind() == ErrorKind::Invalid => Ok(Some(error)),
        Err(error) => Err(error),
    };
    jobs.iter().map(check).collect()
}

/// `added` is how many jobs each workflow gets from those that were checked before.
fn check_job<'a>(
    tx: &mut dyn ReadRecords,
    job: &'a Job,
    additions: &[Addition],
    added: &mut BTreeMap<&'a str, u64>,
) -> Result<()> {
    let gone = || Error::invalid("its workflow has been pruned; put the jobs by themselves");
    let member = job.member().ok_or_else(gone)?;
    let keys = Keys(member.workflow);
    let head = value_of(tx, keys.head())?
        .and_then(|it| Head::read(&it))
        .filter(|it| !it.is_being_pruned);
    let head = head.ok_or_else(gone)?;
    if !is_listed(tx, job)? {
        return Err(gone());
    }

    let names = BTreeSet::from_iter(additions.iter().map(|it| &it.step));
    for (&name, ancestry) in names
        .iter()
        .zip(read_ancestries(tx, keys, names.iter().copied())?)
    {
        let own = member.step_index;
        if !ancestry.is_some_and(|it| it.step == own || it.waits_for(own)) {
            return Err(Error::invalid(format!(
                "the workflow has no step {name:?} that comes after {:?}; \
                 add to the job's own step, or to a later one",
                member.step
            )));
        }
    }
    for Addition { step, put } in additions
        .iter()
        .filter(|it| it.step.as_str() != member.step)
    {
        check_waiting_member(put, step)?;
    }
    let earlier = added.entry(member.workflow).or_default();
    let total = head.counts.total + *earlier + additions.len() as u64;
    limits::at_most("the workflow then", total, limits::WORKFLOW_JOBS, "jobs")?;
    *earlier += additions.len() as u64;
    Ok(())
}
