//! What follows from a step's counts: which steps begin, and which are cancelled.
//!
//! A step tells the steps after it only when its signals change, and they keep a count of what they
//! have been told. So no rule looks at more of a workflow than a step's neighbours.

use super::ledger::Ledger;
use super::stored::{Phase, Signals, StepIndex, StepRecord, Trigger};
use crate::backend::ReadRecords;
use crate::{Result, StepCounts};

/// Brings every step whose counts have changed, and all that depend on it, up to date.
pub(super) fn apply(tx: &mut dyn ReadRecords, ledger: &mut Ledger) -> Result<()> {
    // The lowest first, so that a step has heard from all before it.
    while let Some(index) = ledger.unreviewed.pop_first() {
        let step = ledger.step(index)?;
        let unmet = match step.trigger {
            Trigger::AllDone => step.not_done,
            Trigger::AllEnded => step.not_ended,
        };
        if step.phase == Phase::Waiting && unmet == 0 {
            begin(tx, ledger, index)?;
        }
        signal(tx, ledger, index)?;
    }
    Ok(())
}

fn begin(tx: &mut dyn ReadRecords, ledger: &mut Ledger, index: StepIndex) -> Result<()> {
    if ledger.step(index)?.trigger == Trigger::AllEnded {
        let (after, mut before) = (ledger.step(index)?.after.clone(), StepCounts::default());
        ledger.load_steps(tx, &after)?;
        for earlier in after {
            before.add(ledger.step(earlier)?.counts);
        }
        ledger.step(index)?.before = Some(before);
    }
    enter(ledger, index, Phase::Begun)
}

/// The jobs that the step has so far are then let go, or cancelled.
fn enter(ledger: &mut Ledger, index: StepIndex, phase: Phase) -> Result<()> {
    let step = ledger.step(index)?;
    (step.phase, step.next_page) = (phase, 0);
    if step.pages > 0 {
        ledger.head.pending.insert(index);
    }
    Ok(())
}

fn signals_of(step: &StepRecord) -> Signals {
    let counts = step.counts;
    Signals {
        is_done: step.phase == Phase::Begun && counts.done == counts.total,
        has_ended: step.phase != Phase::Waiting && counts.queued() == 0 && step.not_ended == 0,
        is_lost: step.phase == Phase::Cancelled || counts.cancelled > 0,
        is_stuck: counts.dead > 0 && step.needed_by > 0,
    }
}

/// `count`, once one of the things that it counts has gone from `was` to `is`.
fn recount(count: u16, was: bool, is: bool) -> u16 {
    count.saturating_add(is.into()).saturating_sub(was.into())
}

fn signal(tx: &mut dyn ReadRecords, ledger: &mut Ledger, index: StepIndex) -> Result<()> {
    let step = ledger.step(index)?;
    let new = signals_of(step);
    let old = std::mem::replace(&mut step.signals, new);
    if old == new {
        return Ok(());
    }
    let (next, may_fail) = (step.next.clone(), step.may_fail);
    let head = &mut ledger.head;
    head.stuck_steps = recount(head.stuck_steps, old.is_stuck, new.is_stuck);
    head.has_lost_a_job |= new.is_lost && !may_fail;

    ledger.load_steps(tx, &next)?;
    for later in next {
        let step = ledger.step(later)?;
        step.not_done = recount(step.not_done, !old.is_done, !new.is_done);
        step.not_ended = recount(step.not_ended, !old.has_ended, !new.has_ended);
        if new.is_lost && step.trigger == Trigger::AllDone && step.phase == Phase::Waiting {
            cancel_waiting(tx, ledger, later)?;
        }
        ledger.unreviewed.insert(later);
    }
    Ok(())
}

fn cancel_waiting(tx: &mut dyn ReadRecords, ledger: &mut Ledger, index: StepIndex) -> Result<()> {
    let after = ledger.step(index)?.after.clone();
    ledger.load_steps(tx, &after)?;
    for earlier in after {
        let step = ledger.step(earlier)?;
        step.needed_by = step.needed_by.saturating_sub(1);
        ledger.unreviewed.insert(earlier);
    }
    enter(ledger, index, Phase::Cancelled)
}

/// Cancels every step that has yet to end.
pub(super) fn cancel_all(tx: &mut dyn ReadRecords, ledger: &mut Ledger) -> Result<()> {
    let all = Vec::from_iter(0..ledger.head.steps);
    ledger.load_steps(tx, &all)?;
    ledger.head.is_cancelled = true;
    for index in all {
        let step = ledger.step(index)?;
        step.needed_by = 0;
        if step.phase == Phase::Waiting || step.counts.queued() > 0 {
            enter(ledger, index, Phase::Cancelled)?;
        }
        ledger.unreviewed.insert(index);
    }
    Ok(())
}
