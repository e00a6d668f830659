//! What only SQLite does with a put by plain SQL. The rest is tested in `storage-drivers`.

use anyhow::Result;
use storage_core::prelude::*;
use storage_core::{JobFilter, Paging, Receipt, Wake};

use crate::site::{Site, finish_due, job, payloads};
use crate::support::{PATIENCE, Sql};

fn put_keyed(payload: &str, key: &str) -> String {
    format!(
        "INSERT INTO outbox_put (name, payload, unique_key) VALUES ('email.send', '{payload}', '{key}')"
    )
}

#[test]
fn a_job_commits_with_its_row_and_wakes_a_watch() -> Result<()> {
    let (site, store) = Site::shop()?;
    let (mut conn, watch) = (site.connect()?, store.watch());
    let mark = watch.mark();
    for (order, end) in [(1, "ROLLBACK"), (2, "COMMIT")] {
        conn.run(&format!(
            "BEGIN; INSERT INTO orders VALUES ({order});
             INSERT INTO outbox_put (name, payload) SELECT 'email.send', id FROM orders; {end}"
        ))?;
    }
    assert_eq!(watch.wait(mark, PATIENCE), Wake::Changed);
    assert_eq!(payloads(&store)?, ["2"]);
    assert_eq!(finish_due(&store)?, 1);
    Ok(())
}

#[test]
fn a_known_key_is_a_repeat_whatever_its_content_if_either_put_was_plain() -> Result<()> {
    let (site, store) = Site::shop()?;
    let mut conn = site.connect()?;
    store.put(job("by rust").unique_key("rust"))?;
    conn.run(&put_keyed("by sql", "sql"))?;

    conn.run(&put_keyed("other", "rust"))?;
    conn.run(&put_keyed("other", "sql"))?;
    let first = store.job_by_key("sql")?.map(|row| row.job.id);
    let repeat = store.put(job("other").unique_key("sql"))?;
    assert_eq!(Some(repeat), first.map(Receipt::repeated));
    assert_eq!(payloads(&store)?, ["by rust", "by sql"]);
    Ok(())
}

#[test]
fn a_number_may_come_as_text_or_as_a_float() -> Result<()> {
    let (site, store) = Site::shop()?;
    site.connect()?.run(
        "INSERT INTO outbox_put (name, payload, schema_version, due_at_ms, group_name)
         VALUES ('a', 17, '2', 1000.0, 42)",
    )?;
    let job = store
        .jobs(JobFilter::all(), Paging::limit(1))?
        .rows
        .remove(0)
        .job;
    assert_eq!((job.kind.version(), job.due.as_millis()), (2, 1000));
    assert_eq!((job.payload, job.group), ("17".into(), Some("42".parse()?)));
    Ok(())
}

#[test]
fn a_value_of_the_wrong_type_or_encoding_is_refused() -> Result<()> {
    let (site, store) = Site::shop()?;
    let mut conn = site.connect()?;
    for (column, others, values) in [
        ("name", "payload", "x'61', ''"),
        ("name", "payload", "CAST(x'61e4b8' AS TEXT), ''"),
        ("name", "payload", "CAST(x'610062' AS TEXT), ''"),
        ("payload", "name", "x'61', 'a'"),
        ("payload", "name", "1.5, 'a'"),
        ("payload_bytes", "name", "'text', 'a'"),
        ("schema_version", "name, payload", "1.5, 'a', ''"),
        ("delay_ms", "name, payload", "'1s', 'a', ''"),
        ("due_at_ms", "name, payload", "'2030-01-01', 'a', ''"),
        (
            "group_name",
            "name, payload",
            "CAST(x'eda080' AS TEXT), 'a', ''",
        ),
        ("headers", "name, payload", "CAST('{}' AS BLOB), 'a', ''"),
        ("headers", "name, payload", "'{a: \"json5\"}', 'a', ''"),
    ] {
        let put = format!("INSERT INTO outbox_put ({column}, {others}) VALUES ({values})");
        let error = conn.run(&put).err().map(|error| error.to_string());
        let names_it = |error: &String| error.starts_with(&format!("outbox_put.{column} must"));
        assert!(error.as_ref().is_some_and(names_it), "{put}: {error:?}");
    }
    assert_eq!(store.stats()?.counts.total(), 0);
    Ok(())
}
