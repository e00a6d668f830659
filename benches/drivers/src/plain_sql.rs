//! 10,000 jobs in one transaction, by plain SQL and by the store's `put_all`.

use std::time::Instant;

use anyhow::Result;
use outbox::prelude::*;

use crate::driver::{Connection, Driver, Table};
use crate::site::{Engine, Site};
use crate::{PAYLOAD, TURNS, median};

const JOBS: usize = 10_000;
const SELECT: &str =
    "INSERT INTO outbox_put (name, payload_bytes) SELECT 'email.send', body FROM orders";

/// Jobs a second: by `put_all`, and by one `INSERT … SELECT` from the application's rows.
async fn turn(driver: Driver, engine: Engine) -> Result<[f64; 2]> {
    let site = Site::new(engine)?;
    let mut connection = Connection::open(driver, engine, &site).await?;
    connection.execute("BEGIN").await?;
    for _ in 0..JOBS {
        connection.insert(Table::Bare).await?;
    }
    connection.execute("COMMIT").await?;

    // Each goes twice and the second counts, so that neither pays for cold caches or a new log.
    let mut rates = [0.0; 2];
    for _ in 0..2 {
        let began = Instant::now();
        let jobs = (0..JOBS).map(|_| NewJob::new("email.send", PAYLOAD));
        site.store.put_all(jobs)?;
        rates[0] = JOBS as f64 / began.elapsed().as_secs_f64();

        let began = Instant::now();
        connection.execute(SELECT).await?;
        rates[1] = JOBS as f64 / began.elapsed().as_secs_f64();
    }
    site.check_jobs(4 * JOBS)?;
    Ok(rates)
}

pub(crate) async fn run() -> Result<()> {
    println!("\nJobs a second, for 10,000 in one transaction:\n");
    println!("| engine | `put_all` | plain SQL | ÷ `put_all` |\n|---|--:|--:|--:|");
    for (name, driver, engine) in [
        ("SQLite", Driver::Rusqlite, Engine::Sqlite),
        ("PostgreSQL", Driver::TokioPostgres, Engine::Postgres),
    ] {
        let mut turns = Vec::new();
        for _ in 0..TURNS {
            turns.push(turn(driver, engine).await?);
        }
        let thousands = |way: usize| median(turns.iter().map(|it| it[way] / 1e3).collect());
        let ratio = median(turns.iter().map(|[rust, plain]| plain / rust).collect());
        let (rust, plain) = (thousands(0), thousands(1));
        println!("| {name} | {rust:.1}k | {plain:.1}k | {ratio:.2} |");
    }
    Ok(())
}
