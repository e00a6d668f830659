//! Which outbox a command is about, and opening it.

use std::ffi::{OsStr, OsString};
use std::io;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use storage_core::{AnyStore, Prefix};
use storage_sqlite::SqliteStore;
use storage_sqlite::database::{self as sqlite, JournalMode, Location};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Global options")]
pub(crate) struct Database {
    /// A path, a sqlite:// URL or a postgres:// URL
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
    #[arg(long, global = true, value_name = "DURATION", value_parser = humantime::parse_duration)]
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

enum Target {
    Sqlite(Location),
    #[cfg(feature = "postgres")]
    Postgres(String),
}

impl Database {
    /// Opens an outbox that exists. The journal mode is the application's choice, and is left alone.
    pub(crate) fn open(&self) -> Result<AnyStore> {
        match Target::parse(&self.db)? {
            Target::Sqlite(location) => {
                let store = self.sqlite(location, JournalMode::Unchanged).open();
                store.map(AnyStore::new).map_err(name_the_fix)
            }
            #[cfg(feature = "postgres")]
            Target::Postgres(url) => Ok(AnyStore::new(self.postgres(&url).open()?)),
        }
    }

    pub(crate) fn migrate(&self, journal_mode: JournalMode) -> Result<()> {
        match Target::parse(&self.db)? {
            Target::Sqlite(location) => drop(self.sqlite(location, journal_mode).migrate()?),
            #[cfg(feature = "postgres")]
            Target::Postgres(url) => drop(self.postgres(&url).migrate()?),
        }
        Ok(())
    }

    /// Like [`open`](Self::open), but gives `None` for PostgreSQL, whether that is built in or not.
    pub(crate) fn open_sqlite(&self) -> Result<Option<SqliteStore>> {
        let text = self.db.to_string_lossy().to_ascii_lowercase();
        if text.starts_with("postgres:") || text.starts_with("postgresql:") {
            return Ok(None);
        }
        match Target::parse(&self.db)? {
            Target::Sqlite(location) => {
                let store = self.sqlite(location, JournalMode::Unchanged).open();
                store.map(Some).map_err(name_the_fix)
            }
            #[cfg(feature = "postgres")]
            Target::Postgres(_) => Ok(None),
        }
    }

    pub(crate) fn migration_sql_after(&self, applied: u32) -> Result<String> {
        Ok(match Target::parse(&self.db)? {
            Target::Sqlite(_) => storage_sqlite::migration_sql_after(&self.prefix, applied)?,
            #[cfg(feature = "postgres")]
            Target::Postgres(_) => storage_postgres::migration_sql_after(&self.prefix, applied)?,
        })
    }

    fn sqlite(&self, location: Location, mode: JournalMode) -> storage_sqlite::StoreBuilder {
        let database = sqlite::Database::builder(location)
            .journal_mode(mode)
            .synchronous(match self.synchronous {
                Synchronous::Full => sqlite::Synchronous::Full,
                Synchronous::Normal => sqlite::Synchronous::Normal,
            });
        SqliteStore::builder(database).prefix(self.prefix.clone())
    }

    #[cfg(feature = "postgres")]
    fn postgres(&self, url: &str) -> storage_postgres::PostgresBuilder {
        storage_postgres::PostgresStore::builder(url)
            .prefix(self.prefix.clone())
            .call_timeout(self.call_timeout)
            .notifications(!self.no_notifications)
    }
}

impl Target {
    /// No error here quotes `target`, which may hold a password.
    fn parse(target: &OsStr) -> Result<Self> {
        const FORMS: &str = "give a path, a sqlite:// URL or a postgres:// URL";
        let text = target.to_string_lossy();
        let (scheme, rest) = text.split_once(':').unwrap_or_default();
        match &*scheme.to_ascii_lowercase() {
            #[cfg(feature = "postgres")]
            "postgres" | "postgresql" => Ok(Self::Postgres(text.into_owned())),
            #[cfg(not(feature = "postgres"))]
            "postgres" | "postgresql" => bail!(
                "this `outbox` was built without PostgreSQL; \
                 install it again with `--features postgres`"
            ),
            "sqlite" if has_password(rest) => {
                bail!("a SQLite URL has no user or password; in a file's name, write @ as %40")
            }
            "sqlite" => Ok(Self::Sqlite(Location::url(&text)?)),
            // As paths, these would make `migrate` create a file named after a password.
            _ if rest.contains("//") => bail!("the database URL has an unknown scheme; {FORMS}"),
            _ if text.contains("password=") => bail!("the database is a list of settings; {FORMS}"),
            _ if has_password(&text) && !text.starts_with(['/', '.']) => {
                bail!(
                    "the database looks like a URL without its scheme; {FORMS} (a path as ./NAME)"
                )
            }
            _ => Ok(Self::Sqlite(Location::path(target))),
        }
    }
}

fn has_password(after_scheme: &str) -> bool {
    let credentials = after_scheme.rsplit_once('@');
    credentials.is_some_and(|(credentials, _)| credentials.contains(':'))
}

fn name_the_fix(error: storage_core::Error) -> anyhow::Error {
    match error.find_source::<io::Error>().map(io::Error::kind) {
        Some(io::ErrorKind::NotFound) => anyhow!("{error}, or create it with `outbox migrate`"),
        _ => error.into(),
    }
}
