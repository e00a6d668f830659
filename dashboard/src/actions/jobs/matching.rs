//! An action on the jobs that match a filter.

use std::ops::ControlFlow::Continue;

use storage_core::{
    AnyStore, Counts, Cursor, JobFilter, JobId, JobState, Result, SteerExt, Timestamp, limits,
};

use super::selected::Selected;
use super::verb::Verb;
use crate::actions::cascade::Cascade;
use crate::actions::form::MOST_SELECTED;
use crate::actions::tasks::{self, BATCH, Work};
use crate::actions::{Action, Count, Effect, Question};
use crate::http::{Params, Problem, Visit};
use crate::reading::{JobQuery, Query, Source, through, walk};
use crate::view::Placeholder;

/// The store cancels this many in a few statements.
const CANCEL_BATCH: usize = 500;

#[derive(Clone, Debug)]
pub(super) struct Matching(pub(super) Verb, pub(super) JobQuery);

pub(super) enum Counted {
    Few(Vec<JobId>),
    Many(Count),
}

impl Query for Matching {
    type Answer = Counted;

    fn read(self, store: &AnyStore) -> Result<Counted> {
        let (Self(verb, query), filter) = (&self, &self.1.filter);
        let is_by_kind =
            query.is_native() && filter.group.is_none() && filter.ordering_key.is_none();
        if *verb == Verb::Cancel && is_by_kind {
            let count = count_not_running(store, filter)?;
            if count.rows > MOST_SELECTED as u64 {
                return Ok(Counted::Many(count));
            }
        }
        let (mut count, mut first) = (Count::none_now(store)?, Vec::new());
        let start = (Some(through(count.at)), limits::PAGE_ROWS);
        let walked = walk(store, query, start, |queued| {
            if verb.would_change(queued, count.at) {
                count.rows += 1;
                if first.len() <= MOST_SELECTED {
                    first.push(queued.job.id);
                }
            }
            Continue(())
        })?;
        count.is_lower_bound = walked.rest.is_some();
        if first.len() > MOST_SELECTED || count.is_lower_bound {
            return Ok(Counted::Many(count));
        }
        Ok(Counted::Few(first))
    }
}

/// The jobs of the filter's kinds and state that are not running.
fn count_not_running(store: &AnyStore, filter: &JobFilter) -> Result<Count> {
    let rows = |counts: &Counts| match filter.state {
        None => counts.available + counts.scheduled + counts.blocked,
        Some(JobState::Available) => counts.available,
        Some(JobState::Scheduled) => counts.scheduled,
        Some(JobState::Blocked) => counts.blocked,
        Some(_) => 0,
    };
    Count::by_kind(store, filter.name.as_ref(), filter.version, rows)
}

impl Action for Matching {
    fn needs_consent(&self) -> bool {
        true
    }

    fn question(&self, visit: &Visit<'_>) -> Result<Result<Question, Placeholder>, Problem> {
        match visit.count(self.clone())?.as_deref() {
            Ok(Counted::Few(jobs)) => Selected(self.0, jobs.clone()).question(visit),
            Ok(Counted::Many(count)) => {
                let warning = if self.0.is_cancel() {
                    Cascade::general_warning(visit.store)?
                } else {
                    None
                };
                Ok(Ok(self.0.question(*count).warn(warning)))
            }
            Err(placeholder) => Ok(Err(placeholder.clone())),
        }
    }

    fn perform(self: Box<Self>, store: &AnyStore, form: &Params) -> Result<Effect, Problem> {
        let (cutoff, counted) = (form.require("counted_at")?, form.get("counted")?);
        let wording = self.0.wording().1;
        let mut run = Run {
            action: *self,
            store: store.clone(),
            cutoff,
            counted,
            after: Some(through(cutoff)),
            found: Vec::new(),
        };
        Ok(Effect::Begun(Work {
            wording,
            expected: counted.map(|it| it as u64),
            steps: tasks::steps(move || run.step()),
            gauge: None,
        }))
    }
}

/// For more jobs than a form can name. It finds them all before it changes any, so that it can keep
/// to the number that was agreed.
struct Run {
    action: Matching,
    store: AnyStore,
    cutoff: Timestamp,
    counted: Option<usize>,
    /// Where the search goes on; `None` once it has ended.
    after: Option<Cursor>,
    /// Each with its due time, or for a release the end of its lease.
    found: Vec<(Timestamp, JobId)>,
}

impl Run {
    fn step(&mut self) -> Result<Option<usize>> {
        if self.after.is_some() {
            self.search()?;
            return Ok(Some(0));
        }
        if self.found.is_empty() {
            return Ok(None);
        }
        let verb = self.action.0;
        let size = if verb.is_cancel() {
            CANCEL_BATCH
        } else {
            BATCH
        };
        // Newest first, so that no job of an ordering key is let go before its own turn here.
        let newest = self.found.drain(self.found.len().saturating_sub(size)..);
        let batch = Vec::from_iter(newest.rev().map(|(_, id)| id));
        let changed = if verb.is_cancel() {
            tasks::commit(&self.store, |tx| tx.cancel_jobs(&batch))
        } else {
            tasks::commit_each(&self.store, &batch, |tx, &id| {
                Ok(verb.apply(tx, id)?.is_ok())
            })
        };
        changed.map(Some)
    }

    fn search(&mut self) -> Result<()> {
        let Matching(verb, query) = &self.action;
        let page = query.page(&self.store, limits::PAGE_ROWS, self.after)?;
        for queued in page.rows {
            let has_fallen_due =
                queued.job.due > self.cutoff && query.filter.state == Some(JobState::Available);
            if !has_fallen_due && query.keeps(&queued) && verb.would_change(&queued, self.cutoff) {
                let time = match queued.lease_end {
                    Some(lease_end) if *verb == Verb::Release => lease_end,
                    _ => queued.job.due,
                };
                self.found.push((time, queued.job.id));
            }
        }
        self.after = page.next;
        if self.after.is_none() {
            // A job that has been replayed or leased since the count has a later time than those
            // that were counted.
            self.found.sort_unstable();
            self.found.truncate(self.counted.unwrap_or(usize::MAX));
            self.found.sort_unstable_by_key(|&(_, id)| id);
        }
        Ok(())
    }
}
