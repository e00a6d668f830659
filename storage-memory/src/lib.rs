//! An in-memory outbox.
