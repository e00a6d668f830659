//! Cancelling, hurrying, moving and releasing jobs.

use std::ops::ControlFlow::Continue;

use storage_core::{
    AnyStore, Blocker, Cancelled, JobId, JobState, Outbox, Owner, QueuedJob, RanNow, Released,
    Rescheduled, Result, SteerExt, Timestamp, Transaction, Transactor, When, limits,
};

use super::tasks::{self, BATCH, Wording, Work};
use super::{Action, Count, Effect, Question, selection};
use crate::http::{Flash, Params, Problem, Visit, missing};
use crate::reading::{JobQuery, Query, Source, through, walk};
use crate::view::{Placeholder, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Verb {
    Cancel,
    CancelEvenIfRunning,
    RunNow,
    Reschedule(When),
    Release,
}

/// Why a job was left as it is, as the rest of a sentence that starts with it.
type Refusal = &'static str;

const RUNNING: Refusal = "is running";
const GONE: Refusal = "is no longer in the queue";
const WAITS: Refusal = "waits for earlier steps of its workflow";

impl Verb {
    fn wording(self) -> (&'static str, Wording) {
        let (verb, doing, done) = match self {
            Self::Cancel | Self::CancelEvenIfRunning => ("Cancel", "Cancelling", "Cancelled"),
            Self::RunNow => ("Run", "Making due", "Made due"),
            Self::Reschedule(_) => ("Reschedule", "Rescheduling", "Rescheduled"),
            Self::Release => ("Release", "Releasing", "Released"),
        };
        let noun = "job";
        (verb, Wording { doing, done, noun })
    }

    fn consequence(self) -> &'static str {
        match self {
            Self::Cancel => "A cancel cannot be undone. Running jobs are left alone.",
            Self::CancelEvenIfRunning => {
                "A cancel cannot be undone. A worker that runs the job finds out when it next \
                 extends the lease."
            }
            Self::RunNow => {
                "Scheduled and stopped jobs become due now. Each still waits for older jobs of its \
                 ordering key."
            }
            Self::Reschedule(_) => {
                "Their present due times are lost. Running jobs, and those that wait for a step, \
                 are left alone."
            }
            Self::Release => {
                "The lease ends now. If its worker is not gone, the job may run twice at once."
            }
        }
    }

    fn would_change(self, queued: &QueuedJob, now: Timestamp) -> bool {
        let is_running = queued.state == JobState::Processing;
        let is_movable = !is_running && !matches!(queued.blocked_by, Some(Blocker::Steps(_)));
        let is_stopped = queued.blocked_by == Some(Blocker::Stopped);
        match self {
            Self::Cancel => !is_running,
            Self::CancelEvenIfRunning => true,
            Self::RunNow => is_movable && (is_stopped || queued.job.due > now),
            Self::Reschedule(_) => is_movable,
            Self::Release => is_running,
        }
    }

    fn apply(self, tx: &mut dyn Transaction, id: JobId) -> Result<Result<(), Refusal>> {
        Ok(match self {
            Self::Cancel | Self::CancelEvenIfRunning => {
                refusal_of_cancel(tx.cancel(id, self == Self::CancelEvenIfRunning)?)
            }
            Self::RunNow => match tx.run_now(id)? {
                RanNow::Due => Ok(()),
                RanNow::Running => Err(RUNNING),
                _ => Err(GONE),
            },
            Self::Reschedule(when) => match tx.reschedule(id, when)? {
                Rescheduled::Due(_) => Ok(()),
                Rescheduled::Running => Err(RUNNING),
                Rescheduled::WaitsForSteps => Err(WAITS),
                _ => Err(GONE),
            },
            Self::Release => match tx.release(id)? {
                Released::Available | Released::Ended => Ok(()),
                Released::NotRunning => Err("is not running"),
                _ => Err(GONE),
            },
        })
    }

    /// In a transaction of its own.
    fn apply_alone(self, store: &AnyStore, id: JobId) -> Result<Result<(), Refusal>> {
        match self {
            // Unlike a transaction's cancel, the store's works when it is full.
            Self::Cancel | Self::CancelEvenIfRunning => {
                let cancelled = store.cancel(id, self == Self::CancelEvenIfRunning)?;
                return Ok(refusal_of_cancel(cancelled));
            }
            // The store would answer that such a job is due, and drop its delay.
            Self::RunNow => {
                let blocker = store.job(id)?.and_then(|queued| queued.blocked_by);
                if matches!(blocker, Some(Blocker::Steps(_))) {
                    return Ok(Err(WAITS));
                }
            }
            Self::Reschedule(_) | Self::Release => {}
        }
        store.write_as(Owner::Call, |tx| self.apply(tx, id))
    }
}

fn refusal_of_cancel(cancelled: Cancelled) -> Result<(), Refusal> {
    match cancelled {
        Cancelled::Removed => Ok(()),
        Cancelled::Running => Err(RUNNING),
        _ => Err(GONE),
    }
}

pub(super) fn parse(name: &str, form: &Params) -> Result<Box<dyn Action>, Problem> {
    let ids = selection(form)?;
    let verb = match name {
        "cancel" if form.has("force") && ids.is_some() => Verb::CancelEvenIfRunning,
        "cancel" => Verb::Cancel,
        "run_now" => Verb::RunNow,
        "reschedule" => Verb::Reschedule(form.when("when")?.ok_or_else(|| missing("when"))?),
        _ => Verb::Release,
    };
    Ok(match ids {
        Some(ids) => Box::new(Selected(verb, ids)),
        None => Box::new(Matching(verb, JobQuery::parse(form)?)),
    })
}

