//! The relays, against a receiver and a broker on loopback.

mod broker;
pub(crate) mod endpoints;
pub(crate) mod memory;
pub(crate) mod rates;
mod receiver;

use anyhow::{Result, ensure};
use outbox::AnyStore;
use outbox::prelude::*;
use outbox::relay::http::Endpoint;
use outbox::relay::{self, Sink};
use outbox::worker::{Route, Until};

fn endpoint(url: &str) -> Result<Endpoint> {
    let secrets = "whsec_b3V0Ym94IGJlbmNobWFya3M6IG5vIHNlY3JldA==".parse()?;
    Ok(Endpoint::new(url, secrets)?)
}

/// One of five names.
fn name(number: usize) -> String {
    format!("order.{}", number % 5)
}

fn jobs(count: usize, bytes: usize) -> impl Iterator<Item = NewJob> {
    (0..count).map(move |number| NewJob::new(name(number), vec![b'x'; bytes]))
}

/// Relays every job with the sink's defaults, and gives their number.
async fn drain(store: &AnyStore, sink: impl Sink) -> Result<u64> {
    let worker = relay::worker(store.clone(), Route::matching("order.*"), sink);
    let running = worker
        .until(Until::Empty)
        .build()?
        .run_async(std::future::pending());
    let report = running.await?;
    ensure!(
        report.retried + report.deferred + report.dead == 0,
        "{report:?}"
    );
    Ok(report.done)
}
