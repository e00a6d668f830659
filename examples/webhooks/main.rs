//! One event fans out to three HTTP receivers, and each delivery succeeds or fails alone.
//!
//! Run it with `cargo run --example webhooks`. It starts the receivers itself, on loopback.

mod receiver;

use std::time::Duration;

use anyhow::Result;
use outbox::SqliteStore;
use outbox::prelude::*;
use outbox::worker::{Backoff, Context, Failure, HandlerResult, Route, Until, Worker};
use outbox::{DeadFilter, Delivery, Event, Paging, Target};

use crate::receiver::Receiver;

/// Posts the event to the URL that its target had when it was published.
fn post(http: &ureq::Agent, delivery: &Delivery, context: &Context) -> HandlerResult {
    let url = str::from_utf8(&delivery.target.snapshot).map_err(Failure::permanent)?;
    let response = http
        .post(url)
        // The same on every attempt and after a replay, so a receiver can drop repeats.
        .header("webhook-id", delivery.id.to_string())
        .content_type("application/json")
        .send(&delivery.event.payload[..])?;

    let (target, attempt, status) = (&delivery.target.id, context.attempt(), response.status());
    println!("  {target}, attempt {attempt}: {status}");
    match status.as_u16() {
        200..300 => Ok(()),
        408 | 429 | 500.. => Err(format!("the receiver answered {status}").into()),
        _ => Err(Failure::permanent(format!(
            "the receiver answered {status}"
        ))),
    }
}

/// Dispatches events and posts their deliveries, until none is left.
fn deliver(store: &SqliteStore) -> Result<()> {
    let http = ureq::Agent::config_builder()
        .http_status_as_error(false)
        .timeout_global(Some(Duration::from_secs(20)))
        .proxy(None)
        .build()
        .new_agent();
    let route = Route::deliveries("webhook", "order.placed", 1)
        .max_attempts(5)
        .backoff(Backoff::new(
            Duration::from_millis(100),
            Duration::from_secs(5),
        ));
    let report = Worker::builder(store.clone())
        .dispatch_fanout()
        .handle(route, move |delivery, context| {
            post(&http, &delivery, &context)
        })
        .concurrency(4)
        .until(Until::Empty)
        .build()?
        .run()?;
    let (done, retried, dead) = (report.done, report.retried, report.dead);
    println!("  {done} done, {retried} retried, {dead} dead");
    Ok(())
}

fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let store = SqliteStore::builder(folder.path().join("shop.db")).migrate()?;

    let servers = tokio::runtime::Runtime::new()?;
    let receivers = [
        ("steady", Receiver::start(&servers, &[])?),
        ("flaky", Receiver::start(&servers, &[503, 503])?),
        ("refusing", Receiver::start(&servers, &[403])?),
    ];

    println!("Publishing one event to {} targets", receivers.len());
    let targets = receivers
        .iter()
        .map(|(name, receiver)| Target::new("webhook", *name).snapshot(receiver.url()));
    let event = Event::new("order-17-placed", "order.placed", r#"{"order":17}"#);
    store.publish(event.targets(targets))?;
    deliver(&store)?;

    for letter in store
        .dead_letters(DeadFilter::all(), Paging::default())?
        .rows
    {
        let target = Delivery::from_job(&letter.job)?.target.id;
        println!("Replaying the dead letter for {target} ({})", letter.reason);
        store.replay(letter.id)?;
    }
    deliver(&store)?;

    let counts = store.stats()?.counts;
    println!(
        "The store has {} queued, {} dead",
        counts.total(),
        counts.dead
    );
    for (name, receiver) in &receivers {
        println!("  {name} {}", receiver.summary());
    }
    Ok(())
}

#[cfg(test)]
mod test;
