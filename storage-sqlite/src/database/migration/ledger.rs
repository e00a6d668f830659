//! The outbox's migrations, recorded in the table `<prefix>migrations`.
//!
//! Diesel's own ledger is left to the application: in a shared one, equal versions would hide each
//! other, and the application could not revert its latest migration.

use std::fmt;
use std::ops::RangeInclusive;

use diesel::connection::BoxableConnection;
use diesel::migration::{
    self, Migration, MigrationMetadata, MigrationName, MigrationSource, MigrationVersion,
};
use diesel::prelude::*;
use diesel::sql_types::BigInt;
use diesel::sqlite::Sqlite;
use diesel_migrations::MigrationHarness;
use storage_core::backend::{check_format, check_schema};
use storage_core::{Error, ErrorKind, Prefix, Result};

pub(crate) use super::script::{Script, read_dir};
use super::script::{check_versions, failed};
use crate::database::classify::classified;
use crate::database::connection::statements::has_table;

const CREATE: &str = "CREATE TABLE IF NOT EXISTS outbox_migrations (
    version INTEGER PRIMARY KEY,
    oldest_compatible INTEGER NOT NULL
);
";

/// Applies the scripts that the ledger lacks, and tells how many that were. `conn` must be in an
/// immediate transaction, which the caller rolls back on an error.
pub(crate) fn run(
    conn: &mut SqliteConnection,
    prefix: &Prefix,
    migrations: &[Script],
) -> Result<usize> {
    let scripts = in_order(migrations);
    check_versions(scripts.iter().map(|script| script.version))?;
    let entries = entries(conn, prefix)?;
    let known = scripts.last().map_or(0, |script| script.version);
    check_schema(known, known, oldest_compatible(&entries))?;

    let steps = scripts.iter().map(|script| Step {
        version: script.version,
        sql: prefix.apply(CREATE) + &recorded(prefix, script),
    });
    let mut harness = Harness { conn, entries };
    match harness.run_pending_migrations(Steps(steps.collect())) {
        Ok(applied) => Ok(applied.len()),
        Err(error) => Err(match error.downcast::<Error>() {
            Ok(ours) => *ours,
            Err(other) => Error::classified(ErrorKind::Other, other),
        }),
    }
}

/// Checks that code which works on the formats in `usable` can use the tables. It only reads.
pub(crate) fn check(
    conn: &mut SqliteConnection,
    prefix: &Prefix,
    usable: RangeInclusive<i64>,
) -> Result<()> {
    let entries = entries(conn, prefix)?;
    let applied = entries.first().map_or(0, |(version, _)| *version);
    check_format(usable, applied, oldest_compatible(&entries))
}

/// The SQL of [`run`] on a database at the version `applied`, ledger included, for another tool to
/// run in a transaction.
pub(crate) fn export(prefix: &Prefix, migrations: &[Script], applied: i64) -> String {
    let mut parts = Vec::new();
    if applied == 0 {
        parts.push(prefix.apply(CREATE));
    }
    let scripts = in_order(migrations).into_iter();
    let pending = scripts.filter(|script| script.version > applied);
    parts.extend(pending.map(|script| recorded(prefix, script)));
    parts.join("\n")
}

fn in_order(migrations: &[Script]) -> Vec<&Script> {
    let mut scripts: Vec<_> = migrations.iter().collect();
    scripts.sort_by_key(|script| script.version);
    scripts
}

/// The script, followed by its entry in the ledger.
fn recorded(prefix: &Prefix, script: &Script) -> String {
    let sql = script.sql.trim();
    let last_line = sql.lines().last().unwrap_or_default();
    let is_terminated = last_line.ends_with(';') && !last_line.contains("--");
    prefix.apply(&format!(
        "{sql}{}\nINSERT INTO outbox_migrations (version, oldest_compatible) VALUES ({}, {});\n",
        if is_terminated { "" } else { "\n;" },
        script.version,
        script.oldest_compatible,
    ))
}

/// Each version with its oldest compatible one, newest first.
fn entries(conn: &mut SqliteConnection, prefix: &Prefix) -> Result<Vec<(i64, i64)>> {
    let table = prefix.apply("outbox_migrations");
    classified(conn, |conn| {
        if !has_table(conn, &table)? {
            return Ok(Vec::new());
        }
        let sql = format!("SELECT version, oldest_compatible FROM {table} ORDER BY version DESC");
        diesel::dsl::sql::<(BigInt, BigInt)>(&sql).load(conn)
    })
}

fn oldest_compatible(entries: &[(i64, i64)]) -> i64 {
    entries.iter().map(|(_, oldest)| *oldest).max().unwrap_or(0)
}

/// Padded, because Diesel orders versions as text.
fn diesel_version(version: i64) -> MigrationVersion<'static> {
    format!("{version:019}").into()
}

const FORWARD_ONLY: &str = "the outbox's migrations cannot be reverted";

struct Harness<'a> {
    conn: &'a mut SqliteConnection,
    entries: Vec<(i64, i64)>,
}

impl MigrationHarness<Sqlite> for Harness<'_> {
    fn applied_migrations(&mut self) -> migration::Result<Vec<MigrationVersion<'static>>> {
        let versions = self.entries.iter().map(|(version, _)| *version);
        Ok(versions.map(diesel_version).collect())
    }

    fn run_migration(
        &mut self,
        step: &dyn Migration<Sqlite>,
    ) -> migration::Result<MigrationVersion<'static>> {
        let version = step.name().version().as_owned();
        if let Err(error) = step.run(self.conn) {
            let number = version.to_string().parse()?;
            return Err(failed(self.conn, number, *error.downcast()?).into());
        }
        Ok(version)
    }

    fn revert_migration(
        &mut self,
        _: &dyn Migration<Sqlite>,
    ) -> migration::Result<MigrationVersion<'static>> {
        Err(FORWARD_ONLY.into())
    }
}

struct Steps(Vec<Step>);

impl MigrationSource<Sqlite> for Steps {
    fn migrations(&self) -> migration::Result<Vec<Box<dyn Migration<Sqlite>>>> {
        Ok(self
            .0
            .iter()
            .map(|step| Box::new(step.clone()) as _)
            .collect())
    }
}

#[derive(Clone)]
struct Step {
    version: i64,
    sql: String,
}

impl Migration<Sqlite> for Step {
    fn run(&self, conn: &mut dyn BoxableConnection<Sqlite>) -> migration::Result<()> {
        Ok(conn.batch_execute(&self.sql)?)
    }

    fn revert(&self, _: &mut dyn BoxableConnection<Sqlite>) -> migration::Result<()> {
        Err(FORWARD_ONLY.into())
    }

    fn metadata(&self) -> &dyn MigrationMetadata {
        self
    }

    fn name(&self) -> &dyn MigrationName {
        self
    }
}

impl MigrationMetadata for Step {}

impl MigrationName for Step {
    fn version(&self) -> MigrationVersion<'_> {
        diesel_version(self.version)
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.version.fmt(f)
    }
}
