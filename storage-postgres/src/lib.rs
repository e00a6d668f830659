//! A transactional outbox and durable job store on PostgreSQL 15 or later.
//!
//! ```no_run
#![doc = include_str!("../examples/orders.rs")]
//! ```
//!
//! [`PostgresStore::on`] puts jobs inside a transaction on the application's own connection.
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
mod contract;
mod error;
mod ledger;
mod migrations;
mod places;
mod store;
mod transaction;
mod upkeep;

#[cfg(feature = "diesel-async")]
pub use asynchronous::AsyncBorrowed;
pub use borrowed::Borrowed;
pub use builder::PostgresBuilder;
pub use error::classify;
pub use migrations::{migration_sql, migration_sql_after};
pub use store::PostgresStore;
pub use transaction::{PostgresReadTx, PostgresTx};
