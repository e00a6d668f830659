//! Workers on the real store, in situations that lose, repeat or stall jobs elsewhere.

use std::collections::BTreeSet;
use std::sync::mpsc::channel;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use storage_core::prelude::*;
use storage_core::worker::{Failure, Route, Schedule, Until, Worker};
use storage_core::{
    Clock, DeadFilter, ErrorText, Event, Fenced, JobFilter, JobState, ManualClock, Paging, Target,
    Timestamp, Verdict, When,
};
use storage_sqlite::SqliteStore;

use crate::site::{NAME, Running, Site, claim, job};
use crate::support::{HOUR, PATIENCE, Sql, dead_letters, queued, size, wait_until};

fn on_clock(site: &Site, clock: &ManualClock) -> Result<SqliteStore> {
    let builder = SqliteStore::builder(site.path()).clock(clock.clone());
    Ok(builder.migrate()?)
}

fn new_year() -> Result<ManualClock> {
    Ok(ManualClock::new("2030-01-01T00:00:00Z".parse()?))
}

#[test]
fn a_batch_that_takes_five_leases_to_finish_runs_each_job_once() -> Result<()> {
    let (site, clock) = (Site::new()?, new_year()?);
    let lease = Duration::from_millis(size(200, 2000) as u64);
    let (store, (ran, runs)) = (on_clock(&site, &clock)?, channel());
    let ids = store.put_all((0..10).map(job))?.into_iter().map(|it| it.id);

    // Each job takes half a lease. The clock waits for the worker, so load cannot lapse a lease.
    let pass_time = Arc::new(Mutex::new({
        let (store, clock) = (store.clone(), clock.clone());
        move || {
            clock.advance(lease / 2);
            wait_until("every lease is extended", || {
                let rows = store.jobs(JobFilter::all(), Paging::limit(10))?.rows;
                let end = clock.now().saturating_add(lease);
                Ok(rows.iter().all(|row| row.lease_end == Some(end)))
            })
        }
    }));
    let start = || {
        let (ran, pass_time) = (ran.clone(), Arc::clone(&pass_time));
        let worker = Worker::builder(on_clock(&site, &clock)?).handle(NAME, move |_, context| {
            ran.send(context.id())?;
            Ok(pass_time.lock().unwrap()()?)
        });
        Running::start(worker.batch(10).lease(lease).poll(lease / 20))
    };
    let workers = [start()?, start()?];
    wait_until("all are done", || Ok(queued(&store)? == 0))?;

    let [first, second] = workers.map(Running::drain_untroubled);
    assert_eq!(first?.done + second?.done, 10);
    assert_eq!(Vec::from_iter(runs.try_iter()), Vec::from_iter(ids));
    Ok(())
}

#[test]
fn an_attempt_whose_job_its_own_handle_claimed_again_is_refused_everything() -> Result<()> {
    let (site, clock) = (Site::new()?, new_year()?);
    let (store, claim) = (on_clock(&site, &clock)?, claim(1)?);
    let id = store.put(job(1))?.id;
    let old = store.write(|tx| tx.claim(&claim))?[0].lease();
    clock.advance(HOUR);
    store.write(|tx| tx.claim(&claim))?;
    let before = store.job(id)?;

    store.write(|tx| {
        assert_eq!(tx.extend(&[old], claim.ttl())?, [Fenced::LeaseLost]);
        for verdict in [
            Verdict::Retry(When::NOW, ErrorText::new("late")),
            Verdict::Done,
        ] {
            assert_eq!(tx.settle(&[old.settle(verdict)])?, [Fenced::LeaseLost]);
        }
        anyhow::Ok(())
    })?;
    assert_eq!(store.job(id)?, before);
    assert_eq!(before.unwrap().state, JobState::Processing);
    Ok(())
}

