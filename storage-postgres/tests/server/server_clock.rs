//! With no clock injected, time is the server's.

use std::time::Duration;

use anyhow::{Context, Result};
use storage_core::prelude::*;
use storage_core::{Claim, Fenced, JobState, Kind, LeaseTtl, ManualClock, Timestamp};

use crate::steps::{LEASE, claim, done, job, labels, outbox};
use crate::support::{Schema, eventually};

fn server_time(schema: &Schema) -> Result<Timestamp> {
    let millis = schema.number("SELECT floor(extract(epoch FROM clock_timestamp()) * 1000)")?;
    Ok(Timestamp::from_millis(millis)?)
}

#[test]
#[ignore = "needs a server"]
fn every_time_is_read_when_its_statement_runs() -> Result<()> {
    let (schema, store) = outbox()?;
    store.write(|tx| {
        // Later than the start of the transaction, where `now()` stands still.
        let began = server_time(&schema)?;
        eventually("time passes", || Ok(server_time(&schema)? > began))?;
        let before = server_time(&schema)?;
        tx.put(job("a"))?;
        let leased = tx.claim(&crate::steps::work(1)?)?.remove(0);
        let claimed_at = leased.lease_end.checked_sub(LEASE).context("too early")?;
        let times = [leased.job.created_at, leased.job.due, claimed_at, tx.now()?];
        let span = before..=server_time(&schema)?;
        assert!(
            times.iter().all(|time| span.contains(time)),
            "{times:?}, {span:?}"
        );
        Ok(())
    })
}

#[test]
#[ignore = "needs a server"]
fn delays_and_leases_run_out_by_themselves() -> Result<()> {
    let (_schema, store) = outbox()?;
    let moment = Duration::from_millis(50);
    store.put_all([job("soon").due(moment), job("much later").due(LEASE)])?;
    let brief = Claim::new(2, LeaseTtl::new(moment)?)?.with_kind(Kind::new("work", 1)?, 2);
    let (mut first, mut second) = (Vec::new(), Vec::new());
    eventually("the job is due", || {
        first = store.write(|tx| tx.claim(&brief))?;
        Ok(!first.is_empty())
    })?;
    eventually("the lease lapses", || {
        second = claim(&store, 2)?;
        Ok(!second.is_empty())
    })?;

    assert_eq!(labels(&second), ["soon"]);
    assert_eq!((second[0].job.attempts, second[0].job.lapses), (1, 1));
    assert!(first[0].lease_end.since(first[0].job.created_at) >= 2 * moment);
    assert!(second[0].lease_end.since(first[0].lease_end) >= LEASE);
    assert_eq!(
        store.write(|tx| tx.settle(&done(&first)))?,
        [Fenced::LeaseLost]
    );
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn an_injected_clock_holds_for_its_handle_alone() -> Result<()> {
    let (schema, store) = outbox()?;
    let future = ManualClock::new(server_time(&schema)?.saturating_add(2 * LEASE));
    let ahead = schema.builder().clock(future).open()?;
    let id = store.put(job("a").due(LEASE))?.id;
    assert_eq!(
        store.job(id)?.map(|job| job.state),
        Some(JobState::Scheduled)
    );
    assert_eq!(
        ahead.job(id)?.map(|job| job.state),
        Some(JobState::Available)
    );
    Ok(())
}
