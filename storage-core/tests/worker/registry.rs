//! The list of workers, and their schedules.

use storage_core::{Kind, WorkerInfo};

use crate::schedules::every;
use crate::support::*;

fn listed(store: &MemoryStore) -> WorkerInfo {
    eventually("it is listed", || !store.workers().unwrap().is_empty());
    store.workers().unwrap().remove(0)
}

fn unattended(store: &MemoryStore) -> Vec<String> {
    let stats = store.stats().unwrap();
    stats
        .unattended()
        .map(|kind| kind.name().to_string())
        .collect()
}

#[test]
fn a_worker_is_listed_before_its_first_claim_and_leaves_when_it_ends() {
    let ((store, clock), seen) = (frozen(), Log::new());
    let (id, inner, log) = (put(&store, "a"), store.clone(), seen.clone());
    let worker = worker(&store)
        .version("1.2.3")
        .concurrency(3)
        .handle(("b", 2), succeed);
    let worker = worker.handle("a", move |_, _| {
        Ok(log.push((inner.workers()?, queued(&inner, id).worker)))
    });
    let worker = worker.until(Until::Empty).built();
    let worker_id = worker.id();
    worker.run().unwrap();

    let (workers, holder) = seen.all().remove(0);
    let [info] = &workers[..] else {
        panic!("{workers:?}")
    };
    assert_eq!((info.identity.id, holder), (worker_id, Some(worker_id)));
    assert_eq!(
        (info.identity.pid, &*info.version),
        (std::process::id(), "1.2.3")
    );
    assert_eq!(
        info.kinds,
        [Kind::new("a", 1).unwrap(), Kind::new("b", 2).unwrap()]
    );
    assert_eq!(
        (info.concurrency, info.last_seen_at, info.is_live),
        (3, clock.now(), true)
    );
    assert_eq!(store.workers().unwrap(), []);
}

#[test]
fn a_silent_worker_shows_as_gone_and_keeps_its_leases() {
    let ((store, clock), log, gate) = (frozen(), Log::new(), Gate::default());
    put_many(&store, "a", 2);
    put(&store, "b");
    assert_eq!(unattended(&store), ["a", "b"]);
    let spy = Spy::on(&store);
    let running = worker(&spy)
        .lease(HOUR)
        .handle("a", held(&log, &gate))
        .start();
    log.wait_for(1);
    assert_eq!(unattended(&store), ["b"]);

    spy.statuses.gate.close();
    clock.advance(secs(30));
    assert!(!listed(&store).is_live);
    assert_eq!(unattended(&store), ["a", "b"]);
    assert_eq!(processing(&store), 1);
    spy.statuses.gate.open();
    gate.open();
    log.wait_for(2);
    assert_eq!(running.drain(), "2 done");
}

#[test]
fn an_unlisted_worker_is_in_no_list_and_on_no_job() {
    let ((store, _), log, gate) = (frozen(), Log::new(), Gate::default());
    let id = put(&store, "a");
    let running = worker(&store)
        .unlisted()
        .handle("a", held(&log, &gate))
        .start();
    log.wait_for(1);
    assert_eq!(
        (store.workers().unwrap(), queued(&store, id).worker),
        (vec![], None)
    );
    gate.open();
    running.drain();
}

#[test]
fn an_operator_sees_the_next_tick_and_can_ask_for_an_extra_run() {
    let ((store, clock), log) = (frozen(), Log::new());
    let refusal = store.run_schedule("s").unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Invalid);

    let start = || {
        worker(&store)
            .schedule(every(HOUR))
            .handle("tick", record(&log))
            .start()
    };
    let running = [start(), start()];
    let next_tick = || {
        let schedule = store.schedules().unwrap().pop();
        schedule.filter(|it| it.live_workers == 2)?.next_tick
    };
    let tick = every(HOUR).next_after(clock.now());
    eventually("the tick is known", || next_tick() == tick);
    let schedule = store.schedules().unwrap().remove(0).schedule;
    assert_eq!([schedule.name.as_str(), &schedule.ticks], ["s", "every 1h"]);

    for runs in 1..=2 {
        store.run_schedule("s").unwrap();
        log.wait_for(runs);
    }
    assert_eq!(next_tick(), tick);
    drop(running.map(Started::drain));
    assert_eq!(log.len(), 2);
}

#[test]
fn a_worker_that_runs_inline_writes_once_for_many_passes_and_leaves_when_it_is_dropped() {
    let (store, _) = frozen();
    let spy = Spy::on(&store);
    let mut worker = worker(&spy).handle("a", succeed).built();
    for _ in 0..5 {
        run_due(&mut worker);
    }
    assert_eq!(
        (listed(&store).identity.id, spy.statuses.begun()),
        (worker.id(), 1)
    );
    drop(worker);
    eventually("it has left", || store.workers().unwrap().is_empty());
}

#[test]
fn a_store_that_stalls_holds_up_neither_a_drain_nor_a_drop() {
    let (store, _) = frozen();
    let spy = Spy::on(&store);
    let mut inline = worker(&spy).handle("a", succeed).built();
    run_due(&mut inline);
    let running = worker(&spy).handle("a", succeed).start();
    eventually("both are listed", || store.workers().unwrap().len() == 2);
    spy.statuses.gate.close();
    drop(inline);
    running.drain();
    assert_eq!(store.workers().unwrap().len(), 2);
    spy.statuses.gate.open();
}
