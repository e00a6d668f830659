//! The records of a workflow.
//!
//! Their keys start with `f`, the workflow's id and a NUL, so that one transaction's changes lie
//! together. A reader ignores what follows the fields that it knows.
//!
//! | Then | Value |
//! |---|---|
//! | Nothing | The [`Head`]. Whoever changes the workflow locks this first |
//! | `a`, a step's index | The [`StepRecord`] |
//! | `m`, a step's index, a number | A [`MemberPage`], until its jobs are all done or cancelled |
//! | `n`, a step's name | Its [`Ancestry`] |
//! | `r`, a step's index, a page's number, a slot | A job's id and result |
//!
//! For listings there is one more: `i`, and then the time of the put and a serial number, both
//! inverted so that the newest comes first. Its value is the id.

use std::collections::BTreeSet;
use std::time::Duration;

use super::status::{StepCounts, StepState, WorkflowState, WorkflowSummary};
use crate::backend::{Position, RecordKey};
use crate::editing::agenda;
use crate::encoding::{Decoder, Encoder};
use crate::time::millis;
use crate::{Error, ErrorKind, JobId, Key, Name, Timestamp};

pub(crate) type StepIndex = u16;

/// The jobs on a full page. It then still fits in one of SQLite's cells.
pub(super) const PAGE_JOBS: usize = 48;

/// Makes the keys of one workflow.
#[derive(Clone, Copy, Debug)]
pub(super) struct Keys<'a>(pub(super) &'a str);

impl Keys<'_> {
    pub(super) fn head(self) -> RecordKey {
        let mut key = Vec::with_capacity(self.0.len() + 10);
        key.raw(b"f").raw(self.0.as_bytes()).u8(0);
        key
    }

    fn then(self, rest: impl FnOnce(&mut RecordKey) -> &mut RecordKey) -> RecordKey {
        let mut key = self.head();
        rest(&mut key);
        key
    }

    pub(super) fn step(self, step: StepIndex) -> RecordKey {
        self.then(|key| key.raw(b"a").u16(step))
    }

    pub(super) fn page(self, step: StepIndex, page: u32) -> RecordKey {
        self.then(|key| key.raw(b"m").u16(step).u32(page))
    }

    pub(super) fn ancestry(self, step: &Name) -> RecordKey {
        self.then(|key| key.raw(b"n").raw(step.as_str().as_bytes()))
    }

    /// `place` is a page's number, and then a byte for the slot.
    pub(super) fn result(self, step: StepIndex, place: u64) -> RecordKey {
        self.then(|key| key.raw(b"r").u16(step).u64(place))
    }

    /// Past every key of the workflow.
    pub(super) fn end(self) -> RecordKey {
        self.then(|key| key.u8(0xff))
    }

    pub(super) fn damaged(self) -> Error {
        let message = format!(
            "a record of the workflow {:?} is missing or cannot be read; restore a backup",
            self.0
        );
        Error::with_source(ErrorKind::Corrupt, message, Damage)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("a workflow's records are damaged")]
struct Damage;

/// Logs a damaged workflow and gives `None`. It must not end a worker, nor keep a job from ending.
pub(crate) fn unless_damaged<T>(result: crate::Result<T>) -> crate::Result<Option<T>> {
    match result {
        Err(error) if error.find_source::<Damage>().is_some() => {
            tracing::error!(%error, "a workflow is left as it is");
            Ok(None)
        }
        other => other.map(Some),
    }
}

/// The page's number in a key from [`Keys::page`].
pub(super) fn page_number(key: &[u8]) -> Option<u32> {
    key.last_chunk().copied().map(u32::from_be_bytes)
}

/// The place in a key from [`Keys::result`].
pub(super) fn result_place(key: &[u8]) -> Option<u64> {
    key.last_chunk().copied().map(u64::from_be_bytes)
}

pub(super) const LISTING_END: &[u8] = b"j";

