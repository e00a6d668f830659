//! One event fans out to three receivers as signed webhooks, and each succeeds or fails alone.
//!
//! Run it with `cargo run --example webhooks`. It starts the receivers itself, on loopback.

mod receiver;

use std::time::Duration;

use anyhow::Result;
use outbox::prelude::*;
use outbox::relay::{self, http::Endpoint, http::Webhooks};
use outbox::worker::{Backoff, Route, Until};
use outbox::{DeadFilter, Delivery, Event, Paging, SqliteStore, Target};

use crate::receiver::Receiver;

/// Posts each delivery to the endpoint that its target had when it was published.
async fn deliver(store: &SqliteStore) -> Result<()> {
    // A relay connects only to public addresses, unless it is allowed others.
    let sink = Webhooks::to_targets(["127.0.0.1".parse()?])?;
    let pause = Duration::from_millis(100);
    let worker = relay::worker(store.clone(), Route::matching("fanout.webhook.*"), sink)
        .backoff(Backoff::new(pause, pause))
        .until(Until::Empty);
    let report = worker.build()?.run_async(std::future::pending()).await?;
    let (done, retried, dead) = (report.done, report.retried, report.dead);
    println!("  {done} done, {retried} retried, {dead} dead");
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let store = SqliteStore::builder(folder.path().join("shop.db")).migrate()?;
    let receivers = [
        Receiver::start("steady", &[]).await?,
        Receiver::start("flaky", &[503, 503]).await?,
        Receiver::start("gone", &[410]).await?,
    ];

    println!("Publishing one event to {} targets", receivers.len());
    let mut event = Event::new("order-17-placed", "order.placed", r#"{"order":17}"#);
    for receiver in &receivers {
        let endpoint = Endpoint::new(&receiver.url, receiver.secret.parse()?)?;
        let target = Target::new("webhook", receiver.name).snapshot(endpoint.to_snapshot());
        event = event.targets([target]);
    }
    store.publish(event)?;
    deliver(&store).await?;

    let letters = store.dead_letters(DeadFilter::all(), Paging::default())?;
    for letter in letters.rows {
        let target = Delivery::from_job(&letter.job)?.target.id;
        println!("Replaying the dead letter for {target}");
        store.replay(letter.id)?;
    }
    deliver(&store).await?;

    for receiver in &receivers {
        println!("{} {}", receiver.name, receiver.summary().await);
    }
    Ok(())
}

#[cfg(test)]
mod test;