struct Selected(Verb, Vec<JobId>);

impl Action for Selected {
    fn needs_consent(&self) -> bool {
        !matches!(self.0, Verb::RunNow | Verb::Reschedule(_))
    }

    fn question(&self, visit: &Visit<'_>) -> Result<Result<Question, Placeholder>, Problem> {
        let (Self(verb, ids), mut count) = (self, Count::none(visit.now));
        for id in ids {
            let queued = visit.store.job(*id)?;
            count.rows += u64::from(queued.is_some_and(|it| verb.would_change(&it, visit.now)));
        }
        Ok(Ok(Question::about(
            verb.wording().0,
            count,
            "job",
            verb.consequence(),
        )))
    }

    fn perform(self: Box<Self>, store: &AnyStore, _: &Params) -> Result<Effect, Problem> {
        let (Self(verb, ids), mut refusals) = (*self, Vec::new());
        let done = verb.wording().1.done;
        // Newest first, so that no job of an ordering key is let go before its own turn here.
        for (index, &id) in ids.iter().rev().enumerate() {
            match verb.apply_alone(store, id) {
                Ok(result) => refusals.extend(result.err()),
                Err(error) if index == 0 => return Err(error.into()),
                Err(error) => {
                    let jobs = text::count(index - refusals.len(), "job");
                    let text = format!("{done} {jobs}, and then failed: {error}.");
                    return Ok(Effect::Done(Flash::short(text)));
                }
            }
        }
        let jobs = text::count(ids.len() - refusals.len(), "job");
        Ok(Effect::Done(match (&ids[..], &refusals[..]) {
            ([id], []) => Flash::done(format!("{done} job {id}.")),
            ([id], [why]) => Flash::short(format!("Nothing was changed: job {id} {why}.")),
            (_, []) => Flash::done(format!("{done} {jobs}.")),
            (_, [why, ..]) => Flash::short(format!(
                "{done} {jobs}, and left {}. One of those {why}.",
                refusals.len()
            )),
        }))
    }
}

#[derive(Clone, Debug)]
struct Matching(Verb, JobQuery);

impl Query for Matching {
    type Answer = Count;

    fn read(self, store: &AnyStore) -> Result<Count> {
        let (Self(verb, query), mut count) = (&self, Count::none_now(store)?);
        let (now, filter) = (count.at, &query.filter);
        let is_by_kind =
            query.is_native() && filter.group.is_none() && filter.ordering_key.is_none();
        if *verb == Verb::Cancel && is_by_kind {
            return count_by_kind(store, query);
        }
        let start = (Some(through(now)), limits::PAGE_ROWS);
        let walked = walk(store, query, start, |queued| {
            count.rows += u64::from(verb.would_change(queued, now));
            Continue(())
        })?;
        count.is_lower_bound = walked.rest.is_some();
        Ok(count)
    }
}

/// The jobs that match and are not running. It reads no payloads, and so has no limit.
fn count_by_kind(store: &AnyStore, JobQuery { filter, .. }: &JobQuery) -> Result<Count> {
    let stats = store.read_as(Owner::Call, |tx| tx.stats())?;
    let mut count = Count::none(stats.observed_at);
    for (kind, own) in &stats.kinds {
        let is_of_kind = filter.name.as_ref().is_none_or(|it| it == kind.name())
            && filter.version.is_none_or(|it| it == kind.version());
        for (state, jobs) in [
            (JobState::Available, own.counts.available),
            (JobState::Scheduled, own.counts.scheduled),
            (JobState::Blocked, own.counts.blocked),
        ] {
            if is_of_kind && filter.state.is_none_or(|it| it == state) {
                count.rows += jobs;
            }
        }
    }
    Ok(count)
}

impl Action for Matching {
    fn needs_consent(&self) -> bool {
        true
    }

    fn question(&self, visit: &Visit<'_>) -> Result<Result<Question, Placeholder>, Problem> {
        let (verb, consequence) = (self.0.wording().0, self.0.consequence());
        let count = visit.read(self.clone())?;
        Ok(count.map(|count| Question::about(verb, *count, "job", consequence)))
    }

    fn perform(self: Box<Self>, store: &AnyStore, form: &Params) -> Result<Effect, Problem> {
        let (Self(verb, query), store) = (*self, store.clone());
        let cutoff: Timestamp = form.require("counted_at")?;
        let steps = if verb == Verb::Cancel && query.is_native() {
            Box::new(store.cancel_all(query.filter)?.up_to(cutoff)?)
        } else {
            let (mut after, mut found) = (Some(through(cutoff)), Vec::new());
            tasks::steps(move || {
                if found.is_empty() {
                    let Some(cursor) = after else {
                        return Ok(None);
                    };
                    let page = query.page(&store, limits::PAGE_ROWS, Some(cursor))?;
                    let rows = page.rows.iter().filter(|it| query.keeps(it));
                    let rows = rows.filter(|it| verb.would_change(it, cutoff));
                    (found, after) = (Vec::from_iter(rows.map(|it| it.job.id)), page.next);
                }
                let batch = Vec::from_iter(found.drain(..found.len().min(BATCH)));
                tasks::commit(&store, &batch, |tx, &id| Ok(verb.apply(tx, id)?.is_ok())).map(Some)
            })
        };
        Ok(Effect::Begun(Work {
            wording: verb.wording().1,
            expected: form.get("counted")?,
            steps,
            gauge: None,
        }))
    }
}
