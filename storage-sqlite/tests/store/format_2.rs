//! A file of format version 2, which every later release must be able to finish.
//! It is what `sample::fill` wrote in release 2, and never changes.

#[path = "../fixtures/format_2/mod.rs"]
mod sample;

use std::path::Path;

use anyhow::Result;
use storage_core::{ManualClock, Outbox, PolicyChange};
use storage_sqlite::SqliteStore;

use crate::site::Site;
use crate::support::{Sql, assert_intact};

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-2.db");

fn open_a_copy(file: impl AsRef<Path>) -> Result<(Site, SqliteStore, ManualClock)> {
    let (site, clock) = (Site::new()?, sample::clock());
    std::fs::write(site.path(), std::fs::read(file)?)?;
    let builder = SqliteStore::builder(site.database()).clock(clock.clone());
    Ok((site, builder.open()?, clock))
}

#[test]
fn todays_code_writes_the_same() -> Result<()> {
    let (site, clock) = (Site::new()?, sample::clock());
    let builder = SqliteStore::builder(site.database().pragma("page_size", 1024));
    let store = builder.clock(clock.clone()).migrate()?;
    let file = site.beside("sample.db");
    let save = || Ok(site.connect()?.vacuum_into(None, &file.to_string_lossy())?);
    sample::fill(&store, &clock, |sql| site.connect()?.run(sql), save)?;

    let (_site, copy, _clock) = open_a_copy(&file)?;
    sample::check_contents(&copy)
}

#[test]
fn its_schema_is_what_the_migrations_make() -> Result<()> {
    // A checkout on Windows may have other ends of lines.
    let sql = "SELECT replace(sql, char(13), '') FROM sqlite_schema WHERE sql IS NOT NULL
        UNION ALL SELECT version || ' ' || oldest_compatible FROM outbox_migrations";
    let ((site, ..), fresh) = (open_a_copy(SAMPLE)?, Site::new()?);
    // One index comes with the first rule for groups.
    fresh
        .store()?
        .set_policy(PolicyChange::new("a").fair(true))?;
    let (sample, today) = (site.connect()?.texts(sql)?, fresh.connect()?.texts(sql)?);
    assert_eq!(sample::differences(&sample, &today).join("\n"), "");
    Ok(())
}

#[test]
fn it_reads_as_it_was_written_and_knows_its_keys() -> Result<()> {
    let (site, store, _clock) = open_a_copy(SAMPLE)?;
    sample::check_contents(&store)?;
    sample::check_keys(&store, |sql| site.connect()?.run(sql))
}

#[test]
fn its_work_goes_on() -> Result<()> {
    let (_site, store, clock) = open_a_copy(SAMPLE)?;
    sample::check_work(&store, &clock)?;
    assert_intact(&store)
}