#[test]
fn of_three_targets_only_the_one_that_fails_is_retried() -> Result<()> {
    let (site, clock) = (Site::new()?, new_year()?);
    let (store, (ran, runs)) = (on_clock(&site, &clock)?, channel());
    let targets = ["a", "b", "c"].map(|id| Target::new("hook", id));
    store.publish(Event::new("1", "paid", "").targets(targets))?;
    let route = Route::deliveries("hook", "paid", 1);
    let worker = Worker::builder(store.clone()).handle(route, move |delivery, context| {
        ran.send(delivery.target.id.clone())?;
        match (&*delivery.target.id, context.attempt()) {
            ("b", 1) => Err("unreachable".into()),
            _ => Ok(()),
        }
    });
    let mut worker = worker.dispatch_fanout().build()?;

    assert_eq!(worker.run_due()?.retried, 1);
    clock.advance(HOUR);
    assert_eq!(worker.run_due()?.done, 1);
    assert_eq!(Vec::from_iter(runs.try_iter()), ["a", "b", "c", "b"]);
    assert_eq!(queued(&store)?, 0);
    Ok(())
}

#[test]
fn a_vast_purge_costs_running_workers_no_lock_error_and_no_lease() -> Result<()> {
    let site = Site::new()?;
    let (store, letters) = (site.store()?, size(10_000, 1_000_000));
    for _ in 0..letters / 1000 {
        store.write(|tx| {
            tx.put_all((0..1000).map(job))?;
            let claimed = tx.claim(&claim(1000)?)?.into_iter();
            let deaths =
                claimed.map(|it| it.lease().settle(Verdict::Dead(ErrorText::new("refused"))));
            anyhow::Ok(tx.settle(&Vec::from_iter(deaths))?)
        })?;
    }
    // One job runs throughout, and would go to the other worker if its lease lapsed.
    let (purging, (ran, runs)) = (Arc::new(Mutex::new(())), channel());
    let until_purged = purging.lock().unwrap();
    let start = || {
        let (purging, ran) = (Arc::clone(&purging), ran.clone());
        let worker = Worker::builder(site.store()?).handle(NAME, move |payload, _| {
            ran.send(())?;
            drop((&*payload == b"long").then(|| purging.lock()));
            Ok(())
        });
        Running::start(
            worker
                .concurrency(2)
                .lease(Duration::from_secs(6))
                .timeout(HOUR),
        )
    };
    let (workers, producer) = ([start()?, start()?], site.store()?);
    producer.put(job("long"))?;
    runs.recv_timeout(PATIENCE)?;

    let before_purge = store.database().counters().transactions;
    let purge = store.purge_all(DeadFilter::all())?;
    let (purge, mut jobs) = (std::thread::spawn(move || purge.total()), 1);
    while !purge.is_finished() {
        producer.put(job("short"))?;
        runs.recv_timeout(PATIENCE)?;
        jobs += 1;
    }
    drop(until_purged);

    let waited = producer.database().counters().longest_wait;
    println!("{jobs} jobs ran during the purge of {letters}; a put waited at most {waited:?}");
    assert_eq!(purge.join().unwrap()?, letters);
    let transactions = store.database().counters().transactions - before_purge;
    assert!(transactions >= letters as u64 / 1000, "{transactions}");
    let [first, second] = workers.map(Running::drain_untroubled);
    assert_eq!(first?.done + second?.done, jobs);
    assert_eq!(store.stats()?.counts, Default::default());
    Ok(())
}

#[test]
fn extends_and_polls_keep_their_pace_when_the_clock_steps_back_an_hour() -> Result<()> {
    let (site, clock) = (Site::new()?, new_year()?);
    let (store, own) = (on_clock(&site, &clock)?, on_clock(&site, &clock)?);
    let ((ran, runs), (go_on, cue)) = (channel(), channel::<()>());
    let cue = Mutex::new(cue);
    let worker = Worker::builder(own.clone()).handle(NAME, move |_, _| {
        ran.send(())?;
        cue.lock().unwrap().recv().ok();
        Ok(())
    });
    let pace = Duration::from_millis(30);
    let worker = Running::start(worker.lease(pace).poll(pace).timeout(HOUR))?;
    store.put(job("first"))?;
    runs.recv_timeout(PATIENCE)?;

    clock.set(clock.now().checked_sub(HOUR).unwrap());
    // Its one slot is taken, so each of these is an extend.
    let transactions = || own.database().counters().transactions;
    let before = transactions();
    wait_until("it has extended", || Ok(transactions() >= before + 5))?;
    drop(go_on);

    store.put(job("second").due(HOUR / 2))?;
    wait_until("the first is done", || Ok(queued(&store)? == 1))?;
    // No commit announces this, so only a poll can find it.
    clock.advance(HOUR / 2);
    runs.recv_timeout(PATIENCE)?;
    assert_eq!(worker.drain_untroubled()?.done, 2);
    Ok(())
}

