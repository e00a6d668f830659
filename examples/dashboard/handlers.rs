//! The shop's worker. Some of its handlers fail, each in its own way.

use std::thread::sleep;
use std::time::Duration;

use outbox::worker::{Context, Failure, Route, Worker, WorkerBuilder};
use outbox::{Delivery, SqliteStore};
use serde_json::{Value, json};

pub(crate) fn worker(store: SqliteStore) -> WorkerBuilder<SqliteStore> {
    Worker::builder(store)
        .version("shop 4.2.0")
        .max_attempts(3)
        .dispatch_fanout()
        .handle("email.receipt", |payload, _| send_receipt(&payload))
        .handle(Route::deliveries("webhook", "order", 1), |it, _| post(&it))
        .handle(Route::raw("stock.sync").hold_key(), |it, _| sync(&it))
        .handle("billing.charge", |_, context| {
            context.set_result_json(&json!({ "charged": true }));
            Ok(())
        })
        .handle("newsletter.send", |_, _| Ok(()))
        .handle("report.build", |_, context| build_report(&context))
        .handle("export.run", |payload, _| match &payload[..] {
            b"invoices" => Err(Failure::permanent("the invoices' archive is locked")),
            _ => Ok(()),
        })
}

fn send_receipt(payload: &[u8]) -> Result<(), Failure> {
    let receipt: Value = serde_json::from_slice(payload)?;
    sleep(Duration::from_micros(fastrand::u64(300..2500)));
    match receipt["order"].as_u64().unwrap_or(0) {
        order if order.is_multiple_of(61) => Err(Failure::permanent(format!(
            "550 the mailbox of order {order} does not exist"
        ))),
        _ if fastrand::u8(..12) == 0 => Err("421 the mail server is busy".into()),
        _ => Ok(()),
    }
}

fn post(delivery: &Delivery) -> Result<(), Failure> {
    if delivery.target.id == "globex" && fastrand::u8(..3) > 0 {
        return Err("the endpoint answered 503 Service Unavailable".into());
    }
    Ok(())
}

fn sync(payload: &[u8]) -> Result<(), Failure> {
    if payload.is_empty() {
        return Err(Failure::permanent("the stock update has no quantity"));
    }
    Ok(())
}

fn build_report(context: &Context) -> Result<(), Failure> {
    const PAGES: u64 = 40;
    for page in 1..=PAGES {
        context.set_progress(page, PAGES, format!("drawing page {page}"));
        if context
            .wait_for_cancellation(Duration::from_millis(500))
            .is_some()
        {
            return Err(Failure::defer(Duration::ZERO));
        }
    }
    context.set_result_json(&json!({ "pages": PAGES }));
    Ok(())
}
