//! Connecting, and the pool.

use std::net::TcpListener;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use storage_core::ErrorKind;
use storage_core::prelude::*;
use storage_postgres::PostgresStore;

use crate::steps::{drain, failure, job, joined, outbox};
use crate::support::{Schema, with_query};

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
