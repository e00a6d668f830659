//! Many processes that find no database, and all set it up.

use std::sync::Barrier;

use anyhow::Result;
use storage_core::prelude::*;
use storage_sqlite::SqliteStore;
use storage_sqlite::database::Database;

use crate::child::Child;
use crate::stage::Stage;
use crate::support::{Sql, assert_intact, queued, size};

const PROCESSES: usize = 8;
const POOL: usize = 10;
/// Neither step can run twice unnoticed.
const APPLICATION: [(i32, &str); 2] = [
    (1, "CREATE TABLE starts (n INTEGER)"),
    (2, "INSERT INTO starts VALUES (1)"),
];

fn starter(child: Child) -> Result<()> {
    for round in 0.. {
        child.note("ready", "");
        child.wait_for_cue();
        let database = Database::builder(format!("{round}.db")).pool_size(POOL as u32);
        let store = SqliteStore::builder(database).migrate()?;
        store.database().migrate(&APPLICATION)?;

        // The readers wait for each other, so the whole pool is open at once.
        let all_open = Barrier::new(POOL - 1);
        let use_pool = || {
            let mode = store.read(|tx| {
                all_open.wait();
                tx.connection().texts("PRAGMA journal_mode")
            });
            assert_eq!(mode.expect("a read"), ["wal"]);
            store.put(NewJob::new("started", "")).expect("a put");
        };
        std::thread::scope(|scope| (1..POOL).for_each(|_| drop(scope.spawn(use_pool))));
    }
    Ok(())
}

#[test]
fn eight_processes_open_and_migrate_one_new_file_at_once() -> Result<()> {
    let mut stage = Stage::new(&[("starter", starter)])?;
    let all_ready =
        |stage: &mut Stage| (0..PROCESSES).try_for_each(|_| stage.expect("ready").map(drop));
    let children = (0..PROCESSES).map(|_| stage.start("starter"));
    let children = children.collect::<Result<Vec<_>>>()?;
    all_ready(&mut stage)?;

    for round in 0..size(5, 200) {
        children.iter().try_for_each(|&child| stage.cue(child))?;
        all_ready(&mut stage)?;

        let store = SqliteStore::open(stage.path(&format!("{round}.db")))?;
        assert_eq!(queued(&store)?, PROCESSES * (POOL - 1));
        store.database().read(|conn| {
            assert_eq!(
                conn.integers("SELECT version FROM outbox_migrations")?,
                [1, 2]
            );
            assert_eq!(conn.integers("SELECT n FROM starts")?, [1]);
            anyhow::Ok(())
        })?;
        assert_intact(&store)?;
    }
    Ok(())
}
