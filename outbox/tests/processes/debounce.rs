//! Eight processes edit a hundred documents, and four workers index them.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use outbox::prelude::*;
use outbox::worker::{Backoff, Failure, Worker};
use outbox::{AnyStore, OnWaiting};

use crate::child::Process;
use crate::site::{Engine, Site, eventually, texts_in};
use crate::size;

const DOCUMENTS: u32 = 100;
const NAME: &str = "reindex";

#[derive(Debug)]
struct RolledBack;

impl std::fmt::Display for RolledBack {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("rolled back on purpose")
    }
}

/// Each edit writes a text that no other has, and puts a job with that text. One in five rolls back.
pub(crate) fn edit(store: &AnyStore, seed: u64, edits: usize) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(seed);
    for number in 0..edits {
        let (document, commits) = (random.u32(..DOCUMENTS), random.u8(..5) > 0);
        let text = format!(
            "{} {seed} {number}",
            if commits { "kept" } else { "undone" }
        );
        let job = NewJob::new(NAME, text.clone()).group(document.to_string());
        let mut job = match random.u8(..3) {
            0 => job.coalesce(document.to_string(), OnWaiting::Update),
            _ => job
                .debounce(
                    document.to_string(),
                    Duration::from_millis(random.u64(..150)),
                )
                .max_wait(Duration::from_millis(400)),
        };
        if document % 2 == 0 {
            job = job.ordering_key(document.to_string());
        }
        let linger = Duration::from_millis(random.u64(..3));
        let edited = store.write(|tx| {
            texts_in(
                tx,
                &format!(
                    "UPDATE documents SET body = '{text}', edits = edits + 1 WHERE id = {document}
                     RETURNING body"
                ),
            )?;
            tx.put(job)?;
            std::thread::sleep(linger);
            if commits {
                Ok(())
            } else {
                Err(anyhow::Error::msg(RolledBack))
            }
        });
        match edited {
            Err(error) if !error.is::<RolledBack>() => return Err(error),
            _ => std::thread::sleep(Duration::from_millis(random.u64(..12))),
        }
    }
    Ok(())
}

/// A quarter of the attempts fail, and some are put off.
pub(crate) fn index(store: AnyStore) -> Result<()> {
    let short = Duration::from_millis(20);
    let worker = Worker::builder(store.clone())
        .concurrency(2)
        .batch(4)
        .lease(Duration::from_secs(1))
        .max_lapses(1000)
        .max_attempts(1000)
        .backoff(Backoff::new(short, short))
        .handle(NAME, move |payload, _| {
            std::thread::sleep(Duration::from_millis(fastrand::u64(..30)));
            match fastrand::u8(..8) {
                0 | 1 => return Err("the index is down".into()),
                2 => return Err(Failure::defer(short)),
                _ => {}
            }
            let sql = format!(
                "INSERT INTO runs VALUES ('{}') RETURNING body",
                str::from_utf8(&payload)?
            );
            store.write(|tx| texts_in(tx, &sql))?;
            Ok(())
        });
    Ok(worker.build()?.run().map(drop)?)
}

/// Finds the documents with two fresh jobs. On PostgreSQL, where races are, it also finds a job that
/// its key's record has lost: that lasts longer, and only sometimes leads to a second job.
fn faults_sql(engine: Engine) -> &'static str {
    match engine {
        Engine::Sqlite => {
            "SELECT 'document ' || job_group || ' has two fresh jobs'
             FROM outbox_jobs WHERE attempts = 0 GROUP BY job_group HAVING count(*) > 1"
        }
        #[cfg(feature = "postgres")]
        Engine::Postgres => {
            r"SELECT format('document %s has two fresh jobs, or an unlisted one: %s', group_name,
                 json_agg(json_build_object('id', id, 'attempts', attempts, 'lapses', lapses,
                     'token', token, 'is_listed', is_listed)))
             FROM outbox_jobs
             LEFT JOIN outbox_records ON key = 'creindex\000'::bytea || group_name::bytea,
             coalesce(position(uuid_send(id) IN value) > 0, false) AS is_listed
             GROUP BY group_name
             HAVING count(*) FILTER (WHERE attempts = 0) > 1 OR NOT bool_and(is_listed)"
        }
    }
}

pub(crate) fn last_edit_of_each_document_is_run_while_workers_fail_and_are_killed(
    site: &Site,
) -> Result<()> {
    let rows = Vec::from_iter((0..DOCUMENTS).map(|id| format!("({id}, NULL, 0)"))).join(", ");
    site.execute(&format!(
        "CREATE TABLE documents (id integer PRIMARY KEY, body text, edits integer);
         CREATE TABLE runs (body text);
         INSERT INTO documents VALUES {rows};"
    ))?;

    let edits = size(150, 5000);
    let editors = (0..8).map(|seed| Process::play(site, &format!("editor {seed} {edits}")));
    let mut editors = editors.collect::<Result<Vec<_>>>()?;
    let mut workers = (0..4)
        .map(|_| Process::play(site, "indexer"))
        .collect::<Result<Vec<_>>>()?;
    let (mut random, mut last_kill) = (fastrand::Rng::with_seed(0), Instant::now());
    let (mut kills, mut looks) = (0, 0);
    while !editors.is_empty() {
        let faults = site
            .store
            .write(|tx| texts_in(tx, faults_sql(site.engine)))?;
        ensure!(faults.is_empty(), "{faults:#?}");
        looks += 1;
        if last_kill.elapsed() > Duration::from_millis(300) {
            workers[random.usize(..4)].replace(site, "indexer")?;
            (kills, last_kill) = (kills + 1, Instant::now());
        }
        if editors[0].has_finished()? {
            editors.remove(0);
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    eventually("the queue is empty", || {
        Ok(site.store.stats()?.counts.total() == 0)
    })?;

    let missed =
        site.texts("SELECT body FROM documents WHERE body NOT IN (SELECT body FROM runs)")?;
    ensure!(missed.is_empty(), "these last edits never ran: {missed:?}");
    let runs = site.texts("SELECT body FROM runs")?;
    ensure!(
        runs.iter().all(|run| run.starts_with("kept")),
        "an edit that rolled back has run"
    );
    ensure!(kills > 0 && site.store.stats()?.counts.dead == 0);
    let kept: usize = site.texts("SELECT CAST(sum(edits) AS text) FROM documents")?[0].parse()?;
    ensure!(
        BTreeSet::from_iter(&runs).len() < kept,
        "all {kept} edits have run, so none was merged"
    );
    let (engine, edits, runs) = (site.engine, 8 * edits, runs.len());
    println!(
        "{engine:?}: {edits} edits, {runs} runs, {kills} kills, {looks} looks for two fresh jobs"
    );
    Ok(())
}
