//! The outbox on top of the database layer.
//!
//! `tables` does the work, on any connection. The other modules decide in which transaction.

mod borrowed;
mod builder;
mod contract;
mod group_commit;
mod handle;
mod tables;
mod tx;

pub use borrowed::Borrowed;
pub use builder::{Source, StoreBuilder, migration_sql, migration_sql_after};
pub use handle::SqliteStore;
pub use tx::{SqliteReadTx, SqliteTx};
