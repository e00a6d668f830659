//! Drives the real binary. With the `postgres` feature, run it under `scripts/with-postgres`.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

#[macro_use]
mod support;

mod backup;
mod conventions;
mod dead;
mod delivery;
mod fanout;
mod limits;
mod list;
mod migrate;
mod put;
#[cfg(target_os = "linux")]
mod scale;
mod signals;
mod stats;
mod steer;
mod terminal;
mod upgrade;
mod work;
