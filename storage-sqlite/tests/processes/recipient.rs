//! A worker that dies between its effect, in another database, and the ack.

use anyhow::Result;
use storage_core::prelude::*;
use storage_core::worker::{Route, Until, Worker};
use storage_core::{Delivery, Event, Target};
use storage_sqlite::SqliteStore;
use storage_sqlite::database::Database;

use crate::child::{Child, FILE};
use crate::stage::Stage;
use crate::support::{Sql, dead_letters, queued};

const EFFECTS: &str = "effects.db";
const TARGETS: i64 = 20;
const FATAL: &str = "07";

fn recipient(child: Child) -> Result<()> {
    let store = SqliteStore::builder(FILE).clock(child.clone()).open()?;
    let effects = Database::open(EFFECTS)?;
    let worker = Worker::builder(store).observer(child.clone());
    let route = Route::deliveries("account", "interest.due", 1);
    let worker = worker.handle(route, move |Delivery { id, target, .. }, _| {
        effects.write(|conn| {
            let first = format!("INSERT OR IGNORE INTO seen VALUES ('{id}') RETURNING 1");
            match conn.integers(&first)?.len() {
                0 => Ok(()),
                _ => conn.run(&format!("INSERT INTO credits VALUES ({})", target.id)),
            }
        })?;
        child.note("delivered", id);
        if child.id == 1 && target.id == FATAL {
            child.note("unacknowledged", id);
            child.wait_for_death();
        }
        Ok(())
    });
    worker
        .dispatch_fanout()
        .until(Until::Empty)
        .build()?
        .run()?;
    Ok(())
}

#[test]
fn a_delivery_comes_again_under_its_id_after_a_kill_before_the_ack() -> Result<()> {
    let mut stage = Stage::new(&[("recipient", recipient)])?;
    let schema = "CREATE TABLE seen (id TEXT PRIMARY KEY); CREATE TABLE credits (account INTEGER)";
    Database::open(stage.path(EFFECTS))?.migrate(&[(1, schema)])?;
    let targets = (0..TARGETS).map(|n| Target::new("account", format!("{n:02}")));
    let event = Event::new("march", "interest.due", "").targets(targets);
    stage.store()?.publish(event)?;
    let effects = stage.path(EFFECTS);
    let credits =
        || Database::open(&effects)?.read(|conn| conn.integers("SELECT * FROM credits ORDER BY 1"));

    let first = stage.start("recipient")?;
    let unacknowledged = stage.expect("unacknowledged")?.detail;
    stage.kill(first)?;
    assert_eq!(credits()?, Vec::from_iter(0..=7));
    assert_eq!(queued(&stage.store()?)?, 13);

    stage.run("recipient")?;
    let delivered = stage.details("delivered")?;
    let repeats = delivered.iter().filter(|id| **id == unacknowledged);
    assert_eq!((delivered.len(), repeats.count()), (21, 2));
    assert_eq!(credits()?, Vec::from_iter(0..TARGETS));
    let store = stage.store()?;
    assert_eq!((queued(&store)?, dead_letters(&store)?), (0, vec![]));
    Ok(())
}
