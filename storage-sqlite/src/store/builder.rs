//! Opening and migrating a store.

use std::path::PathBuf;

use storage_core::__private::check_applied_format;
use storage_core::{Clock, ErrorKind, Prefix, Result, SystemClock};

use super::SqliteStore;
use super::tables::{FORMATS, TableSet};
use crate::database::ledger::{self, Script};
use crate::database::{self, Database, Location};

fn embedded_migrations() -> Vec<Script> {
    let scripts = [
        include_str!("../../migrations/0001_outbox/up.sql"),
        include_str!("../../migrations/0002_format_2/up.sql"),
    ];
    let script = |(version, sql): (i64, &'static str)| Script {
        version,
        oldest_compatible: 1,
        sql: sql.into(),
    };
    (1..).zip(scripts).map(script).collect()
}

/// The SQL that sets up an outbox in a new database, for another migration tool to run in a
/// transaction. It records itself in the outbox's ledger.
pub fn migration_sql(prefix: &Prefix) -> String {
    ledger::export(prefix, &embedded_migrations(), 0)
}

/// The part of [`migration_sql`] that upgrades an outbox of the format `applied`. It is empty if
/// that is the newest.
///
/// # Errors
///
/// [`Invalid`](ErrorKind::Invalid) if this release has no such format.
pub fn migration_sql_after(prefix: &Prefix, applied: u32) -> Result<String> {
    check_applied_format(applied, *FORMATS.end())?;
    Ok(ledger::export(
        prefix,
        &embedded_migrations(),
        applied.into(),
    ))
}

/// Where a store lives: a path, a [`Location`], a [`database::Builder`] with its settings, or a
/// [`Database`] that is already open.
#[derive(Debug)]
pub struct Source(Origin);

#[derive(Debug)]
enum Origin {
    ToOpen(Box<database::Builder>),
    Open(Database),
}

impl<L: Into<Location>> From<L> for Source {
    fn from(location: L) -> Self {
        Database::builder(location).into()
    }
}

impl From<database::Builder> for Source {
    fn from(builder: database::Builder) -> Self {
        Self(Origin::ToOpen(Box::new(builder)))
    }
}

impl From<Database> for Source {
    fn from(database: Database) -> Self {
        Self(Origin::Open(database))
    }
}

/// Sets up a [`SqliteStore`].
#[derive(Debug)]
#[must_use]
pub struct StoreBuilder {
    source: Source,
    prefix: Prefix,
    clock: Box<dyn Clock>,
    migrations: Option<PathBuf>,
}

impl StoreBuilder {
    pub(super) fn new(source: Source) -> Self {
        Self {
            source,
            prefix: Prefix::default(),
            clock: Box::new(SystemClock),
            migrations: None,
        }
    }

    /// What the outbox's table names start with. Outboxes with different prefixes can share a file.
    pub fn prefix(mut self, prefix: Prefix) -> Self {
        self.prefix = prefix;
        self
    }

    /// Where the store gets the time, in place of the system's clock.
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.clock = Box::new(clock);
        self
    }

    /// Makes [`migrate`](Self::migrate) read the outbox's migrations from `directory`, a copy of
    /// this crate's `migrations` folder, and not from the program.
    pub fn migrations_from(mut self, directory: impl Into<PathBuf>) -> Self {
        self.migrations = Some(directory.into());
        self
    }

    /// Opens an outbox that exists, in any format up to this release's. It creates nothing and migrates nothing.
    ///
    /// # Errors
    ///
    /// [`NotMigrated`](storage_core::ErrorKind::NotMigrated) or
    /// [`SchemaTooNew`](storage_core::ErrorKind::SchemaTooNew), with the file unchanged; or as
    /// [`database::Builder::open`].
    pub fn open(self) -> Result<SqliteStore> {
        let check = |conn: &mut _| ledger::check(conn, &self.prefix, FORMATS);
        let database = match self.source.0 {
            Origin::ToOpen(builder) => builder.create(false).open_checked(check)?,
            Origin::Open(database) => database.read(check).map(|()| database)?,
        };
        let tables = TableSet::new(self.prefix, self.clock, database.file());
        Ok(SqliteStore::new(database, tables))
    }

    /// Creates the file and the outbox's tables, or brings them up to date, and opens the store.
    /// Any number of processes may do so at once.
    ///
    /// # Errors
    ///
    /// [`SchemaTooNew`](storage_core::ErrorKind::SchemaTooNew), or as [`database::Builder::open`].
    /// A migration that fails changes nothing.
    pub fn migrate(self) -> Result<SqliteStore> {
        let scripts = self
            .migrations
            .map_or_else(|| Ok(embedded_migrations()), ledger::read_dir)?;
        // Checked first, because even opening can change a file's journal mode.
        let refuse_newer = |conn: &mut _| match ledger::check(conn, &self.prefix, FORMATS) {
            Err(error) if error.kind() == ErrorKind::NotMigrated => Ok(()),
            other => other,
        };
        let database = match self.source.0 {
            Origin::ToOpen(builder) => builder.open_checked(refuse_newer)?,
            Origin::Open(database) => database,
        };
        database.write(|conn| {
            ledger::run(conn, &self.prefix, &scripts)?;
            ledger::check(conn, &self.prefix, FORMATS)
        })?;
        let tables = TableSet::new(self.prefix, self.clock, database.file());
        Ok(SqliteStore::new(database, tables))
    }
}
