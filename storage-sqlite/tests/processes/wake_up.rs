//! An idle worker hears of work that another process commits.

use std::time::Duration;

use anyhow::Result;
use diesel::prelude::*;
use storage_core::prelude::*;
use storage_core::worker::{Failure, Route, Worker};
use storage_core::{Event, Target};
use storage_sqlite::SqliteStore;
use storage_sqlite::database::{Database, JournalMode};

use crate::child::{Child, FILE};
use crate::stage::Stage;
use crate::support::{HOUR, dead_letters, wait_until};

/// Its next poll is an hour away, so only a wake-up can start a job before the test gives up.
fn worker(child: Child) -> Result<()> {
    let database = Database::builder(FILE).journal_mode(JournalMode::Unchanged);
    let (direct, fanned) = (child.clone(), child.clone());
    Worker::builder(SqliteStore::open(database)?)
        .handle("ping", move |payload, _| {
            direct.note("ran", str::from_utf8(&payload)?);
            match &*payload {
                b"fatal" => Err(Failure::permanent("as asked")),
                _ => Ok(()),
            }
        })
        .handle(Route::deliveries("peer", "ping", 1), move |delivery, _| {
            fanned.note("ran", delivery.target.id);
            Ok(())
        })
        .dispatch_fanout()
        .poll(HOUR)
        .lease(HOUR)
        .observer(child)
        .build()?
        .run()?;
    Ok(())
}

fn wakes_for_every_kind_of_new_work(mode: JournalMode) -> Result<()> {
    let mut stage = Stage::new(&[("worker", worker)])?;
    let database = Database::builder(stage.path(FILE)).journal_mode(mode);
    let store = SqliteStore::builder(database).migrate()?;
    let mut own = SqliteConnection::establish(&stage.path(FILE).to_string_lossy())?;
    own.set_busy_timeout(HOUR);
    stage.start("worker")?;
    let mut wakes = |job: &str, commit: &mut dyn FnMut() -> storage_core::Result<()>| {
        let is_idle = || Ok(store.stats()?.counts.processing == 0);
        wait_until("the worker is idle", is_idle)?;
        // So that it has most likely gone to sleep. The job must run either way.
        std::thread::sleep(Duration::from_millis(30));
        commit()?;
        assert_eq!(stage.expect("ran")?.detail, job);
        wait_until("the outcome is saved", is_idle)
    };
    let ping = |payload: &str| NewJob::new("ping", payload);

    wakes("first", &mut || store.put(ping("first")).map(drop))?;
    wakes("put", &mut || store.put(ping("put")).map(drop))?;
    wakes("own", &mut || store.on(&mut own).put(ping("own")).map(drop))?;
    let soon = ping("soon").due(Duration::from_millis(50));
    wakes("soon", &mut || store.put(soon.clone()).map(drop))?;
    let event = Event::new("1", "ping", "").targets([Target::new("peer", "event")]);
    wakes("event", &mut || store.publish(event.clone()).map(drop))?;

    let later = store.put(ping("later").due(HOUR))?.id;
    wakes("later", &mut || store.run_now(later).map(drop))?;
    let head = store.put(ping("head").due(HOUR).ordering_key("key"))?.id;
    store.put(ping("blocked").ordering_key("key"))?;
    wakes("blocked", &mut || store.cancel(head, false).map(drop))?;
    store.pause("ping")?;
    store.put(ping("fatal"))?;
    wakes("fatal", &mut || store.resume("ping").map(drop))?;
    let letter = dead_letters(&store)?[0].id;
    wakes("fatal", &mut || store.replay(letter).map(drop))
}

#[test]
fn a_worker_wakes_for_the_commits_of_another_process() -> Result<()> {
    wakes_for_every_kind_of_new_work(JournalMode::Wal)
}

#[test]
fn a_worker_wakes_under_a_rollback_journal_too() -> Result<()> {
    wakes_for_every_kind_of_new_work(JournalMode::Unchanged)
}
