//! Missing, later and shared schemas, and the ways to migrate.

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use diesel::prelude::*;
use diesel_migrations::{FileBasedMigrations, MigrationHarness};
use storage_core::prelude::*;
use storage_core::worker::Worker;
use storage_core::{ErrorKind, Prefix};
use storage_sqlite::{SqliteStore, migration_sql, migration_sql_after};

use crate::site::{NAME, Running, Site, failure, finish_due, job, payloads};
use crate::support::Sql;

const FIRST: &str = include_str!("../../migrations/0001_outbox/up.sql");
const SECOND: &str = include_str!("../../migrations/0002_format_2/up.sql");
const ADDITION: &str = "ALTER TABLE outbox_jobs ADD COLUMN region TEXT;";

/// A folder of migrations, numbered from 1.
fn folder(site: &Site, scripts: &[&str]) -> Result<PathBuf> {
    let root = site.beside("migrations");
    for (version, script) in (1..).zip(scripts) {
        let folder = root.join(format!("{version:04}_step"));
        fs::create_dir_all(&folder)?;
        fs::write(folder.join("up.sql"), script)?;
    }
    Ok(root)
}

fn migrate_from(site: &Site, scripts: &[&str]) -> Result<storage_core::Result<SqliteStore>> {
    let builder = SqliteStore::builder(site.path());
    Ok(builder.migrations_from(folder(site, scripts)?).migrate())
}

/// Migrates as a later release would, whose schema needs its own code.
fn migrate_past_this_code(site: &Site) -> Result<()> {
    let entry = "INSERT INTO outbox_migrations VALUES (3, 3)";
    site.connect()?.run(&format!("{ADDITION} {entry}"))
}

fn schema(site: &Site) -> Result<Vec<String>> {
    let sql = "SELECT sql FROM sqlite_schema WHERE sql IS NOT NULL ORDER BY name";
    site.connect()?.texts(sql)
}

fn ledger(site: &Site) -> Result<Vec<i64>> {
    site.connect()?
        .integers("SELECT version FROM outbox_migrations")
}

#[test]
fn opening_creates_no_file_and_changes_no_unmigrated_one() -> Result<()> {
    let site = Site::new()?;
    let missing = SqliteStore::open(site.path());
    assert_eq!(failure(missing), Some(ErrorKind::Unavailable));
    assert_eq!(fs::read_dir(site.beside(""))?.count(), 0);

    site.connect()?.run("CREATE TABLE jobs (title TEXT)")?;
    let before = fs::read(site.path())?;
    let error = SqliteStore::open(site.path()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotMigrated);
    assert!(error.to_string().contains("outbox migrate"), "{error}");
    assert!(fs::read(site.path())? == before, "the file was changed");
    assert_eq!(fs::read_dir(site.beside(""))?.count(), 1);
    Ok(())
}

#[test]
fn migrating_again_keeps_the_jobs() -> Result<()> {
    let site = Site::new()?;
    site.store()?.put(job(1))?;
    assert_eq!(payloads(&site.store()?)?, ["1"]);
    assert_eq!(ledger(&site)?, [1, 2]);
    Ok(())
}

#[test]
fn a_later_schema_that_is_marked_compatible_works() -> Result<()> {
    let site = Site::new()?;
    let running = site.store()?;
    running.put(job("before"))?;
    assert_eq!(payloads(&running)?, ["before"]);

    let later = format!("-- oldest-compatible: 1\n{ADDITION}");
    migrate_from(&site, &[FIRST, SECOND, &later])??;

    running.put(job("running"))?;
    SqliteStore::open(site.path())?.put(job("opened"))?;
    site.store()?.put(job("migrated"))?;
    assert_eq!((finish_due(&running)?, ledger(&site)?), (4, vec![1, 2, 3]));
    Ok(())
}

#[test]
fn a_later_schema_that_is_not_is_refused_with_no_write() -> Result<()> {
    let site = Site::new()?;
    site.store()?.put(job(1))?;
    migrate_past_this_code(&site)?;
    site.connect()?.run("PRAGMA journal_mode = DELETE")?;
    let before = fs::read(site.path())?;

    let builder = || SqliteStore::builder(site.path());
    for error in [builder().open(), builder().migrate()].map(Result::unwrap_err) {
        assert_eq!(error.kind(), ErrorKind::SchemaTooNew);
        assert!(error.to_string().contains("upgrade"), "{error}");
    }
    assert!(fs::read(site.path())? == before, "the file was changed");
    Ok(())
}

#[test]
fn open_handles_and_workers_stop_when_the_schema_passes_them() -> Result<()> {
    let site = Site::new()?;
    let store = site.store()?;
    store.put(NewJob::new("unhandled", ""))?;
    let worker = Running::start(Worker::builder(store.clone()).handle(NAME, |_, _| Ok(())))?;

    migrate_past_this_code(&site)?;

    let too_new = Some(ErrorKind::SchemaTooNew);
    assert_eq!(failure(worker.join()?), too_new);
    assert_eq!(failure(store.put(job(1))), too_new);
    assert_eq!(failure(store.stats()), too_new);
    let mut conn = site.connect()?;
    assert_eq!(failure(store.on(&mut conn).put(job(2))), too_new);
    assert_eq!(conn.integers("SELECT count(*) FROM outbox_jobs")?, [1]);
    Ok(())
}

