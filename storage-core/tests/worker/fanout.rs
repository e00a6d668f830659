//! Dispatching events, and handling their deliveries.

use conformance::{Faults, Faulty};
use storage_core::{Delivery, Event, Target};

use crate::support::*;

fn event(id: &str, targets: usize) -> Event {
    let targets =
        (0..targets).map(|n| Target::new("hook", n.to_string()).snapshot(format!("url{n}")));
    Event::new(id, "placed", "body").targets(targets)
}

fn hooks() -> Route<Delivery> {
    Route::deliveries("hook", "placed", 1)
}

#[test]
fn of_three_targets_only_the_one_that_fails_is_retried() {
    let ((store, clock), seen) = (frozen(), Log::new());
    store.publish(event("e", 3)).unwrap();
    let log = seen.clone();
    let worker = worker(&store)
        .dispatch_fanout()
        .handle(hooks(), move |delivery, context| {
            let fails = delivery.target.id == "1" && context.attempt() == 1;
            log.push(delivery);
            if fails { Err("down".into()) } else { Ok(()) }
        });
    let mut worker = worker.built();
    assert_eq!(run_due(&mut worker), "2 done, 1 retried");
    clock.advance(HOUR);
    assert_eq!(run_due(&mut worker), "1 done");

    let seen = seen.all();
    let urls = seen.iter().map(|delivery| text(&delivery.target.snapshot));
    assert_eq!(Vec::from_iter(urls), ["url0", "url1", "url2", "url1"]);
    assert_eq!(seen[3], seen[1]);
    assert_eq!(
        (&*seen[0].event.id, &*seen[0].event.payload),
        ("e", &b"body"[..])
    );
    assert_eq!(queue(&store), []);
}

#[test]
fn a_worker_dispatches_only_if_asked() {
    let (store, _) = frozen();
    store.publish(event("e", 3)).unwrap();
    assert_eq!(worker(&store).handle(hooks(), succeed).run_due(), "");
    assert_eq!(queue(&store).len(), 1);
    assert_eq!(
        worker(&store)
            .dispatch_fanout()
            .until(Until::Idle)
            .start()
            .join(),
        ""
    );
    assert_eq!(queue(&store).len(), 3);
}

#[test]
fn dispatch_goes_on_while_every_slot_is_taken() {
    let ((store, _), ran, gate) = (frozen(), Log::new(), Gate::default());
    put(&store, "a");
    let run = worker(&store)
        .dispatch_fanout()
        .handle("a", held(&ran, &gate))
        .start();
    ran.wait_for(1);
    store.publish(event("e", 3)).unwrap();
    eventually("three deliveries", || {
        store.stats().unwrap().counts.available == 3
    });
    gate.open();
    assert_eq!(run.drain(), "1 done");
}

#[test]
fn each_target_gets_one_delivery_from_two_dispatchers_on_a_failing_store() {
    let ((store, _), seen) = (frozen(), Log::new());
    let faulty = Faulty::new(store.clone());
    store.publish(event("e", 2100)).unwrap();
    faulty.inject(Faults::random(7, 0.3));
    let runs = [seen.clone(), seen.clone()].map(|log| {
        let handler = move |delivery: Delivery, _| Ok(log.push(delivery.target.id.parse::<u32>()?));
        let worker = worker(&faulty).dispatch_fanout().handle(hooks(), handler);
        worker
            .batch(200)
            .lease(millis(60))
            .until(Until::Empty)
            .start()
    });
    runs.into_iter().for_each(|run| drop(run.join()));
    assert_eq!(seen.sorted(), Vec::from_iter(0..2100));
    assert_eq!(queue(&store), []);
}

#[test]
fn a_job_that_only_has_a_deliverys_name_dies_unrun() {
    let (store, _) = frozen();
    put(&store, "fanout.hook.placed");
    assert_eq!(worker(&store).handle(hooks(), succeed).run_due(), "1 dead");
    assert!(deaths(&store)[0].1.contains("is not a fan-out delivery"));
}