#[test]
fn a_drain_returns_without_a_handler_that_ignores_it_and_names_the_job() -> Result<()> {
    let site = Site::new()?;
    let store = site.store()?;
    let stubborn = store.put_all([job("stubborn"), job("unstarted")])?[0].id;
    let ((ran, runs), (_until_the_test_ends, cue)) = (channel(), channel::<()>());
    let cue = Mutex::new(cue);
    let worker = Worker::builder(store.clone()).handle(NAME, move |_, _| {
        ran.send(())?;
        cue.lock().unwrap().recv().ok();
        Ok(())
    });
    let worker = Running::start(worker.batch(2).timeout(HOUR))?;
    runs.recv_timeout(PATIENCE)?;

    worker.control.drain_within(HOUR);
    wait_until("one is released", || {
        Ok(store.stats()?.counts.available == 1)
    })?;
    worker.control.drain_within(Duration::from_secs(1));

    assert_eq!(worker.join()??.still_running, [stubborn]);
    assert_eq!(store.job(stubborn)?.unwrap().state, JobState::Processing);
    Ok(())
}

#[test]
fn one_job_starts_within_a_few_rounds_behind_a_flood_of_another_kind() -> Result<()> {
    let site = Site::new()?;
    let (store, (ran, runs)) = (site.store()?, channel());
    store.put_all((0..size(10_000, 100_000)).map(job))?;
    store.put(NewJob::new("rare", ""))?;
    let rare = ran.clone();
    let worker = Worker::builder(store)
        .handle(NAME, move |_, _| Ok(ran.send(NAME)?))
        .handle("rare", move |_, _| Ok(rare.send("rare")?));
    let worker = Running::start(worker.batch(10))?;

    let ahead = runs.iter().take(31).position(|name| name == "rare");
    worker.drain_untroubled()?;
    assert!(ahead.is_some(), "it did not start within three batches");
    Ok(())
}

#[test]
fn two_schedulers_fire_once_after_a_day_of_downtime() -> Result<()> {
    let (site, clock) = (Site::new()?, new_year()?);
    let (ran, runs) = channel::<Timestamp>();
    let start = || {
        let (ran, minute) = (ran.clone(), Duration::from_secs(60));
        let worker = Worker::builder(on_clock(&site, &clock)?)
            .schedule(Schedule::every("report", minute, job(""))?)
            .handle(NAME, move |_, context| Ok(ran.send(context.job().due)?));
        Running::start(worker.until(Until::Idle))
    };
    start()?.join()??;
    clock.advance(HOUR * 24);
    for scheduler in [start()?, start()?] {
        scheduler.join()??;
    }

    assert_eq!(runs.try_iter().count(), 1);
    assert_eq!(on_clock(&site, &clock)?.stats()?.counts.scheduled, 1);
    Ok(())
}

#[test]
fn a_transactional_handler_that_fails_keeps_no_row_and_no_job() -> Result<()> {
    let (site, store) = Site::shop()?;
    store.put_all((1..=3).map(job))?;
    let worker = Worker::builder(store.clone()).handle_in_transaction(NAME, |order, _, tx| {
        let order = str::from_utf8(&order)?;
        tx.connection()
            .run(&format!("INSERT INTO orders VALUES ({order})"))?;
        tx.put(NewJob::new("receipt", order))?;
        match order {
            "1" => Err(Failure::permanent("refused")),
            "2" => panic!("in the handler"),
            _ => Ok(()),
        }
    });
    worker.max_attempts(1).build()?.run_due()?;

    assert_eq!((site.orders()?, queued(&store)?), (vec![3], 1));
    let dead = dead_letters(&store)?.into_iter().map(|it| it.job.payload);
    assert_eq!(BTreeSet::from_iter(dead), [b"1".into(), b"2".into()].into());
    Ok(())
}
