//! Running a poll, or a step of housekeeping.

use super::engine::{Engine, Guard};
use crate::backend::{Scan, Search};
use crate::sync::lock;
use crate::worker::machine::{PollRequest, PollResult, Query, TaskResult};
use crate::worker::settings::Until;
use crate::{JobFilter, JobState, Kind, ReadTransaction, Result, Timestamp, Transactor};

#[derive(Debug)]
pub(crate) enum QueryResult {
    Poll(Result<PollResult>),
    Task(Result<TaskResult>),
}

impl Engine {
    pub(crate) fn run_query(&self, query: Query) -> QueryResult {
        match query {
            Query::Poll(request) => QueryResult::Poll(self.store.read(|tx| poll(tx, request))),
            Query::Task(task) => QueryResult::Task(lock(&self.tasks)[task].step(&self.store)),
        }
    }

    pub(crate) fn end_query(&self, result: QueryResult) -> Guard<'_> {
        let (mut shared, now) = (self.lock(), self.now());
        match result {
            QueryResult::Poll(result) => shared.machine.on_polled(result, now),
            QueryResult::Task(result) => shared.machine.on_task_stepped(result, now),
        }
        self.deliver(shared)
    }
}

fn poll(tx: &mut dyn ReadTransaction, request: PollRequest) -> Result<PollResult> {
    let (tasks, trigger_kinds): (Vec<_>, Vec<_>) = request.triggers.into_iter().unzip();
    let mut next_job = search_due(tx, &request.kinds, Search::Quick)?;
    let mut next_trigger = search_due(tx, &trigger_kinds, Search::Quick)?;
    let mut now = tx.now()?;
    let would_end_run = match request.ends_run {
        Some(Until::Idle) => next_job.is_none_or(|due| due > now),
        Some(Until::Empty) => next_job.is_none(),
        Some(Until::Drained) | None => false,
    };
    if would_end_run {
        next_job = search_due(tx, &request.kinds, Search::Full)?;
        next_trigger = search_due(tx, &trigger_kinds, Search::Full)?;
        now = tx.now()?;
    }
    let mut seen = PollResult {
        next_job,
        next_trigger,
        now,
        has_unclaimable: false,
        triggered: Vec::new(),
        gone_suspect: None,
        blocking_keys: Vec::new(),
        next_blocked: None,
    };

    let is_due = |time: Option<_>| time.is_some_and(|time| time <= seen.now);
    if is_due(seen.next_trigger) {
        for (&task, kind) in tasks.iter().zip(trigger_kinds) {
            if tasks.len() == 1 || is_due(tx.search_due(&[kind], Search::Quick)?) {
                seen.triggered.push(task);
            }
        }
    }
    if request.count_unclaimable && seen.next_job.is_none() {
        for kind in &request.kinds {
            if exists(tx, JobFilter::all().kind(kind))? {
                seen.has_unclaimable = true;
                break;
            }
        }
    }
    if !request.markers.is_empty() && tx.next_due(&request.markers)?.is_some() {
        seen.has_unclaimable = true;
    }
    if let Some(suspect) = request.suspect {
        let mut available = JobFilter::all().state(JobState::Available);
        available.id = Some(suspect);
        if !exists(tx, available)? {
            seen.gone_suspect = Some(suspect);
        }
    }
    for (kind, key) in request.keys {
        let held_back = JobFilter::all().kind(&kind).state(JobState::Blocked);
        let newest = tx.scan_jobs(&Scan::new(held_back.ordering_key(key.clone()), None, 1))?;
        let due = newest.first().map(|row| row.job.due);
        if is_due(due) {
            seen.blocking_keys.push(key);
        } else {
            seen.next_blocked = seen.next_blocked.into_iter().chain(due).min();
        }
    }
    Ok(seen)
}

fn search_due(
    tx: &mut dyn ReadTransaction,
    kinds: &[Kind],
    search: Search,
) -> Result<Option<Timestamp>> {
    if kinds.is_empty() {
        return Ok(None);
    }
    tx.search_due(kinds, search)
}

fn exists(tx: &mut dyn ReadTransaction, filter: JobFilter) -> Result<bool> {
    Ok(!tx.scan_jobs(&Scan::new(filter, None, 1))?.is_empty())
}
