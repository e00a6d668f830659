//! Running a poll, a step of housekeeping or an update of the worker's status.

use std::collections::BTreeSet;

use super::engine::{Engine, Guard};
use crate::backend::{Scan, Search};
use crate::editing::agenda;
use crate::policy::rules::Summary;
use crate::store::records::read_records_of;
use crate::sync::lock;
use crate::worker::machine::{
    KindList, Need, PollRequest, PollResult, Query, QueuedKinds, RulesSeen, Status, TaskResult,
};
use crate::worker::settings::{OnDeath, RouteSettings, Until};
use crate::{Inspect, JobFilter, JobState, Kind, ReadTransaction, Result, Timestamp, Transactor};

#[derive(Debug)]
pub(crate) enum QueryResult {
    Poll(Result<PollResult>),
    Task(Result<TaskResult>),
    Status(Status, Result<Timestamp>),
}

impl Engine {
    pub(crate) fn run_query(&self, query: Query) -> QueryResult {
        match query {
            Query::Poll(request) => {
                let mark = lock(&self.claimer).mark();
                QueryResult::Poll(self.store.read(|tx| self.poll(tx, request, mark)))
            }
            Query::Task(task) => QueryResult::Task(lock(&self.tasks)[task].step(&self.store)),
            Query::Status(status) => {
                let saved = self.save_status(&status);
                QueryResult::Status(status, saved)
            }
        }
    }

    pub(crate) fn end_query(&self, result: QueryResult) -> Guard<'_> {
        let (mut shared, now) = (self.lock(), self.now());
        match result {
            QueryResult::Poll(result) => shared.machine.on_polled(result, now),
            QueryResult::Task(result) => shared.machine.on_task_stepped(result, now),
            QueryResult::Status(status, saved) => {
                shared.machine.on_status_saved(status, saved, now)
            }
        }
        self.deliver(shared)
    }

    /// `mark` is the claimer's, from before the transaction.
    fn poll(
        &self,
        tx: &mut dyn ReadTransaction,
        request: PollRequest,
        mark: Option<u64>,
    ) -> Result<PollResult> {
        let trigger_kinds = Vec::from_iter(request.triggers.iter().map(|(_, kind)| kind.clone()));
        let mut next_trigger = search_due(tx, &trigger_kinds, Search::Quick)?;
        let list = request.list_up_to.map(|most| self.list_kinds(tx, most));
        let list = list.transpose()?;
        let mut jobs = self.search_jobs(tx, &request, Search::Quick, list.as_ref(), mark)?;
        let would_end_run = jobs.rules.open.is_empty()
            && match request.ends_run {
                Some(Until::Idle) => jobs.next_plain.is_none_or(|due| due > jobs.now),
                Some(Until::Empty) => jobs.next_plain.is_none() && !jobs.has_ruled,
                Some(Until::Drained) | None => false,
            };
        if would_end_run {
            next_trigger = search_due(tx, &trigger_kinds, Search::Full)?;
            jobs = self.search_jobs(tx, &request, Search::Full, None, mark)?;
        }
        let holds_keys = |it: &RouteSettings| it.policy.on_death == OnDeath::HoldKey;
        if !jobs.rules.has_records && self.settings.routes.iter().any(holds_keys) {
            // This fails, and says whether the backend or its tables are the cause.
            read_records_of(tx)?.get(&[])?;
        }
        let (discovers, until) = (request.discovers, request.ends_run);
        let mut seen = look_further(tx, request, jobs, next_trigger)?;
        seen.list = list;
        let ends_run =
            until.filter(|&until| would_end_run && (until == Until::Idle || !seen.has_unclaimable));
        if !self.settings.inexact_routes().is_empty() && (discovers || ends_run.is_some()) {
            seen.queued_kinds = Some(self.search_kinds(tx, ends_run)?);
        }
        Ok(seen)
    }

    pub(super) fn list_kinds<T: Inspect + ?Sized>(
        &self,
        tx: &mut T,
        most: usize,
    ) -> Result<KindList> {
        let began = self.now();
        let mut kinds = tx.few_kinds(most)?;
        if let Some(kinds) = &mut kinds {
            kinds.sort();
        }
        let took = self.now().saturating_duration_since(began);
        Ok(KindList { kinds, took })
    }

    /// `ends_run` is present if the run ends unless this finds a new kind.
    fn search_kinds(
        &self,
        tx: &mut dyn ReadTransaction,
        ends_run: Option<Until>,
    ) -> Result<QueuedKinds> {
        let search = match ends_run {
            Some(Until::Empty) => Search::Full,
            _ => Search::Quick,
        };
        let (began, mut kinds) = (self.now(), BTreeSet::new());
        for names in self.settings.names() {
            kinds.extend(tx.queued_kinds(names, search)?);
        }
        Ok(QueuedKinds {
            kinds: Vec::from_iter(kinds),
            took: self.now().saturating_duration_since(began),
        })
    }

    fn search_jobs(
        &self,
        tx: &mut dyn ReadTransaction,
        request: &PollRequest,
        search: Search,
        list: Option<&KindList>,
        mark: Option<u64>,
    ) -> Result<Jobs> {
        let search_plain = |tx: &mut dyn ReadTransaction, kinds: &[Kind]| match list {
            Some(list) => {
                let listed = kinds.iter().filter(|kind| list.may_have(kind));
                search_due(tx, &Vec::from_iter(listed.cloned()), search)
            }
            None => search_due(tx, kinds, search),
        };
        // Most workers have no rules. For them the one call that checks this also gives the time,
        // which must be read after the search.
        let had_rules = !lock(&self.claimer).rules().is_empty();
        let mut jobs = Jobs {
            now: Timestamp::MIN,
            next_plain: None,
            has_ruled: false,
            rules: RulesSeen::default(),
        };
        if !had_rules {
            jobs.next_plain = search_plain(tx, &request.kinds)?;
        }
        let mut claimer = lock(&self.claimer);
        let read_at = claimer.refresh(tx)?;
        jobs.now = read_at.map_or_else(|| tx.now(), Ok)?;
        jobs.rules.has_records = read_at.is_some();
        let (rules, needs) = (claimer.rules(), &mut jobs.rules.needs);
        needs.extend(rules.have_been_set().then_some(Need::Expiry));
        needs.extend(rules.have_had_history().then_some(Need::History));
        if !had_rules && claimer.rules().is_empty() {
            return Ok(jobs);
        }

        let (now, kinds) = (jobs.now, &request.known);
        let summary = |index| match kinds.is_used(index) {
            true => claimer.summary(kinds.kind(index), now),
            false => Summary::default(),
        };
        jobs.rules.summaries = (0..kinds.len()).map(summary).collect();
        let is_ruled = |kind: &Kind| claimer.summary(kind, now).is_ruled;
        let (mut ruled, plain): (Vec<_>, Vec<_>) =
            request.kinds.iter().cloned().partition(is_ruled);
        jobs.next_plain = search_plain(tx, &plain)?;
        if request.count_unclaimable && !ruled.is_empty() {
            jobs.has_ruled = tx.next_due(&ruled)?.is_some();
        }
        ruled.extend(request.held.iter().cloned());
        claimer.review(tx, now)?;
        let outlook = claimer.outlook(tx, &ruled, search, mark, now)?;
        let open = outlook.open.iter();
        jobs.rules.open = Vec::from_iter(open.filter_map(|kind| kinds.index_of(kind)));
        jobs.rules.next_at = outlook.next_at;
        if jobs.next_plain.is_some_and(|due| due > now) {
            jobs.now = tx.now()?;
        }
        Ok(jobs)
    }
}

