//! Puts through each driver's adapter and by plain SQL.
//!
//! ```text
//! scripts/with-postgres cargo run --release -p bench-drivers
//! ```
//!
//! An argument, `adapters` or `plain-sql`, runs that part alone. SQLite files go in `$TMPDIR`.

#![forbid(unsafe_code)]

mod adapters;
mod driver;
mod plain_sql;
mod site;

use anyhow::{Result, bail};

/// Of this many turns, in which the contenders alternate, the median counts.
const TURNS: usize = 9;
const PAYLOAD: &str = "0123456789012345678901234567890123456789012345678901234567890123456789\
                       012345678901234567890123456789";

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    match std::env::args().nth(1).as_deref() {
        None => {
            adapters::run().await?;
            plain_sql::run().await
        }
        Some("adapters") => adapters::run().await,
        Some("plain-sql") => plain_sql::run().await,
        Some(other) => bail!("there is no part {other:?}; give adapters or plain-sql"),
    }
}
