//! Transactional handlers whose statements or sessions fail.

use std::time::Duration;

use anyhow::Result;
use diesel::connection::SimpleConnection;
use storage_core::prelude::*;
use storage_core::worker::{Backoff, Until, Worker};
use storage_core::{DeadFilter, Paging};

use crate::steps::{LEASE, job, outbox};
use crate::support::{eventually, number};

#[test]
#[ignore = "needs a server"]
fn only_a_failure_of_the_store_costs_no_attempt() -> Result<()> {
    for (code, deferred, dead) in [
        ("disk_full", 1, 0),
        ("lock_not_available", 1, 0),
        ("deadlock_detected", 1, 0),
        ("query_canceled", 0, 1),
        ("unique_violation", 0, 1),
    ] {
        let (_schema, store) = outbox()?;
        store.put(job("a"))?;
        let raise = format!("DO $$ BEGIN RAISE {code}; END $$");
        let worker = Worker::builder(store).handle_in_transaction("work", move |_, _, tx| {
            Ok(tx.connection().batch_execute(&raise)?)
        });
        let worker = worker.max_attempts(1).backoff(Backoff::new(LEASE, LEASE));
        let report = worker.build()?.run_due()?;
        assert_eq!((report.deferred, report.dead), (deferred, dead), "{code}");
    }
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn a_handler_that_always_idles_too_long_dies_at_its_limit() -> Result<()> {
    for next_statement in [None, Some("SELECT 1")] {
        let (schema, store) = outbox()?;
        store.put(job("a"))?;
        let (schema, backoff) = (std::sync::Arc::new(schema), Duration::from_millis(1));
        let server = schema.clone();
        let worker =
            Worker::builder(store.clone()).handle_in_transaction("work", move |_, _, tx| {
                let pid = number(tx.connection(), "SELECT pg_backend_pid()")?;
                tx.connection()
                    .batch_execute("SET LOCAL idle_in_transaction_session_timeout = 1")?;
                let session = format!("SELECT count(*) FROM pg_stat_activity WHERE pid = {pid}");
                eventually("the session ends", || Ok(server.number(&session)? == 0))?;
                if let Some(sql) = next_statement {
                    tx.connection().batch_execute(sql)?;
                }
                Ok(())
            });
        let worker = worker
            .max_attempts(3)
            .backoff(Backoff::new(backoff, backoff));
        let report = worker.until(Until::Empty).build()?.run()?;
        assert_eq!((report.retried, report.deferred, report.dead), (2, 0, 1));
        let letters = store.dead_letters(DeadFilter::all(), Paging::limit(1))?;
        let reason = letters.rows[0].reason.to_string();
        assert!(reason.contains("transaction was lost"), "{reason}");
    }
    Ok(())
}
