//! Drives the real binary. With the `postgres` feature, run it under `scripts/with-postgres`.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

#[macro_use]
mod support;

mod backup;
mod cancel;
mod coalescing;
mod conventions;
mod dead;
mod delivery;
mod expiry;
mod fanout;
mod held_keys;
mod history;
#[cfg(target_os = "linux")]
mod inheritance;
mod limits;
mod list;
mod migrate;
#[cfg(target_os = "linux")]
mod own_trouble;
mod policy;
mod put;
mod relay_http;
#[cfg(feature = "nats")]
mod relay_nats;
#[cfg(target_os = "linux")]
mod scale;
mod signals;
mod stalls;
mod stats;
mod steer;
mod target;
mod terminal;
mod times;
mod ui;
mod upgrade;
mod work;
mod workers;
mod workflow;
mod workflow_file;
