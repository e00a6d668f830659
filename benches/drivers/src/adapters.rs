//! One put through each adapter, against that driver's insert of one row.

use std::time::Instant;

use anyhow::Result;
use outbox::{NewJob, Producer};

use crate::driver::{Connection, Driver};
use crate::site::{Engine, Site};
use crate::{PAYLOAD, TURNS, median};

const CALLS: usize = 500;

#[derive(Clone, Copy)]
enum Call {
    Insert,
    Put,
    UniquePut,
}

#[derive(Clone, Copy, PartialEq)]
enum Transactions {
    OneForEachCall,
    OneForAll,
}

/// Microseconds for each call.
async fn time(
    connection: &mut Connection,
    call: Call,
    transactions: Transactions,
    keys: &mut impl Iterator<Item = usize>,
) -> Result<f64> {
    let (producer, began) = (Producer::new(), Instant::now());
    let job = || NewJob::new("email.send", PAYLOAD);
    for (number, key) in keys.take(CALLS).enumerate() {
        let is_alone = transactions == Transactions::OneForEachCall;
        if is_alone || number == 0 {
            connection.execute("BEGIN").await?;
        }
        match call {
            Call::Insert => connection.insert().await?,
            Call::Put => connection.put(&producer, job()).await?,
            Call::UniquePut => {
                let job = job().unique_key(format!("order-{key}"));
                connection.put(&producer, job).await?;
            }
        }
        if is_alone || number == CALLS - 1 {
            connection.execute("COMMIT").await?;
        }
    }
    Ok(began.elapsed().as_secs_f64() * 1e6 / CALLS as f64)
}

/// The cells of one row: the insert's time, and each put's with its ratio.
async fn compare(driver: Driver, engine: Engine, transactions: Transactions) -> Result<String> {
    let site = Site::new(engine)?;
    let mut connection = Connection::open(driver, engine, &site).await?;
    let (mut turns, mut keys) = (Vec::new(), 0..);
    for _ in 0..TURNS {
        let mut times = Vec::new();
        for call in [Call::Insert, Call::Put, Call::UniquePut] {
            times.push(time(&mut connection, call, transactions, &mut keys).await?);
        }
        turns.push(times);
    }
    site.check_jobs(2 * TURNS * CALLS)?;

    let micros = |call: usize| median(turns.iter().map(|times| times[call]).collect());
    let ratio = |call: usize| median(turns.iter().map(|times| times[call] / times[0]).collect());
    let put = |call| format!("{:.1} | {:.2}×", micros(call), ratio(call));
    Ok(format!("{:.1} | {} | {}", micros(0), put(1), put(2)))
}

pub(crate) async fn run() -> Result<()> {
    for (transactions, title) in [
        (Transactions::OneForEachCall, "in a transaction of its own"),
        (Transactions::OneForAll, "among 500 in one transaction"),
    ] {
        println!("\nMicroseconds for a call {title}:\n");
        println!("| driver | insert | put | ÷ insert | unique put | ÷ insert |");
        println!("|---|--:|--:|--:|--:|--:|");
        for (name, driver, engine) in [
            ("rusqlite", Driver::Rusqlite, Engine::Sqlite),
            ("sqlx, SQLite", Driver::Sqlx, Engine::Sqlite),
            ("SeaORM, SQLite", Driver::SeaOrm, Engine::Sqlite),
            ("sqlx, PostgreSQL", Driver::Sqlx, Engine::Postgres),
            ("SeaORM, PostgreSQL", Driver::SeaOrm, Engine::Postgres),
            ("tokio-postgres", Driver::TokioPostgres, Engine::Postgres),
        ] {
            println!(
                "| {name} | {} |",
                compare(driver, engine, transactions).await?
            );
        }
    }
    Ok(())
}
