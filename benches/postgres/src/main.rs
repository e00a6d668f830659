//! The PostgreSQL backend beside its peers, on one server and with the server's own durability.
//!
//! ```text
//! scripts/with-postgres cargo run --release --manifest-path benches/postgres/Cargo.toml -- [PART]...
//! ```
//!
//! The parts are `throughput`, `history`, `single-put`, `wake`, `drains`, `mix`, `claim` and
//! `long-transaction`; the default is all of them. `--only-ours` leaves out the peers. `--small`
//! runs one round with a 50th of the jobs, except in the last two parts.

#![forbid(unsafe_code)]

mod backlog;
mod claim;
mod database;
mod drains;
mod latency;
mod long_transaction;
mod message;
mod options;
mod queues;
mod samples;
mod throughput;
mod tuning;

use anyhow::Result;

use crate::options::{Options, Part};
use crate::queues::{AWA, GRAPHILE, OURS, OURS_WITH_HISTORY, PEERS, RIVER};

fn main() -> Result<()> {
    let options = Options::parse()?;
    let all = options.queues(&[OURS], &PEERS);
    for part in &options.parts {
        match part {
            Part::Throughput => throughput::run(&options, &all),
            Part::History => {
                let queues = options.queues(&[OURS_WITH_HISTORY, OURS], &[RIVER, AWA]);
                throughput::run(&options, &queues)
            }
            Part::SinglePut => latency::single_put(&options, &all),
            Part::Wake => latency::wake(&options, &all),
            Part::Drains => drains::plain(&options),
            Part::Mix => drains::mix(&options),
            Part::Claim => claim::run(),
            Part::LongTransaction => {
                long_transaction::run(&options.queues(&[OURS], &[GRAPHILE, AWA]))
            }
        }?;
    }
    Ok(())
}