pub(super) fn listing_key(Position { time, id }: Position) -> RecordKey {
    let mut key = b"i".to_vec();
    key.i64(Timestamp::MAX.as_millis() - time.as_millis())
        .u128(!id);
    key
}

pub(super) fn listing_position(key: &[u8]) -> Option<Position> {
    let input = &mut Decoder(key.get(1..)?);
    Some(Position {
        time: Timestamp::clamped(Timestamp::MAX.as_millis() - input.time()?.as_millis()),
        id: !input.u128()?,
    })
}

fn write_counts(out: &mut Vec<u8>, counts: StepCounts) {
    for count in [counts.total, counts.done, counts.dead, counts.cancelled] {
        out.u32(count as u32);
    }
}

fn read_counts(input: &mut Decoder<'_>) -> Option<StepCounts> {
    Some(StepCounts {
        total: input.u32()?.into(),
        done: input.u32()?.into(),
        dead: input.u32()?.into(),
        cancelled: input.u32()?.into(),
    })
}

fn write_indexes<'a>(out: &mut Vec<u8>, steps: impl ExactSizeIterator<Item = &'a StepIndex>) {
    out.u16(steps.len() as u16);
    for &step in steps {
        out.u16(step);
    }
}

fn read_indexes<C: FromIterator<StepIndex>>(input: &mut Decoder<'_>) -> Option<C> {
    (0..input.u16()?).map(|_| input.u16()).collect()
}

/// What holds for a workflow as a whole.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Head {
    pub(super) fingerprint: Vec<u8>,
    /// Its place in listings.
    pub(super) position: Position,
    pub(super) keep_for: Duration,
    pub(super) steps: StepIndex,
    pub(super) counts: StepCounts,
    /// How many steps have a dead job that something waits for.
    pub(super) stuck_steps: u16,
    /// The steps that have jobs to let go or to cancel.
    pub(super) pending: BTreeSet<StepIndex>,
    pub(super) is_cancelled: bool,
    /// A job was cancelled that a later step, or the workflow itself, needed.
    pub(super) has_lost_a_job: bool,
    /// Some of its records are gone already.
    pub(super) is_being_pruned: bool,
    pub(super) largest_result: u32,
    pub(super) ended_at: Option<Timestamp>,
    /// The time of its item on the agenda.
    pub(super) agenda_at: Timestamp,
}

impl Head {
    pub(super) fn new(
        fingerprint: Vec<u8>,
        position: Position,
        keep_for: Duration,
        steps: StepIndex,
    ) -> Self {
        Self {
            fingerprint,
            position,
            keep_for,
            steps,
            counts: StepCounts::default(),
            stuck_steps: 0,
            pending: BTreeSet::new(),
            is_cancelled: false,
            has_lost_a_job: false,
            is_being_pruned: false,
            largest_result: 0,
            ended_at: None,
            agenda_at: agenda::WHILE_RUNNING,
        }
    }

    pub(super) fn state(&self) -> WorkflowState {
        match self.ended_at {
            _ if self.is_cancelled => WorkflowState::Cancelled,
            _ if self.stuck_steps > 0 => WorkflowState::Stuck,
            None => WorkflowState::Running,
            Some(_) if self.has_lost_a_job => WorkflowState::Cancelled,
            Some(_) => WorkflowState::Done,
        }
    }

    pub(super) fn summary(&self, id: Key) -> WorkflowSummary {
        WorkflowSummary {
            id,
            state: self.state(),
            created_at: self.position.time,
            ended_at: self.ended_at,
            counts: self.counts,
        }
    }

    /// How many results to read at a time, so that they take at most `bytes`.
    pub(super) fn results_within(&self, bytes: usize) -> usize {
        (bytes / (self.largest_result as usize).max(1)).max(1)
    }

