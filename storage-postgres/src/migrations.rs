//! Installing the tables and functions, and checking that they fit this code.
//!
//! `diesel_migrations` knows one ledger, which is the application's, and no prefix.

use diesel::connection::SimpleConnection;
use diesel::sql_types::{BigInt, Bool, Text};
use diesel::{PgConnection, QueryResult, QueryableByName, RunQueryDsl, sql_query};
use storage_core::backend::check_schema;
use storage_core::{Error, ErrorKind, Prefix, Result};

use crate::classify;
use crate::error::Context;

struct Migration {
    version: i64,
    /// The oldest version of the code that can still use the schema afterwards.
    oldest_compatible: i64,
    files: &'static [&'static str],
}

const MIGRATIONS: &[Migration] = &[Migration {
    version: 1,
    oldest_compatible: 1,
    files: &[
        include_str!("../migrations/1/ledger.sql"),
        include_str!("../migrations/1/tables.sql"),
        include_str!("../migrations/1/basics.sql"),
        include_str!("../migrations/1/ordering.sql"),
        include_str!("../migrations/1/put.sql"),
        include_str!("../migrations/1/lease.sql"),
        include_str!("../migrations/1/steer.sql"),
        include_str!("../migrations/1/next_due.sql"),
        include_str!("../migrations/1/plans.sql"),
    ],
}];

const KNOWN: i64 = MIGRATIONS[MIGRATIONS.len() - 1].version;

/// The SQL that [`migrate`](crate::PostgresBuilder::migrate) runs on an empty database, ledger rows
/// included, for applications that migrate with a tool of their own. Run it in one transaction.
pub fn migration_sql(prefix: &Prefix) -> String {
    sql_after(0, prefix)
}

fn sql_after(applied: i64, prefix: &Prefix) -> String {
    let pending = MIGRATIONS.iter().filter(|step| step.version > applied);
    let steps = pending.map(|step| {
        format!(
            "{}\nINSERT INTO outbox_migrations (version, oldest_compatible) VALUES ({}, {});\n",
            step.files.join("\n"),
            step.version,
            step.oldest_compatible
        )
    });
    prefix.apply(&steps.collect::<String>())
}

#[derive(QueryableByName)]
struct Server {
    #[diesel(sql_type = BigInt)]
    major: i64,
    #[diesel(sql_type = Text)]
    encoding: String,
    #[diesel(sql_type = Bool)]
    has_ledger: bool,
}

#[derive(Default, QueryableByName)]
struct Ledger {
    #[diesel(sql_type = BigInt)]
    applied: i64,
    #[diesel(sql_type = BigInt)]
    oldest_compatible: i64,
}

/// Applies what is missing, in one transaction that other migrations wait for.
pub(crate) fn migrate(connection: &mut PgConnection, prefix: &Prefix) -> Result<()> {
    let steps = |connection: &mut PgConnection| -> QueryResult<Result<()>> {
        let lock = "SELECT pg_advisory_xact_lock(hashtextextended('outbox_migrations', 0))";
        connection.batch_execute(&prefix.apply(lock))?;
        match read_ledger(connection, prefix) {
            Ok(ledger) if ledger.applied < KNOWN => connection
                .batch_execute(&sql_after(ledger.applied, prefix))
                .map(Ok),
            other => Ok(other.map(drop)),
        }
    };
    let mut transaction = connection.build_transaction().read_committed();
    transaction.run(steps).map_err(classify)?
}

/// Checks that this code can use the schema, and returns the outbox's id.
pub(crate) fn check(connection: &mut PgConnection, prefix: &Prefix) -> Result<u64> {
    #[derive(QueryableByName)]
    struct Identity {
        #[diesel(sql_type = BigInt)]
        id: i64,
    }
    let ledger = read_ledger(connection, prefix)?;
    check_schema(KNOWN, ledger.applied, ledger.oldest_compatible)?;
    sql_query(prefix.apply("SELECT id FROM outbox_identity"))
        .get_result(connection)
        .map(|Identity { id }| id.cast_unsigned())
        .map_err(|error| Context::POOLED.classify(error))
}

fn read_ledger(connection: &mut PgConnection, prefix: &Prefix) -> Result<Ledger> {
    // Unlike `to_regclass`, reading the catalog shows a table made while we waited for the lock.
    let server = "SELECT current_setting('server_version_num')::bigint / 10000 AS major,
        current_setting('server_encoding') AS encoding,
        EXISTS (SELECT FROM pg_tables
                WHERE tablename = 'outbox_migrations' AND schemaname = ANY (current_schemas(false))
        ) AS has_ledger";
    let server: Server = sql_query(prefix.apply(server))
        .get_result(connection)
        .map_err(classify)?;
    if server.major < 15 || server.encoding != "UTF8" {
        let message = format!(
            "the database is {} on PostgreSQL {}; use a UTF8 database on version 15 or later",
            server.encoding, server.major
        );
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    if !server.has_ledger {
        return Ok(Ledger::default());
    }
    let ledger = "SELECT coalesce(max(version), 0) AS applied,
        coalesce(max(oldest_compatible), 0) AS oldest_compatible FROM outbox_migrations";
    sql_query(prefix.apply(ledger))
        .get_result(connection)
        .map_err(classify)
}
