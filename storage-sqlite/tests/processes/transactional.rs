//! Effects in the transaction that finishes their job.

use std::time::Duration;

use anyhow::Result;
use storage_core::prelude::*;
use storage_core::worker::{Until, Worker};
use storage_sqlite::SqliteStore;
use storage_sqlite::database::{Builder, Database};

use crate::child::{Child, FILE};
use crate::fuse::{Kills, fused};
use crate::stage::Stage;
use crate::support::{Sql, assert_intact, dead_letters, queued, size};

/// With its overrun, less than the 25 increments that there are for each kill.
const LONGEST_FUSE: usize = 22;

fn worker(child: Child, database: Builder) -> Result<()> {
    // By its clock, it may take the jobs that an older worker is still running.
    let store = SqliteStore::builder(database).clock(child.clone()).open()?;
    Worker::builder(store)
        .handle_in_transaction("increment", |_, _, tx| {
            tx.connection()
                .run("UPDATE account SET balance = balance + 1")?;
            tx.put(NewJob::new("receipt", ""))?;
            Ok(())
        })
        .concurrency(2)
        .batch(4)
        // These kills are not the jobs' fault.
        .max_lapses(u32::MAX)
        .observer(child)
        .until(Until::Empty)
        .build()?
        .run()?;
    Ok(())
}

#[test]
fn a_balance_is_exact_however_often_its_workers_are_killed() -> Result<()> {
    let mut stage = Stage::new(&[
        ("doomed", |it| worker(it.clone(), fused(&it, LONGEST_FUSE))),
        ("last", |it| worker(it, Database::builder(FILE))),
    ])?;
    let (store, deaths) = (stage.store()?, size(30, 200));
    let increments = deaths * 25;
    let schema = "CREATE TABLE account (balance INTEGER); INSERT INTO account VALUES (0)";
    store.database().migrate(&[(1, schema)])?;
    store.put_all((0..increments).map(|_| NewJob::new("increment", "")))?;
    let balance = || {
        let balance = store.read(|tx| tx.connection().integers("SELECT * FROM account"))?;
        anyhow::Ok(balance[0] as usize)
    };

    let mut kills = Kills::within(Duration::from_millis(2));
    stage.start("doomed")?;
    for _ in 0..deaths {
        stage.start("doomed")?;
        kills.kill_next(&mut stage)?;
    }
    stage.kill_all()?;
    kills.assert_landed_in_transactions();
    println!("the killed workers made {} increments", balance()?);
    assert!((deaths..increments).contains(&balance()?));
    stage.run("last")?;

    assert_eq!(balance()?, increments);
    let receipts = store
        .stats()?
        .kinds
        .into_keys()
        .map(|it| it.name().to_string());
    assert_eq!(Vec::from_iter(receipts), ["receipt"]);
    assert_eq!(
        (queued(&store)?, dead_letters(&store)?),
        (increments, vec![])
    );
    assert_intact(&store)
}
