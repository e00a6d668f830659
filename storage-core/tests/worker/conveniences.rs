//! Names from any text, handlers with their own error type, and contexts for tests.

use anyhow::{Context as _, Result};
use storage_core::{DeadFilter, JobFilter, Name, Paging};

use crate::support::*;

#[test]
fn names_and_filters_come_from_any_text() -> Result<()> {
    let ((store, _), name) = (frozen(), String::from("a"));
    store.put_all([
        NewJob::new(&name, "").group("north"),
        NewJob::new(name.clone(), "").ordering_key("k"),
        NewJob::new(Name::new("b")?, ""),
    ])?;
    let count = |filter| anyhow::Ok(store.jobs(filter, Paging::default())?.rows.len());
    assert_eq!(count(JobFilter::all().try_name("a")?)?, 2);
    assert_eq!(count(JobFilter::all().try_group("north")?)?, 1);
    assert_eq!(count(JobFilter::all().try_ordering_key("k")?)?, 1);
    let empty = DeadFilter::all().try_name("").unwrap_err();
    assert_eq!(empty.kind(), ErrorKind::Invalid);

    let report = worker(&store).handle(name, succeed).build()?.run_due()?;
    assert_eq!(report.done, 2);
    Ok(())
}

#[test]
fn an_anyhow_error_is_retried_and_stored_with_its_causes() -> Result<()> {
    fn parse(payload: Payload, _: Context) -> Result<()> {
        text(&payload).parse::<u8>().context("bad number")?;
        Ok(())
    }
    let (store, _) = frozen();
    let builder = worker(&store).try_handle("plain", parse);
    let builder = builder.try_handle_in_transaction("in transaction", |payload, context, tx| {
        tx.put(NewJob::new("follow-up", ""))?;
        parse(payload, context)
    });
    #[cfg(feature = "tokio")]
    let builder =
        builder.try_handle_async("async", async |payload, context| parse(payload, context));
    let mut worker = builder.build()?;

    let names = ["plain", "in transaction", "async"];
    for name in &names[..2 + usize::from(cfg!(feature = "tokio"))] {
        let bad = store.put_all([NewJob::new(*name, "x"), NewJob::new(*name, "1")])?[0];
        assert_eq!(worker.run_due()?.done, 1);
        let error = store
            .job(bad.id)?
            .and_then(|row| row.job.last_error)
            .unwrap();
        assert_eq!(error.as_str(), "bad number: invalid digit found in string");
    }
    let follow_ups = JobFilter::all().try_name("follow-up")?;
    assert_eq!(store.jobs(follow_ups, Paging::default())?.rows.len(), 1);
    Ok(())
}

#[test]
fn a_handler_is_told_the_stores_time() -> Result<()> {
    let ((store, clock), (sender, times)) = (frozen(), std::sync::mpsc::channel());
    put(&store, "a");
    clock.advance(DAY);
    let tell = move |_, context: Context| Ok(sender.send(context.claimed_at())?);
    worker(&store).handle("a", tell).build()?.run_due()?;
    assert_eq!(times.try_recv()?, clock.now());
    Ok(())
}

#[test]
fn a_test_builds_the_context_that_it_describes() -> Result<()> {
    let now = ManualClock::default().now();
    let described = Context::for_test(NewJob::new("a", "bytes").header("h", "v")).claimed_at(now);
    let context = described.clone().attempt(4).build()?;
    assert_eq!((context.attempt(), context.claimed_at()), (4, now));
    assert_eq!(
        (&*context.payload(), context.headers().get("h")),
        (&b"bytes"[..], Some("v"))
    );
    assert_eq!(context.cancellation(), None);

    let late = described.clone().timeout(secs(0)).build()?;
    assert_eq!(late.cancellation(), Some(Cancellation::TimedOut));
    let lost = described.cancelled(Cancellation::LeaseLost).build()?;
    assert_eq!(
        lost.wait_for_cancellation(HOUR),
        Some(Cancellation::LeaseLost)
    );
    assert!(Context::for_test(NewJob::new("", "")).build().is_err());
    Ok(())
}

#[test]
fn a_failure_tells_its_text_and_whether_it_is_final() {
    for (failure, text, is_permanent) in [
        (Failure::from("a"), Some("a"), false),
        (Failure::retry_at(HOUR, "b"), Some("b"), false),
        (Failure::permanent("c"), Some("c"), true),
        (Failure::defer(HOUR), None, false),
    ] {
        assert_eq!(
            (failure.text(), failure.is_permanent()),
            (text, is_permanent)
        );
        assert_eq!(failure.to_string(), text.unwrap_or("the job is deferred"));
    }
}