    pub(super) fn write(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(128);
        out.bytes(&self.fingerprint)
            .time(self.position.time)
            .u128(self.position.id);
        out.i64(millis(self.keep_for)).u16(self.steps);
        write_counts(&mut out, self.counts);
        out.u16(self.stuck_steps);
        write_indexes(&mut out, self.pending.iter());
        for flag in [self.is_cancelled, self.has_lost_a_job, self.is_being_pruned] {
            out.u8(flag.into());
        }
        out.u32(self.largest_result).time(self.agenda_at);
        match self.ended_at {
            Some(time) => out.u8(1).time(time),
            None => out.u8(0),
        };
        out
    }

    pub(super) fn read(value: &[u8]) -> Option<Self> {
        let input = &mut Decoder(value);
        Some(Self {
            fingerprint: input.bytes()?.to_vec(),
            position: Position {
                time: input.time()?,
                id: input.u128()?,
            },
            keep_for: Duration::from_millis(input.u64()?),
            steps: input.u16()?,
            counts: read_counts(input)?,
            stuck_steps: input.u16()?,
            pending: read_indexes(input)?,
            is_cancelled: input.flag()?,
            has_lost_a_job: input.flag()?,
            is_being_pruned: input.flag()?,
            largest_result: input.u32()?,
            agenda_at: input.time()?,
            ended_at: input.optional(Decoder::time)?,
        })
    }
}

/// What a step waits for, of the jobs before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Trigger {
    AllDone = 0,
    AllEnded = 1,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Waiting = 0,
    Begun = 1,
    Cancelled = 2,
}

/// What a step has last told the steps after it, and the head.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Signals {
    pub(super) is_done: bool,
    /// It and all steps before it have no job in the queue.
    pub(super) has_ended: bool,
    /// It can never be done.
    pub(super) is_lost: bool,
    pub(super) is_stuck: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct StepRecord {
    pub(super) name: Name,
    pub(super) trigger: Trigger,
    pub(super) after: Vec<StepIndex>,
    pub(super) next: Vec<StepIndex>,
    /// Steps follow it, and all of them run even after failure.
    pub(super) may_fail: bool,
    pub(super) phase: Phase,
    pub(super) counts: StepCounts,
    /// How many of the steps in `after` are not done, and how many have not ended.
    pub(super) not_done: u16,
    pub(super) not_ended: u16,
    /// How many steps still need it to be done. For a last step, the workflow is one.
    pub(super) needed_by: u16,
    pub(super) signals: Signals,
    /// How many pages it has ever had.
    pub(super) pages: u32,
    /// While it is pending, the first page whose jobs have yet to be let go or cancelled.
    pub(super) next_page: u32,
    /// What its jobs are told; see [`Member::before`](crate::Member::before).
    pub(super) before: Option<StepCounts>,
}

impl StepRecord {
    pub(super) fn state(&self) -> StepState {
        match self.phase {
            Phase::Waiting => StepState::Waiting,
            Phase::Cancelled => StepState::Cancelled,
            Phase::Begun if self.counts.queued() > 0 => StepState::Running,
            Phase::Begun if self.counts.dead > 0 => StepState::Failed,
            Phase::Begun if self.counts.cancelled > 0 => StepState::Cancelled,
            Phase::Begun => StepState::Done,
        }
    }

    pub(super) fn write(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(96);
        out.bytes(self.name.as_str()).u8(self.trigger as u8);
        write_indexes(&mut out, self.after.iter());
        write_indexes(&mut out, self.next.iter());
        out.u8(self.may_fail.into()).u8(self.phase as u8);
        write_counts(&mut out, self.counts);
        out.u16(self.not_done)
            .u16(self.not_ended)
            .u16(self.needed_by);
        let it = self.signals;
        for flag in [it.is_done, it.has_ended, it.is_lost, it.is_stuck] {
            out.u8(flag.into());
        }
        out.u32(self.pages)
            .u32(self.next_page)
            .u8(self.before.is_some().into());
        if let Some(counts) = self.before {
            write_counts(&mut out, counts);
        }
        out
    }

