//! The database layer, used alone and through its public API.
#![allow(clippy::unwrap_used)]

mod connections;
#[cfg(unix)]
mod fork;
mod locations;
mod migrations;
mod opening;
mod peer;
mod queue;
mod result_codes;
mod support;
mod table;
mod transactions;
mod waiting;
mod wal;
