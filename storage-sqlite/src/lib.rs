//! The outbox on SQLite.
