//! What only PostgreSQL does with a put by plain SQL. The rest is tested in `storage-drivers`.

use anyhow::Result;
use diesel::connection::SimpleConnection;
use diesel::sql_types::{Bool, Text};
use diesel::{Connection, PgConnection, RunQueryDsl};
use storage_core::prelude::*;
use storage_core::{ErrorKind, Timestamp};

use crate::steps::{always_remembering, begun, drain, failure, job, outbox};
use crate::support::Role;

fn put(label: &str) -> String {
    format!("INSERT INTO outbox_put (name, payload) VALUES ('work', '{label}')")
}

/// The id and `created` of each of `rows`, which have a payload and a unique key.
fn put_keyed(connection: &mut PgConnection, rows: &str) -> Result<Vec<(String, bool)>> {
    let sql = format!(
        "INSERT INTO outbox_put (name, payload, unique_key) SELECT 'work', * FROM (VALUES {rows}) r
         RETURNING id::text, created"
    );
    Ok(diesel::dsl::sql::<(Text, Bool)>(&sql).load(connection)?)
}

#[test]
#[ignore = "needs a server"]
fn keys_and_their_content_are_shared_with_rust() -> Result<()> {
    let (schema, store) = outbox()?;
    let mut connection = schema.connect()?;
    let by_rust = store.put(job("a").unique_key("rust"))?.id.to_string();

    let rows = put_keyed(&mut connection, "('a', 'rust'), ('b', 'sql'), ('b', 'sql')")?;
    let repeat = store.put(job("b").unique_key("sql"))?;
    let by_sql = repeat.id.to_string();
    assert!(!repeat.created);
    let expected = [(by_rust, false), (by_sql.clone(), true), (by_sql, false)];
    assert_eq!(rows, expected);

    let other = store.put(job("other").unique_key("sql"));
    assert_eq!(failure(other), Some(ErrorKind::Conflict));
    let other = put_keyed(&mut connection, "('c', 'new'), ('other', 'rust')");
    assert!(other.is_err_and(|error| error.to_string().contains("outbox_put.unique_key \"rust\"")));
    assert_eq!(drain(&store)?, ["a", "b"]);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_role_can_be_granted_the_put_and_nothing_else() -> Result<()> {
    let (schema, store) = outbox()?;
    let role = Role::new(&schema, "")?;
    let mut connection = PgConnection::establish(&role.url)?;
    assert!(connection.batch_execute(&put("ungranted")).is_err());

    schema.execute(&format!(
        "REVOKE EXECUTE ON ALL FUNCTIONS IN SCHEMA {} FROM PUBLIC;
         GRANT INSERT, SELECT ON outbox_put TO {}",
        schema.name, role.name
    ))?;
    // A table of the caller's must not catch the job.
    connection.batch_execute("CREATE TEMPORARY TABLE outbox_jobs (id uuid)")?;
    assert!(put_keyed(&mut connection, "('a', 'key')")?[0].1);
    connection.batch_execute(
        "INSERT INTO outbox_put (name, payload, ordering_key, headers) VALUES ('work', 'b', 'k', '{}')",
    )?;
    for table in ["outbox_jobs", "outbox_unique_keys"] {
        let read = connection.batch_execute(&format!("SELECT FROM {}.{table}", schema.name));
        assert!(read.is_err_and(|error| error.to_string().contains("permission denied")));
    }
    assert_eq!(drain(&store)?, ["a", "b"]);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn the_trigger_refuses_any_other_table() -> Result<()> {
    let (schema, store) = outbox()?;
    let attached = schema.execute(
        "CREATE TABLE other (LIKE outbox_put);
         CREATE TRIGGER put BEFORE INSERT ON other FOR EACH ROW EXECUTE FUNCTION outbox_put_row();
         INSERT INTO other (name, payload) VALUES ('work', 'a')",
    );
    assert!(attached.is_err_and(|error| error.to_string().contains("serves outbox_put alone")));
    assert_eq!(store.stats()?.counts.total(), 0);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn the_callers_settings_change_nothing() -> Result<()> {
    let (schema, store) = outbox()?;
    let mut connection = schema.connect()?;
    connection.batch_execute(
        "SET search_path = ''; SET standard_conforming_strings = off; SET bytea_output = escape",
    )?;
    let sql = format!(
        "INSERT INTO {}.outbox_put (name, payload, unique_key, headers) VALUES ('work', $1, 'k', $2)",
        schema.name
    );
    diesel::sql_query(sql)
        .bind::<Text, _>(r"\x41\101")
        .bind::<Text, _>(r#"{"a\\": "\\000\u0000é"}"#)
        .execute(&mut connection)?;

    let repeat = store.put(job(r"\x41\101").unique_key("k"))?;
    let headers = store.job(repeat.id)?.map(|row| row.job.headers);
    assert!(!repeat.created);
    assert_eq!(headers.unwrap_or_default().get(r"a\"), Some("\\000\0é"));
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_store_that_remembers_its_place_finds_late_and_overdue_jobs() -> Result<()> {
    let (schema, _) = outbox()?;
    let store = always_remembering(&schema).open()?;
    let mut late = begun(&schema, &format!("BEGIN; {}", put("late")))?;
    for _ in 0..3 {
        store.put(job("passing"))?;
        assert_eq!(drain(&store)?, ["passing"]);
    }
    late.batch_execute("COMMIT")?;
    assert_eq!(drain(&store)?, ["late"]);

    schema.execute(&format!(
        "INSERT INTO outbox_put (name, payload, due_at_ms, ordering_key)
         VALUES ('work', 'overdue', {0}, NULL), ('work', 'keyed', {0} + 1, 'k')",
        Timestamp::MIN.as_millis()
    ))?;
    assert_eq!(drain(&store)?, ["overdue", "keyed"]);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_session_that_fires_no_triggers_is_refused() -> Result<()> {
    let (schema, _) = outbox()?;
    let refused = schema.execute(&format!(
        "SET session_replication_role = replica; {}",
        put("a")
    ));
    assert!(refused.is_err_and(|error| error.to_string().contains("session_replication_role")));
    Ok(())
}
