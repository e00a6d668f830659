//! Orders and their jobs commit together, and a worker retries what fails.
//!
//! Run it with `cargo run --example orders`. It works in a temporary folder.

#![allow(missing_docs, reason = "Diesel's `table!` makes public items")]

use std::time::Duration;

use anyhow::{Result, ensure};
use diesel::prelude::*;
use outbox::SqliteStore;
use outbox::prelude::*;
use outbox::worker::{Backoff, Context, Failure, HandlerResult, Until, Worker};
use outbox::{DeadFilter, Paging};
use serde::{Deserialize, Serialize};

const SCHEMA: &str =
    "CREATE TABLE orders (id INTEGER PRIMARY KEY, email TEXT NOT NULL, cents INTEGER NOT NULL)";

diesel::table! {
    orders {
        id -> Integer,
        email -> Text,
        cents -> Integer,
    }
}

#[derive(Serialize, Deserialize)]
struct SendReceipt {
    order: i32,
    email: String,
}

impl TypedJob for SendReceipt {
    const NAME: &str = "receipt.send";
}

/// Saves the order and its job in one transaction, so there is never one without the other.
fn place_order(store: &SqliteStore, order: i32, email: &str, cents: i32) -> Result<()> {
    store.write(|tx| {
        let row = (
            orders::id.eq(order),
            orders::email.eq(email),
            orders::cents.eq(cents),
        );
        diesel::insert_into(orders::table)
            .values(row)
            .execute(tx.connection())?;
        let email = email.to_owned();
        tx.put(&SendReceipt { order, email })?;
        ensure!(cents <= 100_000, "the card was declined");
        Ok(())
    })
}

/// Stands in for a mail server that turns one domain away at first, and does not know another.
fn send_receipt(job: SendReceipt, context: Context) -> HandlerResult {
    let (SendReceipt { order, email }, attempt) = (job, context.attempt());
    println!("  order {order}, attempt {attempt}: writing to {email}");
    match email.rsplit('@').next() {
        Some("busy.example") if attempt == 1 => Err("the mail server is busy".into()),
        Some("nowhere.invalid") => Err(Failure::permanent("no such domain")),
        _ => Ok(()),
    }
}

fn show(store: &SqliteStore) -> Result<()> {
    store.read(|tx| {
        let saved: Vec<i32> = orders::table.select(orders::id).load(tx.connection())?;
        let counts = tx.stats()?.counts;
        let (queued, dead) = (counts.total(), counts.dead);
        println!("The store has orders {saved:?}; jobs: {queued} queued, {dead} dead");
        for letter in tx.dead_letters(DeadFilter::all(), Paging::default())?.rows {
            let job: SendReceipt = serde_json::from_slice(&letter.job.payload)?;
            println!("  dead letter for order {}: {}", job.order, letter.reason);
        }
        Ok(())
    })
}

fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let store = SqliteStore::builder(folder.path().join("shop.db")).migrate()?;
    store.database().migrate(&[(1, SCHEMA)])?;

    println!("Placing orders");
    for (order, email, cents) in [
        (1, "a@shop.example", 2_500),
        (2, "b@busy.example", 1_200),
        (3, "c@shop.example", 900_000),
        (4, "d@nowhere.invalid", 700),
    ] {
        match place_order(&store, order, email, cents) {
            Ok(()) => println!("  order {order}: committed with its job"),
            Err(error) => println!("  order {order}: rolled back with its job ({error})"),
        }
    }
    show(&store)?;

    println!("\nRunning a worker");
    let report = Worker::builder(store.clone())
        .handle(SendReceipt::route(), send_receipt)
        .backoff(Backoff::new(
            Duration::from_millis(200),
            Duration::from_secs(5),
        ))
        .until(Until::Empty)
        .build()?
        .run()?;
    let (done, retried, dead) = (report.done, report.retried, report.dead);
    println!("  {done} done, {retried} retried, {dead} dead");
    show(&store)
}

#[cfg(test)]
mod test;