    pub(super) fn read(value: &[u8]) -> Option<Self> {
        const TRIGGERS: [Trigger; 2] = [Trigger::AllDone, Trigger::AllEnded];
        const PHASES: [Phase; 3] = [Phase::Waiting, Phase::Begun, Phase::Cancelled];
        let input = &mut Decoder(value);
        Some(Self {
            name: Name::new(input.text()?).ok()?,
            trigger: *TRIGGERS.get(usize::from(input.u8()?))?,
            after: read_indexes(input)?,
            next: read_indexes(input)?,
            may_fail: input.flag()?,
            phase: *PHASES.get(usize::from(input.u8()?))?,
            counts: read_counts(input)?,
            not_done: input.u16()?,
            not_ended: input.u16()?,
            needed_by: input.u16()?,
            signals: Signals {
                is_done: input.flag()?,
                has_ended: input.flag()?,
                is_lost: input.flag()?,
                is_stuck: input.flag()?,
            },
            pages: input.u32()?,
            next_page: input.u32()?,
            before: input.optional(read_counts)?,
        })
    }
}

/// What has become of one member. The last two are final.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Queued = 0,
    Dead = 1,
    Done = 2,
    Cancelled = 3,
}

impl Standing {
    pub(super) fn is_final(self) -> bool {
        matches!(self, Self::Done | Self::Cancelled)
    }
}

/// Members that were put together, in order. A member's marks name its page, so that the end of many
/// jobs changes few records.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct MemberPage(pub(super) Vec<(JobId, Standing)>);

impl MemberPage {
    pub(super) fn jobs(&self, standing: Standing) -> impl Iterator<Item = JobId> {
        self.0
            .iter()
            .filter(move |it| it.1 == standing)
            .map(|it| it.0)
    }

    /// `None` once it is of no more use.
    pub(super) fn write(&self) -> Option<Vec<u8>> {
        if self.0.iter().all(|(_, standing)| standing.is_final()) {
            return None;
        }
        let mut out = Vec::with_capacity(1 + 17 * self.0.len());
        out.u8(self.0.len() as u8);
        for &(job, standing) in &self.0 {
            out.u128(job.as_u128()).u8(standing as u8);
        }
        Some(out)
    }

    pub(super) fn read(value: &[u8]) -> Option<Self> {
        use Standing::{Cancelled, Dead, Done, Queued};
        let input = &mut Decoder(value);
        let member = |input: &mut Decoder<'_>| {
            let job = JobId::from_u128(input.u128()?);
            Some((
                job,
                *[Queued, Dead, Done, Cancelled].get(usize::from(input.u8()?))?,
            ))
        };
        (0..input.u8()?)
            .map(|_| member(input))
            .collect::<Option<_>>()
            .map(Self)
    }
}

/// A step's index, and a bit for each step that it waits for, directly or not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Ancestry {
    pub(super) step: StepIndex,
    bits: Vec<u8>,
}

impl Ancestry {
    pub(super) fn new<'a>(step: StepIndex, parents: impl Iterator<Item = &'a Self>) -> Self {
        let mut bits = vec![0; usize::from(step).div_ceil(8)];
        for parent in parents {
            bits[usize::from(parent.step / 8)] |= 1 << (parent.step % 8);
            for (own, inherited) in bits.iter_mut().zip(&parent.bits) {
                *own |= inherited;
            }
        }
        Self { step, bits }
    }

    pub(super) fn waits_for(&self, step: StepIndex) -> bool {
        let byte = self.bits.get(usize::from(step / 8));
        byte.is_some_and(|byte| byte & (1 << (step % 8)) != 0)
    }

    pub(super) fn write(&self) -> Vec<u8> {
        let mut out = Vec::new();
        out.u16(self.step).bytes(&self.bits);
        out
    }

    pub(super) fn read(value: &[u8]) -> Option<Self> {
        let input = &mut Decoder(value);
        Some(Self {
            step: input.u16()?,
            bits: input.bytes()?.to_vec(),
        })
    }
}

#[cfg(test)]
mod tests;
