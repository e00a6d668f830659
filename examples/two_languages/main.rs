//! A Python service and an sqlx service commit orders and jobs into one SQLite file, and a Rust
//! worker is woken for each.
//!
//! ```text
//! cargo run --example two_languages --features examples/drivers
//! ```
//!
//! It needs `python3`. Its statement also works from `psql`, on a migrated database:
//!
//! ```text
//! psql "$DATABASE_URL" --variable order_id=5 --file examples/two_languages/put.sql
//! ```

#![forbid(unsafe_code)]

#[cfg(test)]
mod test;

use std::path::Path;
use std::process::Command;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use outbox::worker::Worker;
use outbox::{NewJob, Producer, SqliteStore};
use sqlx::sqlite::{SqliteConnectOptions, SqlitePool};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/two_languages");
const PATIENCE: Duration = Duration::from_secs(60);

fn python_service(path: &Path) -> Result<()> {
    let script = Path::new(FOLDER).join("shop.py");
    let status = Command::new("python3").arg(script).arg(path).status();
    let status = status.context("cannot start python3")?;
    ensure!(status.success(), "the Python service ended with {status}");
    Ok(())
}

/// It has its own pool and no store, as it would in a program of its own.
#[tokio::main]
async fn sqlx_service(path: &Path) -> Result<()> {
    let pool = SqlitePool::connect_with(SqliteConnectOptions::new().filename(path)).await?;
    let producer = Producer::new();

    let mut tx = pool.begin().await?;
    let order = sqlx::query("INSERT INTO orders (id) VALUES (4)");
    order.execute(&mut *tx).await?;
    let job = NewJob::new("receipt.send", "order 4");
    producer.on_sqlx_sqlite(&mut tx).put(job).await?;
    tx.commit().await?;

    println!("sqlx: order 4 committed");
    pool.close().await;
    Ok(())
}

fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("shop.db");
    let store = SqliteStore::builder(&path).migrate()?;
    let schema = "CREATE TABLE orders (id INTEGER PRIMARY KEY)";
    store.database().migrate(&[(1, schema)])?;

    let (sender, receipts) = mpsc::channel();
    let worker = Worker::builder(store)
        // So only a commit can be what wakes it.
        .poll(Duration::from_secs(86_400))
        .handle("receipt.send", move |order, _| {
            Ok(sender.send(String::from_utf8(order.to_vec())?)?)
        })
        .build()?;
    let control = worker.control();
    let running = thread::spawn(move || worker.run());
    let await_receipt = || {
        let order = receipts.recv_timeout(PATIENCE);
        println!("worker: a receipt for {}", order.context("no job ran")?);
        anyhow::Ok(())
    };

    python_service(&path)?;
    await_receipt()?;
    await_receipt()?;
    sqlx_service(&path)?;
    await_receipt()?;

    control.drain();
    let report = running
        .join()
        .map_err(|_| anyhow!("the worker panicked"))??;
    println!("{} jobs done", report.done);
    Ok(())
}
