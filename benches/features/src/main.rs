//! What limits, fairness, history, coalescing, workflows, the dashboard and the relays cost, on both
//! SQL backends.
//!
//! ```text
//! scripts/with-postgres scripts/with-nats cargo run --release -p bench-features -- drains claims
//! ```
//!
//! Arguments choose among the parts, and among `sqlite` and `postgres`. SQLite files go in `$TMPDIR`.

#![forbid(unsafe_code)]

mod coalescing;
mod dashboard;
mod history;
mod relays;
mod site;
mod tenants;
mod workflows;

use anyhow::{Context, Result};
use site::Engine;

const NAME: &str = "work";

type Part = fn(Engine) -> Result<()>;

const PARTS: [(&str, Part); 14] = [
    ("drains", tenants::drains::run),
    ("claims", tenants::claims::run),
    ("lookups", history::lookups::run),
    ("waits", history::waits::run),
    ("retention", history::retention::run),
    ("coalescing", coalescing::run),
    ("members", workflows::members::run),
    ("steps", workflows::steps::run),
    ("sizes", workflows::sizes::run),
    ("pages", dashboard::pages::run),
    ("watchers", dashboard::watchers::run),
    ("endpoints", relays::endpoints::run),
    ("rates", relays::rates::run),
    ("memory", relays::memory::run),
];

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// The median over turns of `own` divided by `base`.
fn ratio(own: &[f64], base: &[f64]) -> f64 {
    median(own.iter().zip(base).map(|(a, b)| a / b).collect())
}

fn main() -> Result<()> {
    if let Ok(address) = std::env::var(history::waits::SERVE) {
        return history::waits::serve(&address);
    }
    if let Ok(address) = std::env::var(relays::memory::RELAY) {
        return relays::memory::relay(&address);
    }
    let (mut parts, mut engines) = (Vec::new(), Vec::new());
    for argument in std::env::args().skip(1) {
        match argument.as_str() {
            "sqlite" => engines.push(Engine::Sqlite),
            "postgres" => engines.push(Engine::Postgres),
            name => parts.push(PARTS.into_iter().find(|it| it.0 == name).with_context(|| {
                let names = PARTS.map(|(name, _)| name).join(", ");
                format!("there is no {name:?}; give {names}, sqlite or postgres")
            })?),
        }
    }
    if parts.is_empty() {
        parts = PARTS.into();
    }
    if engines.is_empty() {
        engines = vec![Engine::Sqlite, Engine::Postgres];
    }
    for (_, part) in parts {
        engines.iter().copied().try_for_each(part)?;
    }
    Ok(())
}
