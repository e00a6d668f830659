//! Rows and jobs are together, and each request has its effects once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc::channel;

use anyhow::Result;
use storage_core::prelude::*;
use storage_core::{Job, JobFilter, ManualClock, Name, Paging};
use storage_sqlite::SqliteStore;

use super::Fault;
use crate::application::{self, Kind, REQUEST, Request, delivery_name, mailboxes, name_of};
use crate::support::{HOUR, Sql, dead_letters, queued};

/// Each retry of a job with an ordering key can need a pass of its own.
const MOST_PASSES: usize = 1_000;

/// The requests that the database knows of. Each must be queued, done or dead, and only one of
/// these. Events are left to [`drain_and_check`], which counts their deliveries.
pub(super) fn saved(store: &SqliteStore) -> Result<BTreeSet<Request>> {
    let mut jobs = waiting(store)?;
    jobs.extend(dead(store)?);
    jobs.extend(done(store)?);
    let mut saved = BTreeSet::new();
    for request in jobs {
        if !saved.insert(request) {
            return Fault::NotOnce.found(format!("{request} has two jobs, effects or both"));
        }
    }

    let mut rows = BTreeSet::new();
    for name in names(store, "requests")? {
        rows.insert(name.parse::<Request>()?);
    }
    let has_job_and_row = |it: &&Request| it.kind.has_row() && it.kind.targets().is_none();
    if let Some(request) = rows.symmetric_difference(&saved).find(has_job_and_row) {
        return Fault::Apart.found(format!("{request} has a row or a job, and not both"));
    }
    saved.extend(rows);
    Ok(saved)
}

/// Runs every job, and compares all that was ever done with what `saved` calls for.
pub(super) fn drain_and_check(
    store: &SqliteStore,
    clock: &ManualClock,
    saved: &BTreeSet<Request>,
    sent_before: &BTreeSet<String>,
) -> Result<()> {
    let (sent, delivered) = drain(store, clock)?;
    let mut effects = names(store, "effects")?;
    effects.extend(delivered);

    let (mut due, mut doomed) = (Vec::new(), Vec::new());
    for request in saved {
        let name = request.to_string();
        if let Some((_, count)) = request.kind.targets() {
            due.extend((0..count).map(|target| delivery_name(&name, target)));
        } else if request.kind == Kind::Doomed {
            doomed.push(name);
        } else if sent.contains(&name) || sent_before.contains(&name) {
            due.push(name);
        } else {
            return Fault::Lost.found(format!("the notice of {name} was never sent"));
        }
    }
    compare("effect", due, effects)?;
    let letters = dead(store)?.iter().map(Request::to_string).collect();
    compare("dead letter", doomed, letters)?;

    let mut ordered = done(store)?;
    ordered.retain(|request| request.kind == Kind::Ordered);
    if !ordered.is_sorted() {
        return Fault::OutOfOrder.found(format!("one key's jobs ran as {ordered:?}"));
    }
    Ok(())
}

/// Returns the notices that were sent, and the deliveries to mailboxes. No earlier worker takes
/// those, so each job that dispatch ever made for one is seen here.
fn drain(store: &SqliteStore, clock: &ManualClock) -> Result<(BTreeSet<String>, Vec<String>)> {
    let ((send, sent), (deliver, delivered)) = (channel(), channel());
    let mut worker = application::worker(store, move |name| send.send(name).unwrap_or(()))
        .handle(mailboxes(), move |delivery, _| {
            Ok(deliver.send(name_of(&delivery))?)
        })
        .batch(500)
        .build()?;
    for _ in 0..MOST_PASSES {
        worker.run_due()?;
        if queued(store)? == 0 {
            return Ok((sent.try_iter().collect(), delivered.try_iter().collect()));
        }
        clock.advance(HOUR);
    }
    Fault::NotOnce.found(format!("jobs never finish: {:?}", store.stats()?))
}

fn compare(what: &str, due: Vec<String>, found: Vec<String>) -> Result<()> {
    let mut counts = BTreeMap::from_iter(due.into_iter().map(|name| (name, (1, 0))));
    for name in found {
        counts.entry(name).or_insert((0, 0)).1 += 1;
    }
    match counts.iter().find(|(_, (due, found))| due != found) {
        None => Ok(()),
        Some((name, (due, found))) => {
            Fault::NotOnce.found(format!("{name} has {found} of its {what}, and not {due}"))
        }
    }
}

/// In the order in which they were written.
fn names(store: &SqliteStore, table: &str) -> Result<Vec<String>> {
    let query = format!("SELECT name FROM {table} ORDER BY rowid");
    store.read(|tx| tx.connection().texts(&query))
}

fn request_of(job: &Job) -> Result<Request> {
    str::from_utf8(&job.payload)?.parse()
}

fn waiting(store: &SqliteStore) -> Result<Vec<Request>> {
    let (mut requests, mut cursor) = (Vec::new(), None);
    loop {
        let filter = JobFilter::all().name(Name::new(REQUEST)?);
        let page = store.jobs(filter, Paging::limit(1000).after(cursor))?;
        for row in &page.rows {
            requests.push(request_of(&row.job)?);
        }
        cursor = page.next;
        if cursor.is_none() {
            return Ok(requests);
        }
    }
}

fn dead(store: &SqliteStore) -> Result<Vec<Request>> {
    let letters = dead_letters(store)?;
    letters.iter().map(|it| request_of(&it.job)).collect()
}

/// In the order of their effects. The effects of deliveries are left out.
fn done(store: &SqliteStore) -> Result<Vec<Request>> {
    let effects = names(store, "effects")?;
    Ok(effects.iter().filter_map(|it| it.parse().ok()).collect())
}
