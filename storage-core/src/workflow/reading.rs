//! Looking at workflows.

use std::collections::btree_map::{BTreeMap, Entry};

use super::members::read_ancestries;
use super::stored::{
    Head, Keys, LISTING_END, MemberPage, StepIndex, StepRecord, Trigger, listing_key,
    listing_position, page_number, result_place,
};
use crate::backend::{Position, ReadRecords, Record, Scan};
use crate::encoding::Decoder;
use crate::store::records::value_of;
use crate::{
    Blocker, Error, JobId, Key, Name, QueuedJob, Result, StepResult, StepStatus, Timestamp,
    WorkflowStatus, WorkflowSummary,
};

/// The results on a page, unless the caller has a byte budget of its own.
const RESULT_PAGE_BYTES: usize = 16 << 20;

/// Rows with their positions, and the position after which the next page starts.
pub(crate) type Rows<T> = (Vec<(T, Position)>, Option<Position>);

pub(super) fn head(tx: &mut dyn ReadRecords, keys: Keys<'_>) -> Result<Option<Head>> {
    read_head(keys, value_of(tx, keys.head())?)
}

fn read_head(keys: Keys<'_>, value: Option<Vec<u8>>) -> Result<Option<Head>> {
    let value = value.filter(|value| !value.is_empty());
    let head = value.map(|it| Head::read(&it).ok_or_else(|| keys.damaged()));
    Ok(head.transpose()?.filter(|head| !head.is_being_pruned))
}

pub(crate) fn summary(tx: &mut dyn ReadRecords, id: &Key) -> Result<Option<WorkflowSummary>> {
    Ok(head(tx, Keys(id.as_str()))?.map(|head| head.summary(id.clone())))
}

/// The head and every step, by one read.
pub(super) fn whole(
    tx: &mut dyn ReadRecords,
    keys: Keys<'_>,
) -> Result<Option<(Head, Vec<StepRecord>)>> {
    let records = tx.range(
        &keys.head(),
        &keys.step(StepIndex::MAX),
        crate::limits::STEPS + 1,
    )?;
    let mut values = records.into_iter().map(|record| record.value);
    let Some(head) = read_head(keys, values.next())? else {
        return Ok(None);
    };
    let steps: Option<Vec<_>> = values.map(|value| StepRecord::read(&value)).collect();
    let steps = steps.filter(|steps| steps.len() == usize::from(head.steps));
    Ok(Some((head, steps.ok_or_else(|| keys.damaged())?)))
}

pub(crate) fn status(tx: &mut dyn ReadRecords, id: &Key) -> Result<Option<WorkflowStatus>> {
    let Some((head, steps)) = whole(tx, Keys(id.as_str()))? else {
        return Ok(None);
    };
    let name = |&index: &StepIndex| Some(steps.get(usize::from(index))?.name.clone());
    let status = |step: &StepRecord| StepStatus {
        name: step.name.clone(),
        state: step.state(),
        after: step.after.iter().filter_map(name).collect(),
        even_after_failure: step.trigger == Trigger::AllEnded,
        counts: step.counts,
    };
    Ok(Some(WorkflowStatus {
        summary: head.summary(id.clone()),
        steps: steps.iter().map(status).collect(),
    }))
}

pub(crate) fn list(tx: &mut dyn ReadRecords, scan: &Scan<()>) -> Result<Rows<WorkflowSummary>> {
    let newest = Position {
        time: Timestamp::MAX,
        id: u128::MAX,
    };
    let from = [&listing_key(scan.before.unwrap_or(newest))[..], &[0]].concat();
    let read = |record: Record| {
        let id = Key::new(str::from_utf8(&record.value).ok()?).ok()?;
        Some((id, listing_position(&record.key)?))
    };
    let records = tx.range(&from, LISTING_END, scan.limit)?;
    let has_more = records.len() == scan.limit;
    let listed = Vec::from_iter(records.into_iter().take(scan.limit - 1).filter_map(read));
    let next = listed
        .last()
        .filter(|_| has_more)
        .map(|&(_, position)| position);

    let heads = tx.get(&Vec::from_iter(
        listed.iter().map(|(id, _)| Keys(id.as_str()).head()),
    ))?;
    let row = |((id, position), value): ((Key, Position), _)| {
        let head = read_head(Keys(id.as_str()), value).ok()??;
        Some((head.summary(id), position))
    };
    Ok((
        listed
            .into_iter()
            .zip(heads.values)
            .filter_map(row)
            .collect(),
        next,
    ))
}

