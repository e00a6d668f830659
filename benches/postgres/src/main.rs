//! The PostgreSQL backend beside its peers, on one server and with the server's own durability.
//!
//! ```text
//! scripts/with-postgres cargo run --release --manifest-path benches/postgres/Cargo.toml
//! ```
//!
//! An argument, `throughput`, `history`, `claim` or `long-transaction`, runs that part alone.

#![forbid(unsafe_code)]

mod claim;
mod database;
mod long_transaction;
mod queues;
mod samples;
mod throughput;

use anyhow::{Result, bail};

fn main() -> Result<()> {
    match std::env::args().nth(1).as_deref() {
        None => throughput::run(&queues::all())
            .and_then(|()| throughput::run(&queues::with_history()))
            .and_then(|()| claim::run())
            .and_then(|()| long_transaction::run()),
        Some("throughput") => throughput::run(&queues::all()),
        Some("history") => throughput::run(&queues::with_history()),
        Some("claim") => claim::run(),
        Some("long-transaction") => long_transaction::run(),
        Some(other) => {
            bail!("there is no part {other:?}; give throughput, history, claim or long-transaction")
        }
    }
}
