//! One put through each adapter, against that driver's insert of one row.

use std::ops::Range;
use std::time::Instant;

use anyhow::Result;
use outbox::{NewJob, Producer};

use crate::driver::{Connection, Driver, Table};
use crate::site::{Engine, Site};
use crate::{PAYLOAD, TURNS, median};

/// Calls in one turn. On SQLite they are enough for every turn to have its share of checkpoints.
fn calls(engine: Engine) -> usize {
    match engine {
        Engine::Sqlite => 4000,
        Engine::Postgres => 500,
    }
}

#[derive(Clone, Copy)]
enum Call {
    Insert(Table),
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
    keys: Range<usize>,
) -> Result<f64> {
    let (producer, calls, began) = (Producer::new(), keys.len(), Instant::now());
    let job = || NewJob::new("email.send", PAYLOAD);
    for (number, key) in keys.enumerate() {
        let is_alone = transactions == Transactions::OneForEachCall;
        if is_alone || number == 0 {
            connection.execute("BEGIN").await?;
        }
        match call {
            Call::Insert(table) => connection.insert(table).await?,
            Call::Put => connection.put(&producer, job()).await?,
            Call::UniquePut => {
                let job = job().unique_key(format!("order-{key}"));
                connection.put(&producer, job).await?;
            }
        }
        if is_alone || number == calls - 1 {
            connection.execute("COMMIT").await?;
        }
    }
    Ok(began.elapsed().as_secs_f64() * 1e6 / calls as f64)
}

/// The cells of one row: the time of each call, and the ratios of the put to both inserts.
async fn compare(driver: Driver, engine: Engine, transactions: Transactions) -> Result<String> {
    let site = Site::new(engine)?;
    let mut connection = Connection::open(driver, engine, &site).await?;
    let (mut turns, calls) = (Vec::new(), calls(engine));
    for turn in 0..TURNS {
        let keys = turn * calls..(turn + 1) * calls;
        let mut times = Vec::new();
        for call in [
            Call::Insert(Table::Bare),
            Call::Insert(Table::Indexed),
            Call::Put,
            Call::UniquePut,
        ] {
            times.push(time(&mut connection, call, transactions, keys.clone()).await?);
        }
        turns.push(times);
    }
    site.check_jobs(2 * TURNS * calls)?;

    let micros = |call: usize| median(turns.iter().map(|times| times[call]).collect());
    let ratio = |call: usize| median(turns.iter().map(|times| times[2] / times[call]).collect());
    let times = [0, 1, 2, 3]
        .map(|call| format!("{:.1}", micros(call)))
        .join(" | ");
    Ok(format!("{times} | {:.2}× | {:.2}×", ratio(0), ratio(1)))
}

pub(crate) async fn run() -> Result<()> {
    for (transactions, title) in [
        (Transactions::OneForEachCall, "in a transaction of its own"),
        (Transactions::OneForAll, "among many in one transaction"),
    ] {
        println!("\nMicroseconds for a call {title}:\n");
        println!(
            "| driver | insert | indexed insert | put | unique put | put ÷ insert | put ÷ indexed |"
        );
        println!("|---|--:|--:|--:|--:|--:|--:|");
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
