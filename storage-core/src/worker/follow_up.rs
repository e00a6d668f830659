//! What a worker's transaction does about the marked jobs that it has settled.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::context::Context;
use crate::backend::Editor;
use crate::editing::coalescing::has_successor;
use crate::editing::follow_up::{Event, Fate, follow_up, follow_without_counting};
use crate::store::editor::edit;
use crate::store::records::unless_lacking;
use crate::workflow::members::{self, Addition, check_additions};
use crate::{ErrorText, JobId, Result, Store, Verdict};

/// What a verdict that has passed the fence means for a marked job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Settled {
    Done,
    Dead,
    Requeued,
    /// It is to hold its ordering key.
    Stopped,
    /// It went back in line, and was removed from there.
    Dropped,
}

impl Settled {
    pub(crate) fn by(verdict: &Verdict) -> Self {
        match verdict {
            Verdict::Done => Self::Done,
            Verdict::Dead(_) => Self::Dead,
            Verdict::Retry(..) | Verdict::Defer(_) | Verdict::Release => Self::Requeued,
        }
    }
}

/// Of `attempts`, which have succeeded and added jobs, those that must fail after all, and why.
pub(crate) fn refused_additions<S: Store + ?Sized>(
    tx: &mut S,
    attempts: &[Context],
) -> Result<Vec<(JobId, ErrorText)>> {
    let additions = Vec::from_iter(attempts.iter().map(Context::additions));
    let jobs = attempts.iter().map(Context::job);
    let jobs = Vec::from_iter(jobs.zip(additions.iter().map(as_slice)));
    let errors = edit(tx, |tx| check_additions(tx, &jobs))?;
    let refusal = |(attempt, error): (&Context, Option<_>)| {
        let reason = format!("the jobs that it added were refused: {}", error?);
        Some((attempt.id(), ErrorText::new(reason)))
    };
    Ok(attempts.iter().zip(errors).filter_map(refusal).collect())
}

/// Of `attempts`, which this transaction has claimed, those that a follow-up would drop.
pub(crate) fn find_needless<S: Store + ?Sized>(
    tx: &mut S,
    attempts: &[Context],
) -> Result<Vec<JobId>> {
    let jobs = Vec::from_iter(attempts.iter().map(Context::job));
    let needless = edit(tx, |tx| {
        let mut needless = members::of_cancelled_steps(tx, &jobs)?;
        for job in &jobs {
            needless.extend(has_successor(tx, job)?.then_some(job.id));
        }
        Ok(needless)
    });
    unless_lacking(needless).map(Option::unwrap_or_default)
}

/// Those of the workflows `ids` that another transaction has locked.
pub(crate) fn find_locked<S: Store + ?Sized>(
    tx: &mut S,
    ids: BTreeSet<String>,
) -> Result<BTreeSet<String>> {
    unless_lacking(edit(tx, |tx| members::find_locked(tx, ids))).map(Option::unwrap_or_default)
}

pub(crate) fn apply<S: Store + ?Sized>(tx: &mut S, jobs: &[(Context, Settled)]) -> Result<()> {
    with_events(tx, jobs, |tx, events| follow_up(tx, events).map(drop))
}

/// [`apply`] for the jobs that have ended no member. It returns the members that it ends itself,
/// which must go to `apply` together with all others of this transaction.
pub(crate) fn apply_without_counting<S: Store + ?Sized>(
    tx: &mut S,
    jobs: &[(Context, Settled)],
) -> Result<Vec<(Context, Settled)>> {
    with_events(tx, jobs, |tx, mut events| {
        follow_without_counting(tx, &mut events)?;
        let ended = |((attempt, _), event): (&(Context, _), Event<'_>)| match event.fate {
            _ if event.job.member().is_none() => None,
            Fate::Dead => Some((attempt.clone(), Settled::Dead)),
            Fate::Dropped => Some((attempt.clone(), Settled::Dropped)),
            _ => None,
        };
        Ok(jobs.iter().zip(events).filter_map(ended).collect())
    })
}

fn with_events<S: Store + ?Sized, T: Default>(
    tx: &mut S,
    jobs: &[(Context, Settled)],
    work: impl FnOnce(&mut dyn Editor, Vec<Event<'_>>) -> Result<T>,
) -> Result<T> {
    let output = |(attempt, _): &(Context, _)| (attempt.result(), attempt.additions());
    let outputs = Vec::from_iter(jobs.iter().map(output));
    let events = jobs
        .iter()
        .zip(&outputs)
        .map(|((attempt, settled), (result, additions))| Event {
            job: attempt.job(),
            fate: match settled {
                Settled::Done => Fate::Done {
                    result: result.as_deref(),
                    additions: as_slice(additions),
                },
                Settled::Dead => Fate::Dead,
                Settled::Requeued => Fate::Requeued,
                Settled::Stopped => Fate::Stopped,
                Settled::Dropped => Fate::Dropped,
            },
        });
    let followed = edit(tx, |tx| work(tx, events.collect()));
    if jobs.iter().any(|(_, settled)| *settled == Settled::Stopped) {
        return followed;
    }
    // A store with no editor can have marks only as a header that someone has copied.
    unless_lacking(followed).map(Option::unwrap_or_default)
}

fn as_slice(additions: &Option<Arc<Vec<Addition>>>) -> &[Addition] {
    additions.as_deref().map_or(&[], Vec::as_slice)
}
