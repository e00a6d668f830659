//! A transactional outbox on SQLite, safe and fair across many processes.
//!
//! [`SqliteStore`] implements the traits of `storage_core`. It stands on [`database`], which any
//! Diesel application can also use alone.
//!
//! ```
//! use diesel::prelude::*;
//! use storage_core::prelude::*;
//! use storage_sqlite::SqliteStore;
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("shop.db");
//! let store = SqliteStore::builder(path).migrate()?;
//! store.database().migrate(&[(1, "CREATE TABLE orders (id INTEGER PRIMARY KEY)")])?;
//!
//! // The order and its job commit together, or not at all.
//! store.write(|tx| {
//!     diesel::sql_query("INSERT INTO orders VALUES (17)").execute(tx.connection())?;
//!     tx.put(NewJob::new("receipt.send", "order 17"))?;
//!     anyhow::Ok(())
//! })?;
//! assert_eq!(store.stats()?.counts.available, 1);
//! # anyhow::Ok(())
//! ```
//!
//! SQLite is compiled in. To link the system's, 3.37 or later, switch off the default feature
//! `bundled`.

pub mod database;
mod runtime;
mod store;

pub use runtime::{Runtime, RuntimeConfig};
pub use store::{
    Borrowed, Source, SqliteReadTx, SqliteStore, SqliteTx, StoreBuilder, migration_sql,
    migration_sql_after,
};
