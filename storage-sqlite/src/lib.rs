//! The outbox on SQLite.

pub mod database;