pub(crate) fn results(
    tx: &mut dyn ReadRecords,
    id: &Key,
    step: &Name,
    scan: &Scan<()>,
) -> Result<Rows<StepResult>> {
    let keys = Keys(id.as_str());
    let head = head(tx, keys)?.ok_or_else(|| {
        Error::invalid(format!(
            "there is no workflow {id:?}; check the id, or keep it for longer"
        ))
    })?;
    let ancestry = read_ancestries(tx, keys, [step].into_iter())?
        .pop()
        .flatten();
    let index = ancestry.map(|it| it.step).ok_or_else(|| {
        Error::invalid(format!(
            "the workflow {id:?} has no step {step:?}; check the name"
        ))
    })?;

    let bytes = Some(scan.byte_budget).filter(|&bytes| bytes < usize::MAX);
    let most = head
        .results_within(bytes.unwrap_or(RESULT_PAGE_BYTES))
        .min(scan.limit - 1);
    let first = scan
        .before
        .map_or(0, |last| (last.id as u64).saturating_add(1));
    let records = tx.range(
        &keys.result(index, first),
        &keys.result(index, u64::MAX),
        most + 1,
    )?;
    let read = |record: &Record| {
        let (input, place) = (&mut Decoder(&record.value), result_place(&record.key)?);
        let result = StepResult {
            job: JobId::from_u128(input.u128()?),
            result: input.bytes()?.to_vec(),
        };
        Some((
            result,
            Position {
                time: Timestamp::MIN,
                id: place.into(),
            },
        ))
    };
    let rows: Option<Vec<_>> = records.iter().take(most).map(read).collect();
    let rows = rows.ok_or_else(|| keys.damaged())?;
    let next = rows
        .last()
        .filter(|_| records.len() > most)
        .map(|&(_, position)| position);
    Ok((rows, next))
}

/// The first `limit` pages of `step` that are still stored, from the number `from`.
pub(super) fn pages(
    tx: &mut dyn ReadRecords,
    keys: Keys<'_>,
    (step, from): (StepIndex, u32),
    limit: usize,
) -> Result<Vec<(u32, MemberPage)>> {
    let records = tx.range(&keys.page(step, from), &keys.page(step, u32::MAX), limit)?;
    let read = |record: &Record| page_number(&record.key).zip(MemberPage::read(&record.value));
    let pages: Option<_> = records.iter().map(read).collect();
    pages.ok_or_else(|| keys.damaged())
}

/// Says of each waiting member among `jobs` which steps it waits for.
pub(crate) fn name_awaited_steps(tx: &mut dyn ReadRecords, jobs: &mut [QueuedJob]) -> Result<()> {
    let mut known = BTreeMap::new();
    for queued in jobs {
        let (Some(Blocker::Steps(names)), Some(member)) =
            (&mut queued.blocked_by, queued.job.member())
        else {
            continue;
        };
        names.clone_from(match known.entry((member.workflow, member.step_index)) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                new.insert(awaited(tx, Keys(member.workflow), member.step_index)?)
            }
        });
    }
    Ok(())
}

fn awaited(tx: &mut dyn ReadRecords, keys: Keys<'_>, step: StepIndex) -> Result<Vec<Name>> {
    let mut read = |steps: &[StepIndex]| -> Result<Vec<StepRecord>> {
        let values = tx
            .get(&Vec::from_iter(steps.iter().map(|&it| keys.step(it))))?
            .values;
        Ok(values
            .iter()
            .filter_map(|it| StepRecord::read(it.as_ref()?))
            .collect())
    };
    let Some(own) = read(&[step])?.pop() else {
        return Ok(Vec::new());
    };
    let is_awaited = |earlier: &StepRecord| match own.trigger {
        Trigger::AllDone => !earlier.signals.is_done,
        Trigger::AllEnded => !earlier.signals.has_ended,
    };
    Ok(read(&own.after)?
        .into_iter()
        .filter(is_awaited)
        .map(|it| it.name)
        .collect())
}
