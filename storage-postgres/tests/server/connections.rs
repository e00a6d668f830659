//! Connecting, and the pool.

use std::net::TcpListener;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use storage_core::prelude::*;
use storage_core::worker::{Until, Worker};
use storage_core::{ErrorKind, LeaseTtl, Owner};
use storage_postgres::PostgresStore;

use crate::steps::{LEASE, await_session, drain, failure, job, joined, outbox};
use crate::support::proxy::{Fault, Proxy, host_of};
use crate::support::{Role, Schema, builder_for, eventually, number, with_query};

/// The address of a listener that hangs up on everybody, for as long as the tests run.
fn rude_server() -> Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?.to_string();
    thread::spawn(move || listener.incoming().for_each(drop));
    Ok(address)
}

#[test]
fn no_error_shows_the_password() -> Result<()> {
    let address = rude_server()?;
    let mut random = fastrand::Rng::with_seed(1);
    let pieces = [
        "%", "%0", "%00", "%zz", "%40", "\"", " ", "=", "&", ":", "#", "é", "\n", "x",
    ];
    let mut kinds = Vec::new();
    for _ in 0..300 {
        let noise = (0..random.usize(..3)).map(|_| pieces[random.usize(..pieces.len())]);
        let password = format!("SECRET{}SECRET", noise.collect::<String>());
        for url in [
            format!("postgres://ada:{password}@{address}/shop"),
            format!("postgres://ada@{address}/shop?password={password}"),
        ] {
            let builder = PostgresStore::builder(&url);
            assert!(!format!("{builder:?}").contains("SECRET"));
            let error = builder.open().unwrap_err();
            assert!(
                !format!("{error} {error:?}").contains("SECRET"),
                "{url:?}: {error}"
            );
            kinds.push(error.kind());
        }
    }
    assert!(kinds.contains(&ErrorKind::Invalid) && kinds.contains(&ErrorKind::Unavailable));
    Ok(())
}

