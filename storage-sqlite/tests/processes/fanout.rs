//! One event for very many targets.

use std::collections::HashSet;
use std::sync::mpsc::channel;
use std::time::Duration;

use anyhow::{Context, Result};
use storage_core::prelude::*;
use storage_core::worker::{Until, Worker};
use storage_core::{Delivery, Event, JobFilter, Paging, Target};
use storage_sqlite::SqliteStore;
use storage_sqlite::database::{Builder, Database};

use crate::child::{Child, FILE};
use crate::fuse::{Kills, OVERRUN, Phase, fused, traced};
use crate::stage::Stage;
use crate::support::{PATIENCE, assert_intact, dead_letters, queued, size};

const STEP: usize = 1000;

fn event(targets: usize) -> Event {
    let target = |n| Target::new("webhook", format!("{n}")).snapshot(format!("address {n}"));
    Event::new("order-17", "order.paid", "{}").targets((0..targets).map(target))
}

fn dispatch(child: Child, database: Builder) -> Result<()> {
    let worker = Worker::builder(SqliteStore::open(database)?).dispatch_fanout();
    // Every commit is then a step.
    let worker = worker.unlisted();
    worker.observer(child).until(Until::Idle).build()?.run()?;
    Ok(())
}

#[test]
fn each_target_gets_one_job_however_often_the_dispatcher_is_killed() -> Result<()> {
    let mut stage = Stage::new(&[
        ("doomed", |child| dispatch(child.clone(), fused(&child, 1))),
        ("last", |child| dispatch(child, Database::builder(FILE))),
    ])?;
    let (store, targets) = (stage.store()?, size(8_000, 100_000));
    let receipt = store.publish(event(targets))?;

    let mut kills = Kills::within(Duration::from_millis(100));
    let mut made = 0;
    while made + OVERRUN * STEP < targets {
        stage.start("doomed")?;
        kills.kill_next(&mut stage)?;
        made = queued(&store)? - 1;
        assert_eq!(made % STEP, 0, "part of a step was kept");
        let event = store.job(receipt.id)?.context("the event is gone")?;
        assert_eq!((event.job.attempts, event.lease_end), (0, None));
    }
    kills.assert_landed_in_transactions();
    stage.run("last")?;

    let (mut reached, mut ids, mut cursor) = (Vec::new(), HashSet::new(), None);
    loop {
        let page = store.jobs(JobFilter::all(), Paging::limit(1000).after(cursor))?;
        for row in page.rows {
            let Delivery { id, target, .. } = Delivery::from_job(&row.job)?;
            assert_eq!(target.snapshot, format!("address {}", target.id).as_bytes());
            assert!(ids.insert(id), "target {} has two jobs", target.id);
            reached.push(target.id.parse::<usize>()?);
        }
        cursor = page.next;
        if cursor.is_none() {
            break;
        }
    }
    reached.sort_unstable();
    assert!(reached.into_iter().eq(0..targets), "a target has no job");
    assert_eq!(dead_letters(&store)?, []);
    assert_intact(&store)
}

/// Keeps each step open until its cue.
fn held_dispatcher(child: Child) -> Result<()> {
    let held = child.clone();
    let database = traced(move |phase| {
        if phase == Phase::Committing {
            held.note("step", "");
            held.wait_for_cue();
        }
    });
    dispatch(child, database)
}

#[test]
fn a_writer_waits_for_one_step_of_a_dispatch_and_no_more() -> Result<()> {
    let mut stage = Stage::new(&[("dispatcher", held_dispatcher)])?;
    let steps = size(6, 100);
    stage.store()?.publish(event(steps * STEP))?;
    let (is_waiting, waits) = channel();
    let database = Database::builder(stage.path(FILE))
        .busy_timeout(Duration::from_millis(10))
        .on_retry(move |_| is_waiting.send(()).unwrap_or(()));
    let store = SqliteStore::open(database)?;
    let dispatcher = stage.start("dispatcher")?;

    for step in 1..=steps {
        stage.expect("step")?;
        waits.try_iter().for_each(drop);
        let store = store.clone();
        let writer = std::thread::spawn(move || store.write(|tx| tx.stats()));
        waits.recv_timeout(PATIENCE)?;
        stage.cue(dispatcher)?;

        // Had the dispatcher gone first, it would still be holding its next step open.
        let seen = writer.join().unwrap().context("the writer was overtaken")?;
        assert_eq!(seen.counts.available as usize, step * STEP + 1);
    }
    Ok(())
}
