//! Which outbox a command is about, and opening it.

use std::ffi::OsString;
use std::io;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use outbox::Address;
use storage_core::__private::parse_duration;
use storage_core::{AnyStore, Prefix};
use storage_sqlite::SqliteStore;
use storage_sqlite::database::{self as sqlite, JournalMode, Location};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct Database {
    /// A path, a sqlite: or file: URL, or a postgres:// URL
    #[arg(long, global = true, value_name = "TARGET", value_hint = clap::ValueHint::FilePath)]
    #[arg(env = "OUTBOX_DB", hide_env_values = true, default_value = "outbox.db")]
    db: OsString,

    /// What the outbox's table names start with
    #[arg(long, global = true, env = "OUTBOX_PREFIX", default_value_t)]
    prefix: Prefix,

    /// When SQLite waits for the disk
    #[arg(long, global = true, value_name = "MODE")]
    #[arg(env = "OUTBOX_SYNCHRONOUS", default_value = "full")]
    synchronous: Synchronous,

    /// How long PostgreSQL may leave a statement unanswered
    #[arg(long, global = true, value_name = "DURATION", value_parser = parse_duration)]
    #[arg(env = "OUTBOX_CALL_TIMEOUT", default_value = "30s")]
    call_timeout: Duration,

    /// Do not use PostgreSQL's LISTEN and NOTIFY, as a worker behind PgBouncer should not
    #[arg(long, global = true, env = "OUTBOX_NO_NOTIFICATIONS")]
    #[arg(value_parser = clap::builder::FalseyValueParser::new())]
    no_notifications: bool,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Synchronous {
    Full,
    Normal,
}

/// An [`Address`] that this build can open.
enum Target {
    Sqlite(Location),
    #[cfg(feature = "postgres")]
    Postgres(String),
}

impl Database {
    fn target(&self) -> Result<Target> {
        match Address::parse(&self.db)? {
            Address::Sqlite(location) => Ok(Target::Sqlite(location)),
            #[cfg(feature = "postgres")]
            Address::Postgres(url) => Ok(Target::Postgres(url)),
            _ => bail!(
                "this `outbox` was built without PostgreSQL; \
                 install it again with `--features postgres`"
            ),
        }
    }

    /// Opens an outbox that exists. The journal mode is the application's choice, and is left alone.
    pub(crate) fn open(&self) -> Result<AnyStore> {
        match self.target()? {
            Target::Sqlite(location) => {
                let store = self.sqlite(location, JournalMode::Unchanged).open();
                store.map(AnyStore::new).map_err(name_the_fix)
            }
            #[cfg(feature = "postgres")]
            Target::Postgres(url) => Ok(AnyStore::new(self.postgres(&url).open()?)),
        }
    }

    pub(crate) fn migrate(&self, journal_mode: JournalMode) -> Result<()> {
        match self.target()? {
            Target::Sqlite(location) => drop(self.sqlite(location, journal_mode).migrate()?),
            #[cfg(feature = "postgres")]
            Target::Postgres(url) => drop(self.postgres(&url).migrate()?),
        }
        Ok(())
    }

    /// Opens the SQLite file, whatever tables it has. `None` for PostgreSQL.
    pub(crate) fn open_file(&self) -> Result<Option<sqlite::Database>> {
        match self.target()? {
            Target::Sqlite(location) => {
                let file = self.file(location, JournalMode::Unchanged).create(false);
                Ok(Some(file.open()?))
            }
            #[cfg(feature = "postgres")]
            Target::Postgres(_) => Ok(None),
        }
    }

    pub(crate) fn migration_sql_after(&self, applied: u32) -> Result<String> {
        Ok(match self.target()? {
            Target::Sqlite(_) => storage_sqlite::migration_sql_after(&self.prefix, applied)?,
            #[cfg(feature = "postgres")]
            Target::Postgres(_) => storage_postgres::migration_sql_after(&self.prefix, applied)?,
        })
    }

    fn file(&self, location: Location, mode: JournalMode) -> sqlite::Builder {
        sqlite::Database::builder(location)
            .journal_mode(mode)
            .synchronous(match self.synchronous {
                Synchronous::Full => sqlite::Synchronous::Full,
                Synchronous::Normal => sqlite::Synchronous::Normal,
            })
    }

    fn sqlite(&self, location: Location, mode: JournalMode) -> storage_sqlite::StoreBuilder {
        SqliteStore::builder(self.file(location, mode)).prefix(self.prefix.clone())
    }

    #[cfg(feature = "postgres")]
    fn postgres(&self, url: &str) -> storage_postgres::PostgresBuilder {
        storage_postgres::PostgresStore::builder(url)
            .prefix(self.prefix.clone())
            .call_timeout(self.call_timeout)
            .notifications(!self.no_notifications)
    }
}

fn name_the_fix(error: storage_core::Error) -> anyhow::Error {
    match error.find_source::<io::Error>().map(io::Error::kind) {
        Some(io::ErrorKind::NotFound) => anyhow!("{error}, or create it with `outbox migrate`"),
        _ => error.into(),
    }
}
