//! Each driver's failures, as the store's kinds of error.

use anyhow::Result;
use storage_core::prelude::*;
use storage_core::{ErrorKind, Prefix};
use storage_drivers::Producer;

use crate::driver::{Driver, call};
use crate::site::{Engine, Site, failure, job};

fn a_missing_or_newer_outbox_is_named(driver: Driver) -> Result<()> {
    let site = Site::new(driver.engine())?;
    let (store, mut connection) = (site.open()?, driver.connect(&site)?);
    site.execute("INSERT INTO outbox_migrations (version, oldest_compatible) VALUES (99, 99)")?;
    for (producer, expected) in [
        (site.producer(), ErrorKind::SchemaTooNew),
        (
            Producer::new().prefix(Prefix::new("none_")?),
            ErrorKind::NotMigrated,
        ),
    ] {
        connection.producer = producer;
        for job in [job("a"), job("b").unique_key("key")] {
            assert_eq!(failure(call!(connection, put(job))), Some(expected));
        }
    }
    site.execute("DELETE FROM outbox_migrations WHERE version = 99")?;
    assert_eq!(store.stats()?.counts.total(), 0);
    Ok(())
}

fn a_stale_snapshot_is_busy(driver: Driver) -> Result<()> {
    let site = Site::new(driver.engine())?;
    let (store, mut connection) = (site.open()?, driver.connect(&site)?);
    connection.execute("BEGIN")?;
    if driver.engine() == Engine::Postgres {
        connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")?;
    }
    let read = "SELECT 1 FROM outbox_migrations WHERE version = 0";
    connection.execute(&site.prefix.apply(read))?;
    store.put(job("a").unique_key("key"))?;

    let stale = call!(connection, put(job("a").unique_key("key")));
    assert_eq!(failure(stale), Some(ErrorKind::Busy));
    connection.execute("ROLLBACK")?;
    assert!(!call!(connection, put(job("a").unique_key("key")))?.created);
    Ok(())
}

fn a_commit_that_fails_fails_the_put(driver: Driver) -> Result<()> {
    let site = Site::new(driver.engine())?;
    let trigger = match driver.engine() {
        Engine::Sqlite => "BEGIN INSERT INTO orphans VALUES (1); END",
        Engine::Postgres => "FOR EACH ROW EXECUTE FUNCTION add_orphan()",
    };
    if driver.engine() == Engine::Postgres {
        site.execute(
            "CREATE FUNCTION add_orphan() RETURNS trigger LANGUAGE plpgsql AS
             'BEGIN INSERT INTO orphans VALUES (1); RETURN NULL; END'",
        )?;
    }
    site.execute(&format!(
        "CREATE TABLE parents (id integer PRIMARY KEY);
         CREATE TABLE orphans (parent integer REFERENCES parents DEFERRABLE INITIALLY DEFERRED);
         CREATE TRIGGER add_orphan AFTER INSERT ON outbox_jobs {trigger}"
    ))?;
    let refused = call!(driver.connect(&site)?, put(job("a")));
    assert!(refused.is_err_and(|error| error.to_string().to_lowercase().contains("foreign key")));
    assert_eq!(site.open()?.stats()?.counts.total(), 0);
    Ok(())
}

crate::for_each_driver!(
    a_missing_or_newer_outbox_is_named,
    a_stale_snapshot_is_busy,
    a_commit_that_fails_fails_the_put,
);

#[test]
#[ignore = "needs a server"]
fn a_lost_connection_is_retryable() -> Result<()> {
    for driver in [
        Driver::SqlxPostgres,
        Driver::SeaOrmPostgres,
        Driver::TokioPostgres,
    ] {
        let site = Site::new(Engine::Postgres)?;
        let mut connection = driver.connect(&site)?;
        connection.execute("BEGIN")?;
        site.schema().expect("it has one").terminate("true")?;
        for _ in 0..2 {
            let error = call!(connection, put(job("a"))).err();
            let is_retryable = error.as_ref().is_some_and(|error| error.is_retryable());
            assert!(is_retryable, "{driver:?}: {error:?}");
        }
    }
    Ok(())
}
