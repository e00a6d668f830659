//! An outbox that format version 1 wrote must keep working. Never regenerate its file.

use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result};
use storage_core::prelude::*;
use storage_core::worker::Worker;
use storage_core::{
    DeadFilter, Delivery, ErrorKind, Event, ManualClock, Paging, Priority, Target, Timestamp,
};
use storage_postgres::PostgresStore;

use crate::steps::{failure, job};
use crate::support::Schema;

fn written_at() -> Result<Timestamp> {
    Ok("2026-01-01T00:00:00Z".parse()?)
}

/// Runs `check` on the outbox as it is, and on one that is upgraded.
fn on_each_format(check: fn((Schema, PostgresStore, ManualClock)) -> Result<()>) -> Result<()> {
    for format in [1, 2] {
        let (schema, clock) = (Schema::new()?, ManualClock::new(written_at()?));
        schema.execute(include_str!("../fixtures/format-1.sql"))?;
        let builder = schema.builder().clock(clock.clone());
        let store = match format {
            1 => builder.open()?,
            _ => builder.migrate()?,
        };
        assert_eq!(
            schema.number("SELECT max(version) FROM outbox_migrations")?,
            format
        );
        check((schema, store, clock))?;
    }
    Ok(())
}

#[test]
#[ignore = "needs a server"]
fn its_jobs_and_dead_letters_read_as_they_were_written() -> Result<()> {
    on_each_format(|(_schema, store, _)| {
        let counts = store.stats()?.counts;
        let by_state = [
            counts.available,
            counts.scheduled,
            counts.blocked,
            counts.processing,
        ];
        assert_eq!((by_state, counts.dead), ([4, 2, 1, 1], 1));

        let full = store.job_by_key("full")?.context("no job")?.job;
        assert_eq!((full.kind.version(), full.priority), (2, Priority::High));
        assert_eq!(full.created_at, written_at()?);
        assert_eq!(full.headers.get("traceparent"), Some("00-ab-cd-01"));
        assert_eq!(full.group.context("no group")?.as_str(), "tenant");
        let letter = store
            .dead_letters(DeadFilter::all(), Paging::limit(1))?
            .rows
            .remove(0);
        assert_eq!(
            (letter.reason.as_str(), letter.job.attempts),
            ("gave up", 1)
        );
        Ok(())
    })
}

#[test]
#[ignore = "needs a server"]
fn its_keys_and_events_are_still_known() -> Result<()> {
    on_each_format(|(_schema, store, _)| {
        assert!(!store.put(job("finished").unique_key("finished"))?.created);
        let other = store.put(job("other").unique_key("finished"));
        assert_eq!(failure(other), Some(ErrorKind::Conflict));
        let targets = (0..1002).map(|n| Target::new("hook", format!("{n:04}")).snapshot("url"));
        assert!(
            !store
                .publish(Event::new("order-17", "placed", "17").targets(targets))?
                .created
        );
        Ok(())
    })
}

#[test]
#[ignore = "needs a server"]
fn a_worker_finishes_its_work() -> Result<()> {
    on_each_format(|(_schema, store, clock)| {
        store.put(job("new").ordering_key("account"))?;
        assert!(store.resume("paused")?);
        assert_eq!(store.replay_all(DeadFilter::all())?.total()?, 1);
        clock.advance(Duration::from_secs(86_400));

        let (ran, labels) = mpsc::channel();
        let mut worker = Worker::builder(store.clone()).dispatch_fanout();
        for kind in [("work", 1), ("work", 2), ("paused", 1)] {
            let ran = ran.clone();
            worker = worker.handle(kind, move |payload, _| {
                Ok(ran.send(String::from_utf8(payload.to_vec())?)?)
            });
        }
        let worker = worker.handle("fanout.hook.placed", move |_, context| {
            let Delivery { event, target, .. } = Delivery::from_job(context.job())?;
            Ok(ran.send(format!("{} to {}", event.id, target.id))?)
        });
        worker.build()?.run_due()?;

        let mut labels: Vec<_> = labels.try_iter().collect();
        let in_order = ["leased head", "blocked", "new"];
        let keyed = labels
            .iter()
            .filter(|label| in_order.contains(&label.as_str()));
        assert_eq!(keyed.collect::<Vec<_>>(), in_order);
        labels.retain(|label| !in_order.contains(&label.as_str()));
        labels.sort();
        let deliveries = "order-17 to 1000, order-17 to 1001";
        let expected = format!("dead, full, {deliveries}, paused, retrying, scheduled, unplaced");
        assert_eq!(labels.join(", "), expected);
        assert_eq!(store.stats()?.counts.total(), 0);
        Ok(())
    })
}