/// What a poll has found of the jobs that the worker waits for.
struct Jobs {
    now: Timestamp,
    /// When a job is next due of a kind that no rule applies to.
    next_plain: Option<Timestamp>,
    /// Whether a ruled kind has a job, if the poll is to count those that it cannot claim.
    has_ruled: bool,
    rules: RulesSeen,
}

/// The rest of a poll.
fn look_further(
    tx: &mut dyn ReadTransaction,
    request: PollRequest,
    jobs: Jobs,
    next_trigger: Option<Timestamp>,
) -> Result<PollResult> {
    let (tasks, trigger_kinds): (Vec<_>, Vec<_>) = request.triggers.into_iter().unzip();
    let mut seen = PollResult {
        next_job: jobs.next_plain,
        next_trigger,
        now: jobs.now,
        has_unclaimable: jobs.has_ruled,
        rules: jobs.rules,
        queued_kinds: None,
        list: None,
        triggered: Vec::new(),
        gone_suspect: None,
        blocking_keys: Vec::new(),
        next_blocked: None,
        upkeep: None,
    };
    if request.reads_agenda && seen.rules.has_records {
        seen.upkeep = Some(agenda::upkeep(read_records_of(tx)?)?);
    }

    let is_due = |time: Option<_>| time.is_some_and(|time| time <= seen.now);
    if is_due(seen.next_trigger) {
        for (&task, kind) in tasks.iter().zip(trigger_kinds) {
            if tasks.len() == 1 || is_due(tx.search_due(&[kind], Search::Quick)?) {
                seen.triggered.push(task);
            }
        }
    }
    if request.count_unclaimable && seen.next_job.is_none() && !seen.has_unclaimable {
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
