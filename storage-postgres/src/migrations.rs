//! Installing and upgrading the tables and functions.

use storage_core::__private::check_applied_format;
use storage_core::{Prefix, Result};

use crate::classify;
use crate::connection::OwnConnection;
use crate::ledger::{FORMATS, Ledger};

struct Migration {
    version: i64,
    /// The oldest version of the code that can still use the schema afterwards.
    oldest_compatible: i64,
    files: &'static [&'static str],
}

const MIGRATIONS: &[Migration] = &[
    Migration {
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
    },
    Migration {
        version: 2,
        oldest_compatible: 1,
        files: &[
            include_str!("../migrations/2/start.sql"),
            include_str!("../migrations/2/tables.sql"),
            include_str!("../migrations/2/places.sql"),
            include_str!("../migrations/2/arrivals.sql"),
            include_str!("../migrations/2/advance.sql"),
            include_str!("../migrations/2/ordering.sql"),
            include_str!("../migrations/2/put.sql"),
            include_str!("../migrations/2/plain_put.sql"),
            include_str!("../migrations/2/claim.sql"),
            include_str!("../migrations/2/settle.sql"),
            include_str!("../migrations/2/steer.sql"),
            include_str!("../migrations/2/next_due.sql"),
            include_str!("../migrations/2/records.sql"),
            include_str!("../migrations/2/probes.sql"),
            include_str!("../migrations/2/limits.sql"),
            include_str!("../migrations/2/history.sql"),
            include_str!("../migrations/2/editor.sql"),
            include_str!("../migrations/2/finish.sql"),
        ],
    },
];

/// The SQL that [`migrate`](crate::PostgresBuilder::migrate) runs on an empty database, ledger rows
/// included, for applications that migrate with a tool of their own. Run it in one transaction.
pub fn migration_sql(prefix: &Prefix) -> String {
    sql_after(0, prefix)
}

/// The part of [`migration_sql`] that upgrades an outbox of the format `applied`. It is empty if
/// that is the newest.
///
/// # Errors
///
/// [`Invalid`](storage_core::ErrorKind::Invalid) if this release has no such format.
pub fn migration_sql_after(prefix: &Prefix, applied: u32) -> Result<String> {
    check_applied_format(applied, *FORMATS.end())?;
    Ok(sql_after(applied.into(), prefix))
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

/// Applies what is missing, in one transaction that other migrations wait for. After an error the
/// caller must roll back.
pub(crate) fn migrate(connection: &mut OwnConnection, prefix: &Prefix) -> Result<()> {
    let begin = connection.begin("BEGIN ISOLATION LEVEL READ COMMITTED", "");
    begin.map_err(classify)?;
    let lock = "SELECT pg_advisory_xact_lock(hashtextextended('outbox_migrations', 0))";
    connection.execute(&prefix.apply(lock)).map_err(classify)?;
    let ledger = Ledger::read(connection, prefix)?;
    ledger.check(0..=*FORMATS.end())?;
    let sql = sql_after(ledger.format, prefix) + "COMMIT";
    connection.execute(&sql).map_err(classify)
}
