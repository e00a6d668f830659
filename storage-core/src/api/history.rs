//! Looking a job up, and reading the history.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::listing::page_scan;
use crate::backend::{HistoryScan, Position, TallyRange};
use crate::history::progress;
use crate::history::stored::{log_of, read_record};
use crate::history::tally::start_of_minute;
use crate::store::cursor::Listing;
use crate::store::history::read_history_of;
use crate::store::records::{read_records_of, unless_lacking};
use crate::{
    AttemptLog, Error, HistoryFilter, Inspect, JobId, JobOutcome, JobRecord, JobState, Name, Page,
    Paging, Result, Tally, Timestamp, limits,
};

pub(super) fn look_up<T: Inspect + ?Sized>(tx: &mut T, id: JobId) -> Result<Lookup> {
    let rows = unless_lacking(read_history_of(tx).and_then(|it| it.history_rows(&[id])))?;
    let Some(row) = rows.and_then(|mut found| found.rows.pop()) else {
        return Ok(Lookup::Open(AttemptLog::default()));
    };
    Ok(match read_record(&row) {
        None => Lookup::Open(log_of(&row)),
        Some(record) if matches!(row.outcome, Some(JobOutcome::Done | JobOutcome::Cancelled)) => {
            Lookup::Final(record)
        }
        Some(record) => Lookup::Replayable(record),
    })
}

/// What the history says of a job.
pub(super) enum Lookup {
    Final(JobRecord),
    /// It died. A release that keeps no history may have replayed it since.
    Replayable(JobRecord),
    /// It has no recorded end.
    Open(AttemptLog),
}

pub(super) fn find<T: Inspect + ?Sized>(tx: &mut T, id: JobId) -> Result<Option<JobRecord>> {
    // In a transaction with no snapshot, a job can move behind the search. So a miss is tried again.
    match search(tx, id)? {
        None => search(tx, id),
        found => Ok(found),
    }
}

fn search<T: Inspect + ?Sized>(tx: &mut T, id: JobId) -> Result<Option<JobRecord>> {
    let (log, died) = match look_up(tx, id)? {
        Lookup::Final(record) => return Ok(Some(record)),
        Lookup::Replayable(record) => (record.attempt_log.clone(), Some(record)),
        Lookup::Open(log) => (log, None),
    };
    if let Some(mut queued) = super::listing::unchecked_job(tx, id)? {
        let mut progress = None;
        if let (JobState::Processing, Some(worker)) = (queued.state, queued.worker) {
            let read = read_records_of(tx).and_then(|it| progress::read(it, &queued.job, worker));
            progress = unless_lacking(read)?.flatten();
        }
        super::listing::explain(tx, std::slice::from_mut(&mut queued))?;
        let mut record = JobRecord::queued(queued, log);
        record.progress = progress;
        return Ok(Some(record));
    }
    let Some(letter) = tx.dead_letter_of(id)? else {
        return Ok(died);
    };
    let mut record = JobRecord::dead(letter, log);
    record.progress = died.and_then(|died| died.progress);
    Ok(Some(record))
}

pub(super) fn page<T: Inspect + ?Sized>(
    tx: &mut T,
    filter: HistoryFilter,
    paging: Paging,
) -> Result<Page<JobRecord>> {
    let listing = (Listing::History, tx.outbox_id()?);
    let page = page_scan(filter, paging, listing)?;
    let filter = &page.filter;
    let until = filter.before.map(|time| Position { time, id: 0 });
    let before = until.into_iter().chain(page.before).min();
    let scan = |&outcome: &JobOutcome| {
        let mut scan = HistoryScan::new(Some(outcome), page.limit);
        (scan.name, scan.group) = (filter.name.clone(), filter.group.clone());
        scan.before = before.unwrap_or(scan.before);
        scan
    };
    let outcomes = filter.outcome.as_ref().map(std::slice::from_ref);
    let scans = Vec::from_iter(outcomes.unwrap_or(JobOutcome::ALL).iter().map(scan));

    let history = read_history_of(tx)?;
    let mut entries = history.scan_history(&scans)?.concat();
    entries.retain(|it| filter.since.is_none_or(|since| since <= it.position.time));
    entries.sort_unstable_by_key(|it| Reverse(it.position));
    let mut fits = page.page_filler();
    let on_page = entries.iter().take(page.limit - 1);
    let on_page = on_page.take_while(|it| fits(it.bytes));
    let positions = Vec::from_iter(on_page.map(|it| it.position));

    let ids = Vec::from_iter(positions.iter().map(|it| JobId::from_u128(it.id)));
    let rows = history.history_rows(&ids)?.rows.into_iter();
    let mut rows = FxHashMap::from_iter(rows.map(|row| (row.position(), row)));
    // Without a snapshot, a row may have been pruned or reopened since the scan.
    let read = |position: &Position| Some((read_record(&rows.remove(position)?)?, *position));
    let records = positions.iter().filter_map(read).collect();
    let next = positions.last().filter(|_| entries.len() > positions.len());
    Ok(Page::from_rows(records, next.copied(), listing))
}

pub(super) fn by_minute<T: Inspect + ?Sized>(
    tx: &mut T,
    name: Option<Name>,
    since: Timestamp,
    before: Timestamp,
) -> Result<Vec<Tally>> {
    let history = read_history_of(tx)?;
    let mut names = match name {
        Some(name) => vec![name],
        None => history.history_names()?,
    };
    names.sort();
    let mut tallies = Vec::new();
    // Only as many names at a time as could fit, so that a refusal takes little memory.
    let minutes = usize::try_from(before.since(since).as_secs() / 60 + 2).unwrap_or(usize::MAX);
    for names in names.chunks((limits::TALLIES / minutes).clamp(1, 1000)) {
        let range = |name: &Name| {
            TallyRange::new(
                name.clone(),
                start_of_minute(since),
                before,
                limits::TALLIES + 1,
            )
        };
        tallies.extend(history.tallies(&Vec::from_iter(names.iter().map(range)))?);
        if tallies.len() > limits::TALLIES {
            return Err(Error::invalid(format!(
                "that time has more than {} tallies; ask for a shorter one, or for one name",
                limits::TALLIES
            )));
        }
    }
    Ok(tallies)
}
