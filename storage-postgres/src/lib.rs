//! A transactional outbox and durable job store on PostgreSQL 15 or later.
//!
//! ```no_run
//! use diesel::RunQueryDsl;
//! use storage_core::prelude::*;
//! use storage_postgres::{PostgresStore, classify};
//!
//! let store = PostgresStore::builder("postgres://localhost/shop").migrate()?;
//! store.write(|tx| {
//!     diesel::sql_query("INSERT INTO orders (id) VALUES (17)")
//!         .execute(tx.connection())
//!         .map_err(classify)?;
//!     tx.put(NewJob::new("receipt.send", "order 17"))
//! })?;
//! # Ok::<(), storage_core::Error>(())
//! ```
//!
//! Each step of the queue is one call of a SQL function that the migration installs, so it is
//! atomic, takes one round trip, and keeps no state in the session.

#![forbid(unsafe_code)]

#[cfg(feature = "diesel-async")]
mod asynchronous;
mod borrowed;
mod builder;
mod calls;
mod connection;
mod error;
mod migrations;
mod store;
mod transaction;

#[cfg(feature = "diesel-async")]
pub use asynchronous::AsyncBorrowed;
pub use borrowed::Borrowed;
pub use builder::PostgresBuilder;
pub use error::classify;
pub use migrations::migration_sql;
pub use store::PostgresStore;
pub use transaction::{PostgresReadTx, PostgresTx};
