//! The database layer, used alone and through its public API.
#![allow(clippy::unwrap_used)]

mod backup;
mod connections;
#[cfg(unix)]
mod fork;
mod locations;
mod migrations;
mod opening;
mod peer;
mod queue;
#[cfg(unix)]
mod replaced;
mod result_codes;
#[cfg(target_os = "linux")]
mod shortages;
mod support;
mod syncing;
mod table;
mod transactions;
mod waiting;
mod wal;