#[test]
fn a_bad_setting_is_named() -> Result<()> {
    let url = format!("postgres://ada@{}/shop", rude_server()?);
    for (builder, named) in [
        (PostgresStore::builder(&url).pool_size(0), "pool size"),
        (
            PostgresStore::builder(&url).pool_timeout(Duration::ZERO),
            "pool timeout",
        ),
        (
            PostgresStore::builder(&url).call_timeout(Duration::ZERO),
            "call timeout",
        ),
        (
            PostgresStore::builder(with_query(&url, "colour=red")),
            "colour",
        ),
        (
            PostgresStore::builder(with_query(&url, "sslmode=maybe")),
            "sslmode",
        ),
    ] {
        let error = builder.open().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
        assert!(error.to_string().contains(named), "{error}");
    }
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_refusal_keeps_the_servers_reason() -> Result<()> {
    let schema = Schema::new()?;
    let error = PostgresStore::open(with_query(&schema.url, "dbname=missing")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    assert!(error.to_string().contains("\"missing\""), "{error}");
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn idle_connections_that_were_closed_cost_no_error() -> Result<()> {
    let (schema, store) = outbox()?;
    store.put(job("before"))?;
    assert!(schema.terminate("true")? > 0);
    store.put(job("after"))?;
    assert_eq!(drain(&store)?, ["before", "after"]);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_pool_of_one_refuses_what_it_cannot_serve_and_outlives_a_panic() -> Result<()> {
    let schema = Schema::new()?;
    let builder = schema.builder().pool_size(1);
    let store = builder.pool_timeout(Duration::from_secs(1)).migrate()?;
    let mut failures = [None, None];
    let panicked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        store.write(|tx| -> storage_core::Result<()> {
            tx.put(job("undone"))?;
            let elsewhere = thread::scope(|scope| joined(scope.spawn(|| store.stats())));
            failures = [store.stats(), elsewhere].map(failure);
            panic!("the application failed")
        })
    }));
    assert!(panicked.is_err());
    assert_eq!(failures, [ErrorKind::Misuse, ErrorKind::TimedOut].map(Some));
    store.put(job("kept"))?;
    assert_eq!(drain(&store)?, ["kept"]);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_worker_makes_do_with_the_connections_that_it_can_get() -> Result<()> {
    for limit in [1, 2] {
        let (schema, store) = outbox()?;
        let role = limited_role(&schema, limit)?;
        store.put_all((0..50).flat_map(|_| [job("a"), NewJob::new("transactional", "")]))?;
        let worker = Worker::builder(PostgresStore::open(&role.url)?)
            .concurrency(4)
            .until(Until::Empty)
            .handle("work", |_, _| Ok(()))
            .handle_in_transaction("transactional", |_, _, _| Ok(()));
        let report = worker.build()?.run()?;
        assert_eq!((report.done, report.deferred), (100, 0), "with {limit}");
    }
    Ok(())
}

fn limited_role(schema: &Schema, connections: u32) -> Result<Role<'_>> {
    let role = Role::new(schema, &format!("CONNECTION LIMIT {connections}"))?;
    let (schema_name, name) = (&schema.name, &role.name);
    schema.execute(&format!(
        "GRANT ALL ON ALL TABLES IN SCHEMA {schema_name} TO {name};
         GRANT ALL ON ALL SEQUENCES IN SCHEMA {schema_name} TO {name}"
    ))?;
    Ok(role)
}

#[test]
#[ignore = "needs a server"]
fn the_listener_gives_its_connection_to_a_transaction() -> Result<()> {
    let (schema, _store) = outbox()?;
    let role = limited_role(&schema, 2)?;
    let store = PostgresStore::open(&role.url)?;
    let _watch = store.watch();
    await_session(&schema, "query LIKE 'LISTEN%'")?;
    let beside_a_write = store.write(|tx| tx.put(job("a")).and_then(|_| store.stats()))?;
    assert_eq!(beside_a_write.counts.total(), 0);
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn of_several_hosts_the_one_that_takes_writes_is_used() -> Result<()> {
    let (schema, _store) = outbox()?;
    let standby = Proxy::read_only(&schema.url)?;
    let first = standby.address.to_string();
    let both = format!("{first},{}", host_of(&schema.url)?);
    let store = PostgresStore::open(standby.url.replacen(&first, &both, 1))?;
    store.put(job("a"))?;

    let reader = PostgresStore::open(&standby.url)?;
    assert_eq!(reader.stats()?.counts.total(), 1);
    assert_eq!(failure(reader.put(job("b"))), Some(ErrorKind::Unavailable));
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn connections_have_a_name_unless_the_url_gives_one() -> Result<()> {
    let (schema, _store) = outbox()?;
    let unnamed = schema
        .url
        .replace(&format!("application_name={}&", schema.name), "");
    for (url, name) in [(&unnamed, "outbox"), (&schema.url, &schema.name)] {
        let is_named = format!("SELECT (current_setting('application_name') = '{name}')::int");
        let store = PostgresStore::open(url)?;
        assert_eq!(store.read(|tx| number(tx.connection(), &is_named))?, 1);
    }
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_session_that_was_left_behind_is_ended() -> Result<()> {
    for (fault, statement) in [
        (Fault::SilenceBefore, "BEGIN READ"),
        (Fault::SilenceBefore, "ROLLBACK"),
        (Fault::CutBefore, "ROLLBACK"),
    ] {
        let (schema, store) = outbox()?;
        drop(store);
        let proxy = Proxy::start(&schema.url, move |trail| {
            (trail.last()? == statement).then_some(fault)
        })?;
        let builder = PostgresStore::builder(&proxy.url);
        let store = builder.call_timeout(Duration::from_secs(1)).open()?;
        let stats = store.read(|tx| tx.stats());
        assert_eq!(stats.is_err(), statement != "ROLLBACK");

        store.stats()?;
        let sessions = format!("SELECT count(*) FROM ({}) s", schema.sessions("true"));
        eventually("one session is left", || Ok(schema.number(&sessions)? == 1))?;
    }
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_worker_gives_a_silent_unique_put_up_even_if_the_server_hides_its_sessions() -> Result<()> {
    let (schema, _store) = outbox()?;
    let url = schema.url_with_setting("track_activities", "off");
    let proxy = Proxy::start(&url, |trail| {
        (trail.len() == 2 && trail[0] == "BEGIN").then_some(Fault::SilenceAfter)
    })?;
    let store = builder_for(&proxy.url).call_timeout(Duration::from_secs(1));
    let (store, lease) = (store.open()?, LeaseTtl::new(LEASE)?);
    let owner = Owner::Worker { lease };
    let put = thread::spawn(move || store.write_as(owner, |tx| tx.put(job("a").unique_key("k"))));
    eventually("the put is given up", || Ok(put.is_finished()))?;
    assert_eq!(failure(put.join().unwrap()), Some(ErrorKind::Unavailable));
    Ok(())
}
