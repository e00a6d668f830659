//! Installing the schema, and living beside the application's.

use std::sync::Barrier;
use std::thread;

use anyhow::{Error, Result};
use diesel_migrations::{EmbeddedMigrations, MigrationHarness, embed_migrations};
use storage_core::prelude::*;
use storage_core::{ErrorKind, Prefix};
use storage_postgres::migration_sql;

use crate::steps::{drain, failure, job, joined, outbox};
use crate::support::Schema;

const APPLICATION: EmbeddedMigrations = embed_migrations!("tests/server/application");

/// Counts the schema's tables, indexes, sequences and functions whose names meet `condition`.
fn objects(schema: &Schema, condition: &str) -> Result<i64> {
    schema.number(&format!(
        "SELECT count(*) FROM (
            SELECT relname, relnamespace FROM pg_class
            UNION ALL SELECT proname, pronamespace FROM pg_proc
        ) object (name, namespace) WHERE namespace = '{}'::regnamespace AND {condition}",
        schema.name
    ))
}

#[test]
#[ignore = "needs a server"]
fn opening_never_migrates() -> Result<()> {
    let schema = Schema::new()?;
    assert_eq!(
        failure(schema.builder().open()),
        Some(ErrorKind::NotMigrated)
    );
    assert_eq!(objects(&schema, "true")?, 0);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn racing_migrations_all_succeed_and_apply_once() -> Result<()> {
    let (schema, start) = (Schema::new()?, Barrier::new(8));
    let (builder, put) = (|| schema.builder(), || job("a"));
    let racer = || {
        start.wait();
        builder().migrate()?.put(put())
    };
    thread::scope(|scope| {
        let racers = [(); 8].map(|()| scope.spawn(racer));
        racers
            .into_iter()
            .try_for_each(|racer| joined(racer).map(drop))
    })?;
    assert_eq!(schema.number("SELECT count(*) FROM outbox_migrations")?, 2);
    assert_eq!(drain(&schema.builder().open()?)?.len(), 8);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_failed_migration_leaves_nothing_behind() -> Result<()> {
    let schema = Schema::new()?;
    schema.execute("CREATE TABLE outbox_paused_names ()")?;
    let error = schema.builder().migrate().unwrap_err();
    assert!(error.to_string().contains("outbox_paused_names"), "{error}");
    assert_eq!(objects(&schema, "true")?, 1);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn each_prefix_is_an_outbox_of_its_own() -> Result<()> {
    let schema = Schema::new()?;
    let prefixes = ["_", "a", "pg_", "the_longest_prefix_of_24"];
    let mut stores = Vec::new();
    for prefix in prefixes {
        let store = schema.builder().prefix(Prefix::new(prefix)?).migrate()?;
        store.put(job(prefix).unique_key("k").ordering_key("k"))?;
        stores.push(store);
    }
    for (store, prefix) in stores.iter().zip(prefixes) {
        assert_eq!(drain(store)?, [prefix]);
    }
    let unprefixed = format!("name !~ '^({})'", prefixes.join("|"));
    assert_eq!(objects(&schema, &unprefixed)?, 0);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_later_schema_works_only_if_it_is_marked_compatible() -> Result<()> {
    let (schema, _store) = outbox()?;
    schema.execute("INSERT INTO outbox_migrations VALUES (1000, 1)")?;
    schema.builder().migrate()?.put(job("a"))?;
    assert_eq!(drain(&schema.builder().open()?)?, ["a"]);

    schema.execute("INSERT INTO outbox_migrations VALUES (1001, 1001)")?;
    let failures = [schema.builder().open(), schema.builder().migrate()].map(failure);
    assert_eq!(failures, [Some(ErrorKind::SchemaTooNew); 2]);
    assert_eq!(schema.number("SELECT count(*) FROM outbox_migrations")?, 4);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn the_applications_diesel_migrations_are_left_alone() -> Result<()> {
    for ours_first in [true, false] {
        let schema = Schema::new()?;
        let mut connection = schema.connect()?;
        if ours_first {
            schema.builder().migrate()?;
        }
        connection
            .run_pending_migrations(APPLICATION)
            .map_err(Error::from_boxed)?;
        schema.execute("INSERT INTO jobs VALUES ('gardener')")?;
        let store = schema.builder().migrate()?;
        store.put(job("a"))?;

        assert_eq!(schema.number("SELECT count(*) FROM jobs")?, 1);
        assert_eq!(
            schema.number("SELECT count(*) FROM __diesel_schema_migrations")?,
            1
        );
        connection
            .revert_last_migration(APPLICATION)
            .map_err(Error::from_boxed)?;
        assert_eq!(drain(&store)?, ["a"]);
    }
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn the_exported_sql_makes_a_working_outbox() -> Result<()> {
    let (schema, prefix) = (Schema::new()?, Prefix::new("mail_")?);
    schema.execute(&migration_sql(&prefix))?;
    let store = schema.builder().prefix(prefix).open()?;
    store.put(job("a"))?;
    assert_eq!(drain(&store)?, ["a"]);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn tables_that_churn_are_vacuumed_by_count_and_never_truncated() -> Result<()> {
    let (schema, _store) = outbox()?;
    let tuned = "SELECT count(*) FROM pg_class
        WHERE oid IN ('outbox_jobs'::regclass, 'outbox_unplaced'::regclass,
                      'outbox_event_pages'::regclass)
        AND reloptions @> '{autovacuum_vacuum_scale_factor=0, vacuum_truncate=false}'";
    assert_eq!(schema.number(tuned)?, 3);
    Ok(())
}
