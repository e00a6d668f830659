//! What limits and fairness cost.
//!
//! ```text
//! scripts/with-postgres cargo run --release -p bench-tenants
//! ```
//!
//! Arguments choose among `drains` and `claims`, and among `sqlite` and `postgres`. SQLite files go
//! in `$TMPDIR`.

#![forbid(unsafe_code)]

mod claims;
mod drains;
mod site;

use anyhow::{Result, bail};
use outbox::NewJob;
use site::Engine;

const NAME: &str = "work";

fn job(group: impl std::fmt::Display) -> NewJob {
    NewJob::new(NAME, [b'x'; 100]).group(format!("tenant-{group}"))
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

fn main() -> Result<()> {
    let (mut parts, mut engines) = (Vec::<fn(Engine) -> Result<()>>::new(), Vec::new());
    for argument in std::env::args().skip(1) {
        match argument.as_str() {
            "drains" => parts.push(drains::run),
            "claims" => parts.push(claims::run),
            "sqlite" => engines.push(Engine::Sqlite),
            "postgres" => engines.push(Engine::Postgres),
            _ => bail!("there is no {argument:?}; give drains, claims, sqlite or postgres"),
        }
    }
    if parts.is_empty() {
        parts = vec![drains::run, claims::run];
    }
    if engines.is_empty() {
        engines = vec![Engine::Sqlite, Engine::Postgres];
    }
    for part in parts {
        engines.iter().copied().try_for_each(part)?;
    }
    Ok(())
}
