//! One SQLite file for many threads and processes, with or without the outbox.
//!
//! A [`Database`] sets up every connection, makes writers take turns, bounds every wait and keeps
//! the write-ahead log (WAL) short. Transactions lend Diesel's own connection.
//!
//! ```
//! use diesel::prelude::*;
//! use storage_sqlite::database::Database;
//!
//! # let folder = tempfile::tempdir()?;
//! let db = Database::open(folder.path().join("app.db"))?;
//! db.migrate(&[(1, "CREATE TABLE visits (page TEXT NOT NULL)")])?;
//! let rows = db.write(|conn| {
//!     anyhow::Ok(diesel::sql_query("INSERT INTO visits VALUES ('/')").execute(conn)?)
//! })?;
//! assert_eq!(rows, 1);
//! # anyhow::Ok(())
//! ```

mod backup;
mod builder;
mod classify;
mod connection;
mod counters;
mod handle;
mod location;
mod migration;
mod pragma;
mod queue;
pub(crate) mod room;
mod settings;
mod shortage;
mod table;
mod transaction;
mod wait;
mod watcher;

use std::path::{Path, PathBuf};

pub(crate) use storage_core::__private::lock;

pub use builder::Builder;
pub use classify::{classify, result_code};
pub(crate) use classify::{commit_failure, last_failure};
pub use counters::Counters;
pub use handle::Database;
pub use location::Location;
pub use settings::{JournalMode, Synchronous};
pub use table::{Column, Table, TableBuilder};
pub use wait::{Retry, WaitExceeded, WaitLimit};

pub(crate) use {
    connection::in_transaction,
    migration::ledger,
    transaction::{Mode, Transaction},
};

/// The path of one of the files that go with `database`, such as its `-wal`.
fn beside(database: &Path, suffix: &str) -> PathBuf {
    let mut path = database.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}
