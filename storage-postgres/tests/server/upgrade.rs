//! From format 1 to format 2, while the outbox is in use.

use std::thread;

use anyhow::Result;
use diesel::connection::SimpleConnection;
use storage_core::prelude::*;
use storage_core::worker::Worker;
use storage_core::{ErrorKind, PolicyChange, Prefix, Rate, Timestamp};
use storage_postgres::{PostgresStore, migration_sql, migration_sql_after};

use crate::steps::{await_session, begun, drain, failure, format_1_sql, job, joined, own_prefix};
use crate::support::proxy::Proxy;
use crate::support::{Role, Schema, number};

const FORMAT: &str = "SELECT max(version) FROM outbox_migrations";

fn format_1() -> Result<Schema> {
    let schema = Schema::new()?;
    schema.execute(&format_1_sql(&Prefix::default())?)?;
    Ok(schema)
}

/// Uses every table, on either format.
fn check_works(store: &PostgresStore) -> Result<()> {
    let keyed = |label| job(label).ordering_key("k");
    store.put_all([keyed("a"), keyed("b"), job("overdue").due(Timestamp::MIN)])?;
    assert_eq!(store.stats()?.counts.available, 2);
    assert_eq!(drain(store)?, ["overdue", "a", "b"]);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn an_open_store_takes_up_the_new_format() -> Result<()> {
    let schema = format_1()?;
    let proxy = Proxy::start(&schema.url, |_| None)?;
    let store = PostgresStore::open(&proxy.url)?;
    let uses_places = || proxy.seen().concat().contains(&"claim_from".to_owned());
    check_works(&store)?;
    assert_eq!((schema.number(FORMAT)?, uses_places()), (1, false));

    schema.builder().migrate()?;
    check_works(&store)?;
    assert_eq!((schema.number(FORMAT)?, uses_places()), (2, true));
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn the_exported_upgrade_works_and_leaves_the_session_as_it_was() -> Result<()> {
    let (schema, prefix) = (format_1()?, Prefix::default());
    let settings =
        "SELECT hashtext(current_setting('search_path') || current_setting('lock_timeout'))";
    let mut tool = begun(&schema, "BEGIN; SET LOCAL lock_timeout = '7s'")?;
    let before = number(&mut tool, settings)?;
    tool.batch_execute(&migration_sql_after(&prefix, 1)?)?;
    assert_eq!(number(&mut tool, settings)?, before);
    tool.batch_execute("COMMIT")?;
    assert_eq!(schema.number(FORMAT)?, 2);
    check_works(&schema.builder().open()?)?;

    assert_eq!(migration_sql_after(&prefix, 0)?, migration_sql(&prefix));
    assert_eq!(migration_sql_after(&prefix, 2)?, "");
    assert_eq!(
        failure(migration_sql_after(&prefix, 3)),
        Some(ErrorKind::Invalid)
    );
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn the_upgrade_stays_in_the_outboxs_schema() -> Result<()> {
    let (schema, first) = (format_1()?, Schema::new()?);
    let path = format!("{},{}", first.name, schema.name);
    PostgresStore::builder(schema.url_with_setting("search_path", &path)).migrate()?;
    assert_eq!(schema.number(FORMAT)?, 2);
    check_works(&schema.builder().open()?)
}

#[test]
#[ignore = "needs a server"]
fn the_owner_and_roles_with_grants_go_on_working() -> Result<()> {
    let schema = Schema::new()?;
    let (owner, user) = (Role::new(&schema, "")?, Role::new(&schema, "")?);
    let (name, owner_name, user_name) = (&schema.name, &owner.name, &user.name);
    schema.execute(&format!(
        "GRANT ALL ON SCHEMA {name} TO {owner_name}; SET ROLE {owner_name}; {}
         REVOKE EXECUTE ON ALL FUNCTIONS IN SCHEMA {name} FROM PUBLIC;
         GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA {name} TO {user_name};
         GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {name} TO {user_name};
         GRANT USAGE ON ALL SEQUENCES IN SCHEMA {name} TO {user_name};",
        format_1_sql(&Prefix::default())?
    ))?;
    schema.builder().migrate()?;

    for role in [&owner, &user] {
        check_works(&PostgresStore::open(&role.url)?)?;
    }
    // Whatever later work adds to the migration must be on its lists.
    let unlike_the_rest = format!(
        "SELECT count(*) FROM (
            SELECT relowner, relacl::text LIKE '%{user_name}=%' FROM pg_class
            WHERE relnamespace = '{name}'::regnamespace AND relkind IN ('r', 'S', 'v')
            UNION ALL
            SELECT proowner, has_function_privilege('{user_name}', oid, 'EXECUTE')
                AND NOT has_function_privilege('public', oid, 'EXECUTE')
            FROM pg_proc WHERE pronamespace = '{name}'::regnamespace
        ) object (owner, is_granted)
        WHERE owner <> '{owner_name}'::regrole OR is_granted IS NOT TRUE"
    );
    assert_eq!(schema.number(&unlike_the_rest)?, 0);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn an_open_put_holds_up_the_upgrade_and_nothing_else() -> Result<()> {
    let schema = format_1()?;
    let store = schema.builder().open()?;
    let mut application = begun(&schema, "BEGIN")?;
    store
        .on(&mut application)
        .put(job("open").ordering_key("open"))?;
    thread::scope(|scope| {
        let migration = scope.spawn(|| schema.builder().migrate());
        await_session(&schema, "wait_event = 'PgSleep'")?;
        check_works(&store)?;
        assert_eq!(schema.number(FORMAT)?, 1);
        application.batch_execute("COMMIT")?;
        assert_eq!(drain(&joined(migration)?)?, ["open"]);
        Ok(())
    })
}

#[test]
#[ignore = "needs a server"]
fn roles_with_the_least_grants_go_on_working() -> Result<()> {
    let schema = format_1()?;
    let (producer, worker) = (Role::new(&schema, "")?, Role::new(&schema, "")?);
    let (name, producer_name, worker_name) = (&schema.name, &producer.name, &worker.name);
    schema.execute(&format!(
        "GRANT SELECT ON outbox_migrations, outbox_identity TO {producer_name}, {worker_name};
         GRANT USAGE ON ALL SEQUENCES IN SCHEMA {name} TO {producer_name}, {worker_name};
         GRANT INSERT ON outbox_jobs, outbox_unplaced TO {producer_name};
         GRANT SELECT, UPDATE, DELETE ON outbox_jobs TO {worker_name};
         GRANT SELECT, INSERT, DELETE ON outbox_unplaced TO {worker_name};
         GRANT SELECT ON outbox_paused_names TO {worker_name};"
    ))?;
    for _ in ["before", "after"] {
        let keyed = |label| job(label).ordering_key("k");
        let jobs = [keyed("a"), keyed("b"), job("overdue").due(Timestamp::MIN)];
        PostgresStore::open(&producer.url)?.put_all(jobs)?;
        assert_eq!(
            drain(&PostgresStore::open(&worker.url)?)?,
            ["overdue", "a", "b"]
        );
        schema.builder().migrate()?;
    }

    let limits = PolicyChange::new("work").fair(true).concurrency(2);
    let owner = schema.builder().open()?;
    owner.set_policy(limits.rate(Rate::per_second(1)?).burst(2))?;
    owner.put_all([job("a").ordering_key("k"), job("b").ordering_key("k")])?;
    let worker = Worker::builder(PostgresStore::open(&worker.url)?).handle("work", |_, _| Ok(()));
    assert_eq!(worker.build()?.run_due()?.done, 2);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn the_upgrade_gives_up_at_the_sessions_lock_timeout() -> Result<()> {
    let schema = Schema::new()?;
    let prefix = own_prefix(&schema)?;
    schema.execute(&format_1_sql(&prefix)?)?;
    let _reader = begun(&schema, &prefix.apply("BEGIN; SELECT FROM outbox_unplaced"))?;
    let builder = PostgresStore::builder(schema.url_with_setting("lock_timeout", "1s"));
    let migrated = builder.prefix(prefix.clone()).migrate();
    assert_eq!(failure(migrated), Some(ErrorKind::TimedOut));
    assert_eq!(schema.number(&prefix.apply(FORMAT))?, 1);
    Ok(())
}
