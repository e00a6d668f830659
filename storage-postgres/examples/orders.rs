//! Places an order and sends its receipt, on the server that `DATABASE_URL` names.

use diesel::connection::SimpleConnection;
use storage_core::prelude::*;
use storage_core::worker::{Until, Worker};
use storage_postgres::{PostgresStore, classify};

fn main() -> anyhow::Result<()> {
    run_shop(&std::env::var("DATABASE_URL")?)
}

pub(crate) fn run_shop(url: &str) -> anyhow::Result<()> {
    let store = PostgresStore::builder(url).migrate()?;

    // The order and its job commit together, or not at all.
    store.write(|tx| {
        let order = "CREATE TABLE IF NOT EXISTS orders (id integer);
                     INSERT INTO orders VALUES (17)";
        tx.connection().batch_execute(order).map_err(classify)?;
        tx.put(NewJob::new("receipt.send", "order 17"))
    })?;

    // Any number of these can run, on any number of hosts.
    Worker::builder(store)
        .handle("receipt.send", |payload, _context| {
            println!("sending the receipt for {}", str::from_utf8(&payload)?);
            Ok(())
        })
        .until(Until::Empty)
        .build()?
        .run()?;
    Ok(())
}
