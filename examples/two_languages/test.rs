use std::process::Command;

use outbox::prelude::*;
use outbox::{JobFilter, Paging};

#[allow(dead_code, reason = "shared with the backend's tests")]
#[path = "../../storage-postgres/tests/support/mod.rs"]
mod support;

const EXPECTED: &str = "\
python: order 1 committed
python: order 2 rolled back
python: order 3 committed
worker: a receipt for order 1
worker: a receipt for order 3
sqlx: order 4 committed
worker: a receipt for order 4
3 jobs done";

examples::prints_what_happened!(EXPECTED);

#[test]
#[ignore = "needs a server"]
fn the_same_statement_works_from_psql() -> anyhow::Result<()> {
    let schema = support::Schema::new()?;
    let store = outbox::migrate(&schema.url)?;
    let output = Command::new("psql")
        .args([&schema.url, "--no-psqlrc", "--variable", "order_id=5"])
        .args(["--file", &format!("{}/put.sql", super::FOLDER)])
        .output()?;
    assert_eq!(output.stdout, b"INSERT 0 1\n", "{output:?}");
    let rows = store.jobs(JobFilter::all(), Paging::default())?.rows;
    assert_eq!(rows[0].job.payload, b"order 5");
    Ok(())
}