#[test]
fn the_exported_sql_makes_the_same_outbox() -> Result<()> {
    for prefix in [Prefix::default(), Prefix::new("mail_")?] {
        let (ours, theirs) = (Site::new()?, Site::new()?);
        let builder = |site: &Site| SqliteStore::builder(site.path()).prefix(prefix.clone());
        builder(&ours).migrate()?;
        let sql = migration_sql(&prefix);
        theirs.connect()?.transaction(|conn| conn.run(&sql))?;

        assert_eq!(schema(&theirs)?, schema(&ours)?);
        builder(&theirs).open()?.put(job(1))?;
        assert_eq!(finish_due(&builder(&theirs).migrate()?)?, 1);
    }
    Ok(())
}

#[test]
fn the_exported_upgrade_makes_the_same_outbox() -> Result<()> {
    let (new, upgraded, prefix) = (Site::new()?, Site::new()?, Prefix::default());
    new.store()?;
    let running = migrate_from(&upgraded, &[FIRST])??;
    running.put(job("before"))?;
    let sql = migration_sql_after(&prefix, 1)?;
    upgraded.connect()?.transaction(|conn| conn.run(&sql))?;

    assert_eq!(schema(&upgraded)?, schema(&new)?);
    assert_eq!((finish_due(&running)?, ledger(&upgraded)?), (1, vec![1, 2]));
    assert_eq!(migration_sql_after(&prefix, 0)?, migration_sql(&prefix));
    assert_eq!(migration_sql_after(&prefix, 2)?, "");
    assert_eq!(
        failure(migration_sql_after(&prefix, 3)),
        Some(ErrorKind::Invalid)
    );
    Ok(())
}

#[test]
fn the_crates_own_folder_makes_the_same_outbox() -> Result<()> {
    let (embedded, read) = (Site::new()?, Site::new()?);
    let builder = |site: &Site| {
        let prefix = Prefix::new("mail_").unwrap();
        SqliteStore::builder(site.path()).prefix(prefix)
    };
    builder(&embedded).migrate()?;
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/migrations");
    builder(&read).migrations_from(folder).migrate()?;
    assert_eq!(schema(&read)?, schema(&embedded)?);
    Ok(())
}

#[test]
fn a_migration_from_another_editor_works_alike() -> Result<()> {
    let site = Site::new()?;
    let script = format!("\u{feff}\n{}", FIRST.trim_end()).replace('\n', "\r\n");
    let store = migrate_from(&site, &[&script])??;
    store.put(job(1))?;
    assert_eq!(finish_due(&store)?, 1);
    Ok(())
}

#[test]
fn migrations_that_fail_or_pass_this_code_change_nothing() -> Result<()> {
    let site = Site::new()?;
    let broken = migrate_from(&site, &[FIRST, "CREATE TABEL oops"])?.unwrap_err();
    assert!(broken.to_string().contains("migration 2"), "{broken}");
    let unusable = migrate_from(&site, &[FIRST, SECOND, ADDITION])?;
    assert_eq!(failure(unusable), Some(ErrorKind::SchemaTooNew));
    assert_eq!(schema(&site)?, [""; 0]);

    site.connect()?
        .run("CREATE TABLE outbox_paused (ours TEXT)")?;
    let taken = site.store().unwrap_err();
    assert!(taken.to_string().contains("outbox_paused"), "{taken}");
    assert_eq!(schema(&site)?, ["CREATE TABLE outbox_paused (ours TEXT)"]);
    Ok(())
}

#[test]
fn an_applications_diesel_migrations_and_jobs_table_are_untouched() -> Result<()> {
    for outbox_first in [true, false] {
        let site = Site::new()?;
        let up = "CREATE TABLE jobs (title TEXT); INSERT INTO jobs VALUES ('baker');";
        let folder = folder(&site, &[up])?;
        fs::write(folder.join("0001_step/down.sql"), "DROP TABLE jobs;")?;
        let own = FileBasedMigrations::from_path(folder)?;
        let mut conn = site.connect()?;
        conn.run("PRAGMA user_version = 7")?;

        if outbox_first {
            site.store()?;
        }
        let applied = conn.run_pending_migrations(own.clone());
        assert_eq!(applied.map_err(|error| anyhow!(error))?.len(), 1);
        let store = site.store()?;
        store.put_all([job(1), job(2)])?;
        assert_eq!(finish_due(&store)?, 2);

        assert_eq!(conn.texts("SELECT title FROM jobs")?, ["baker"]);
        let history = conn.texts("SELECT version FROM __diesel_schema_migrations")?;
        assert_eq!(history, ["0001"]);
        assert_eq!(conn.integers("PRAGMA user_version")?, [7]);
        let reverted = conn.revert_last_migration(own);
        reverted.map_err(|error| anyhow!(error))?;
        SqliteStore::open(site.path())?.put(job(3))?;
    }
    Ok(())
}
