//! Holding leases, and losing them.

use std::time::Duration;

use crate::support::*;

const LEASE: Duration = millis(30);

/// Waits until every lease ends a whole `lease` after the store's present time.
fn await_extend(store: &MemoryStore, clock: &ManualClock, lease: Duration) {
    let end = clock.now().saturating_add(lease);
    eventually("all leases are extended", || {
        let mut ends = queue(store).into_iter().filter_map(|job| job.lease_end);
        ends.all(|actual| actual == end)
    });
}

#[test]
fn a_batch_that_outlasts_its_lease_runs_once_beside_a_second_worker() {
    let ((store, clock), ran, gate) = (frozen(), Log::new(), Gate::default());
    put_many(&store, "a", 10);
    let start = || {
        let worker = worker(&store).handle("a", held(&ran, &gate));
        worker
            .batch(10)
            .lease(LEASE)
            .poll(millis(1))
            .until(Until::Empty)
            .start()
    };
    let first = start();
    ran.wait_for(1);
    let second = start();
    for job in 1..=10 {
        ran.wait_for(job);
        clock.advance(LEASE / 2);
        await_extend(&store, &clock, LEASE);
        gate.admit(1);
    }
    assert_eq!([first.join(), second.join()], ["10 done", ""]);
    assert_eq!(ran.all(), Vec::from_iter((0..10).map(|n| format!("a{n}"))));
    if is_full_size() {
        a_batch_that_outlasts_its_lease_in_real_time();
    }
}

/// Takes 10 s, on a machine that never stalls for a second.
fn a_batch_that_outlasts_its_lease_in_real_time() {
    let (store, ran) = (MemoryStore::new(), Log::new());
    let ids = put_many(&store, "a", 10);
    let runs = [ran.clone(), ran.clone()].map(|ran| {
        let worker = worker(&store).handle("a", move |_, context| {
            ran.push(context.id());
            std::thread::sleep(secs(1));
            Ok(())
        });
        worker.batch(10).lease(secs(2)).until(Until::Empty).start()
    });
    let mut tallies = runs.map(Started::join);
    tallies.sort();
    assert_eq!(tallies, ["", "10 done"]);
    assert_eq!(ran.all(), ids);
}

/// A handler that logs its start, and then why it was told to stop.
fn obedient(log: &Log<String>) -> impl Fn(Payload, Context) -> HandlerResult + use<> {
    let log = log.clone();
    move |payload, context| {
        log.push(text(&payload));
        log.push(format!(
            "{:?}",
            context.wait_for_cancellation(HOUR).unwrap()
        ));
        assert!(context.cancellation().is_some());
        Ok(())
    }
}

#[test]
fn a_handler_is_told_when_its_job_is_cancelled() {
    let ((store, _), ran, heard) = (frozen(), Log::new(), Log::new());
    let id = put(&store, "a");
    let run = worker(&store).handle("a", obedient(&ran)).lease(LEASE);
    let run = run.observer(heard.clone()).until(Until::Empty).start();
    ran.wait_for(1);
    let _ = store.cancel(id, true).unwrap();
    assert_eq!(run.join(), "1 lost");
    assert_eq!(ran.all(), ["a", "LeaseLost"]);
    assert_eq!(heard.all(), ["claimed a", "lost a"]);
}

#[test]
fn a_lost_lease_is_counted_once_however_long_its_handler_goes_on() {
    let ((store, _), ran, gate) = (frozen(), Log::new(), Gate::default());
    let (spy, id) = (Spy::on(&store), put(&store, "a"));
    // Its lease keeps the extends coming.
    put(&store, "a");
    let run = worker(&spy).handle("a", held(&ran, &gate));
    let run = run.concurrency(2).lease(LEASE).start();
    ran.wait_for(2);
    let _ = store.cancel(id, true).unwrap();
    let writes = spy.writes.begun();
    eventually("more extends", || spy.writes.begun() > writes + 3);
    gate.open();
    assert_eq!(run.drain(), "1 done, 1 lost");
}

#[test]
fn a_stale_outcome_is_refused() {
    let ((store, clock), ran, gate) = (frozen(), Log::new(), Gate::default());
    let (id, heard) = (put(&store, "a"), Log::new());
    let run = worker(&store).handle("a", held(&ran, &gate));
    let run = run.observer(heard.clone()).start();
    ran.wait_for(1);
    clock.advance(HOUR);
    let thief = claim(&store, "a", 1).remove(0);
    gate.open();
    assert_eq!(run.drain(), "1 lost");
    assert_eq!(heard.all(), ["claimed a", "lost a"]);
    assert_eq!(queued(&store, id).lease_end, Some(thief.lease_end));
}

#[test]
fn a_waiting_job_that_was_taken_never_starts() {
    let ((store, _), ran, gate) = (frozen(), Log::new(), Gate::default());
    let (ids, heard) = (put_many(&store, "a", 3), Log::new());
    let run = worker(&store)
        .handle("a", held(&ran, &gate))
        .batch(3)
        .lease(LEASE);
    let run = run.observer(heard.clone()).until(Until::Empty).start();
    ran.wait_for(1);
    let _ = store.cancel(ids[1], true).unwrap();
    heard.wait_for_line("lost a");
    gate.open();
    assert_eq!(run.join(), "2 done, 1 lost");
    assert_eq!(ran.all(), ["a0", "a2"]);
}
