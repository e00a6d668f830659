//! One writer process.
//!
//! It says `ready`, reads the time at which to start, writes, and prints the time before its first
//! transaction and after each. It exits when its input ends, so that its exit takes no CPU from
//! those still writing.

use std::io::stdin;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use diesel::connection::SimpleConnection;
use diesel::prelude::*;
use storage_sqlite::database::{Column, Database, Synchronous, Table};

use crate::Setup;

diesel::table! {
    log (id) {
        id -> BigInt,
        at -> Double,
        entry -> Text,
    }
}

const CREATE: &str = "CREATE TABLE IF NOT EXISTS log (id INTEGER PRIMARY KEY, at REAL, entry TEXT)";

type Work = fn(&mut SqliteConnection) -> Result<()>;

pub(crate) fn run(setup: Setup, file: &Path, writes: usize) -> Result<()> {
    let synchronous = match setup {
        Setup::Normal => Synchronous::Normal,
        Setup::Full => Synchronous::Full,
        Setup::Table => {
            let table = Table::builder(file, "log")
                .column(Column::integer("id").constraint("PRIMARY KEY"))
                .column(Column::real("at"))
                .column(Column::text("entry"))
                .open()?;
            return time(writes, |work| table.run(work));
        }
    };
    let builder = Database::builder(file).synchronous(synchronous);
    let database = builder.deadline(None).open()?;
    time(writes, |work| database.write(work))
}

fn time(writes: usize, transaction: impl Fn(Work) -> Result<()>) -> Result<()> {
    let now = || SystemTime::now().duration_since(UNIX_EPOCH);
    transaction(|conn| Ok(conn.batch_execute(CREATE)?))?;
    println!("ready");
    let mut line = String::new();
    stdin().read_line(&mut line)?;
    let start = Duration::from_nanos(line.trim().parse()?);
    std::thread::sleep(start.saturating_sub(now()?));
    let mut times = vec![now()?];
    for _ in 0..writes {
        transaction(|conn| {
            let row = (log::at.eq(1.0), log::entry.eq("entry"));
            diesel::insert_into(log::table).values(row).execute(conn)?;
            Ok(())
        })?;
        times.push(now()?);
    }
    let times: Vec<_> = times.iter().map(|at| at.as_nanos().to_string()).collect();
    println!("{}", times.join(" "));
    stdin().read_line(&mut line)?;
    Ok(())
}

/// How many rows the writers left in `file`.
pub(crate) fn rows(file: &Path) -> Result<i64> {
    let table = Table::builder(file, "log").open()?;
    table.run(|conn| Ok(log::table.count().get_result(conn)?))
}
