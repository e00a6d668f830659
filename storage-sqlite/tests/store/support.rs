//! What the tests of the store share, in one process or many.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use diesel::connection::SimpleConnection;
use diesel::prelude::*;
use diesel::sql_types::{BigInt, Text};
use storage_core::prelude::*;
use storage_core::{DeadFilter, DeadLetter, Paging};
use storage_sqlite::SqliteStore;

/// How long a test waits for what must happen. Only a failing one uses it up.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);
pub(crate) const HOUR: Duration = Duration::from_secs(3600);

/// `small`, or `full` under `OUTBOX_TEST_FULL=1`.
pub(crate) fn size(small: usize, full: usize) -> usize {
    match std::env::var_os("OUTBOX_TEST_FULL") {
        Some(value) if value == "1" => full,
        _ => small,
    }
}

pub(crate) fn wait_until(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !holds()? {
        ensure!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
    Ok(())
}

/// Plain SQL on a connection.
pub(crate) trait Sql {
    fn run(&mut self, sql: &str) -> Result<()>;
    fn integers(&mut self, sql: &str) -> Result<Vec<i64>>;
    fn texts(&mut self, sql: &str) -> Result<Vec<String>>;
}

impl Sql for SqliteConnection {
    fn run(&mut self, sql: &str) -> Result<()> {
        Ok(self.batch_execute(sql)?)
    }

    fn integers(&mut self, sql: &str) -> Result<Vec<i64>> {
        Ok(diesel::dsl::sql::<BigInt>(sql).load(self)?)
    }

    fn texts(&mut self, sql: &str) -> Result<Vec<String>> {
        Ok(diesel::dsl::sql::<Text>(sql).load(self)?)
    }
}

/// How many jobs are in the queue, in any state.
pub(crate) fn queued(store: &SqliteStore) -> Result<usize> {
    let counts = store.stats()?.counts;
    Ok((counts.available + counts.scheduled + counts.blocked + counts.processing).try_into()?)
}

pub(crate) fn dead_letters(store: &SqliteStore) -> Result<Vec<DeadLetter>> {
    let mut page = store.dead_letters(DeadFilter::all(), Paging::limit(1000))?;
    let mut letters = page.rows;
    while page.next.is_some() {
        page = store.dead_letters(DeadFilter::all(), Paging::limit(1000).after(page.next))?;
        letters.append(&mut page.rows);
    }
    Ok(letters)
}

pub(crate) fn assert_intact(store: &SqliteStore) -> Result<()> {
    let check = |conn: &mut SqliteConnection| conn.texts("PRAGMA integrity_check");
    assert_eq!(store.database().read(check)?, ["ok"]);
    Ok(())
}
