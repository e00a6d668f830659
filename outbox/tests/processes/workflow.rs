//! A step that follows a large one, as triggers in the database saw it.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use outbox::prelude::*;
use outbox::worker::Worker;
use outbox::{AnyStore, Workflow, WorkflowState};

use crate::child::Process;
use crate::site::{Engine, Site, texts_in};
use crate::size;

const PATIENCE: Duration = Duration::from_secs(900);

/// Each event of the last job, with the number of parts that were then in the queue.
const SQLITE_TRIGGER: &str = "
    CREATE TRIGGER zip AFTER UPDATE ON outbox_jobs WHEN NEW.name = 'zip' AND OLD.lane = 14 BEGIN
        INSERT INTO events SELECT 'let go beside ' || count(*) FROM outbox_jobs WHERE name = 'part';
    END;";

#[cfg(feature = "postgres")]
const POSTGRES_TRIGGER: &str = "
    CREATE FUNCTION note_zip() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO events SELECT 'let go beside ' || count(*) FROM outbox_jobs WHERE name = 'part';
        RETURN NULL;
    END $$;
    CREATE TRIGGER zip AFTER UPDATE ON outbox_jobs
        FOR EACH ROW WHEN (NEW.name = 'zip' AND OLD.waits) EXECUTE FUNCTION note_zip();";

/// Each part leaves its payload as its result. The zip counts those in its own transaction.
pub(crate) fn export(store: AnyStore) -> Result<()> {
    let worker = Worker::builder(store)
        .batch(32)
        .lease(Duration::from_secs(1))
        .max_lapses(1000)
        .handle("part", |payload, context| {
            std::thread::sleep(Duration::from_micros(500));
            context.set_result(payload);
            Ok(())
        })
        .handle_in_transaction("zip", |_, _, tx| {
            let (mut parts, mut paging) = (0, Some(outbox::Paging::limit(1000)));
            while let Some(next) = paging {
                let page = tx.step_results("export", "jobs", next)?;
                for row in page.rows {
                    parts += usize::from(row.result == parts.to_string().as_bytes());
                }
                paging = page.next.map(|cursor| next.after(cursor));
            }
            texts_in(
                tx,
                &format!("INSERT INTO events VALUES ('zipped {parts}') RETURNING event"),
            )?;
            Ok(())
        });
    Ok(worker.build()?.run().map(drop)?)
}

pub(crate) fn step_after_many_jobs_starts_once_while_workers_are_killed(site: &Site) -> Result<()> {
    site.execute("CREATE TABLE events (event text)")?;
    site.execute(match site.engine {
        Engine::Sqlite => SQLITE_TRIGGER,
        #[cfg(feature = "postgres")]
        Engine::Postgres => POSTGRES_TRIGGER,
    })?;
    let count: u64 = size(4000, 100_000);
    let parts = (0..count).map(|part| NewJob::new("part", part.to_string()));
    site.store
        .put_workflow(Workflow::batch("export", parts, NewJob::new("zip", "")))?;

    let mut workers = (0..4)
        .map(|_| Process::play(site, "exporter"))
        .collect::<Result<Vec<_>>>()?;
    let (mut random, mut kills, began) = (fastrand::Rng::with_seed(0), 0, Instant::now());
    let status = loop {
        let pause = Duration::from_millis(random.u64(50..250));
        let status = site
            .store
            .wait_for_workflow("export", pause)?
            .context("it is gone")?;
        if status.summary.state != WorkflowState::Running {
            break status;
        }
        ensure!(
            began.elapsed() < PATIENCE,
            "the workflow has stalled: {status:?}"
        );
        workers[random.usize(..4)].replace(site, "exporter")?;
        kills += 1;
    };

    let (state, counts) = (status.summary.state, status.summary.counts);
    ensure!(
        (state, counts.done) == (WorkflowState::Done, count + 1),
        "{status:?}"
    );
    let events = site.texts("SELECT event FROM events ORDER BY event")?;
    ensure!(
        events == ["let go beside 0".to_owned(), format!("zipped {count}")],
        "{events:?}"
    );
    ensure!(kills > 0 && site.store.stats()?.counts.total() == 0);
    println!(
        "{:?}: {count} parts, {kills} kills, {events:?}",
        site.engine
    );
    Ok(())
}
