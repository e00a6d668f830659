//! Kinds that compete for one worker.

use storage_core::Priority;

use crate::support::*;

/// The order in which one slot runs kinds whose names are one letter, as a word.
fn order(store: &MemoryStore, kinds: &[&str]) -> String {
    let ran = Log::new();
    let handle = |builder: WorkerBuilder<_>, kind: &&str| builder.handle(*kind, record(&ran));
    kinds.iter().fold(worker(store), handle).run_due();
    ran.all().iter().map(|payload| &payload[..1]).collect()
}

#[test]
fn one_job_does_not_wait_behind_another_kinds_backlog() {
    let backlog = if is_full_size() { 100_000 } else { 3000 };
    let (store, _) = frozen();
    put_many(&store, "busy", backlog);
    put(&store, "rare");
    for batch in [1, 32] {
        let (ran, gate) = (Log::new(), Gate::default());
        let run = worker(&store)
            .handle("busy", record(&ran))
            .handle("rare", held(&ran, &gate));
        let run = run.batch(batch).start();
        ran.wait_for_line("rare");
        assert_eq!(ran.len(), batch + 1);
        run.control.drain();
        gate.open();
        run.join();
        put(&store, "rare");
    }
}

#[test]
fn busy_kinds_take_turns() {
    let (store, _) = frozen();
    for (kind, count) in [("a", 6), ("b", 3), ("c", 3)] {
        put_many(&store, kind, count);
    }
    assert_eq!(order(&store, &["a", "b", "c"]), "abacaabacabc");
}

#[test]
fn a_kind_that_was_idle_gets_its_turn_within_a_few_rounds() {
    for arrives_at in 0..8 {
        let ((store, _), ran) = (frozen(), Log::new());
        put_many(&store, "busy", 20);
        let (inner, log) = (store.clone(), ran.clone());
        let worker = worker(&store)
            .handle("rare", record(&ran))
            .handle("busy", move |_, _| {
                if log.len() == arrives_at {
                    put(&inner, "rare");
                }
                Ok(log.push(String::new()))
            });
        assert_eq!(worker.run_due(), "21 done");
        let place = ran.all().iter().position(|payload| payload == "rare");
        // An idle kind is asked after every third claim.
        assert_eq!(place, Some(arrives_at.next_multiple_of(3) + 1));
    }
}

#[test]
fn turns_never_override_priorities() {
    let (store, _) = frozen();
    for (kind, priority) in [
        ("l", Priority::Low),
        ("n", Priority::Normal),
        ("h", Priority::High),
    ] {
        store
            .put_all(vec![NewJob::new(kind, kind).priority(priority); 5])
            .unwrap();
    }
    assert_eq!(order(&store, &["h", "l", "n"]), "hhhhhnnnnnlllll");
}

#[test]
fn a_capped_kind_leaves_the_other_slots_to_the_rest() {
    for batch in [1, 10] {
        let ((store, _), ran, gate) = (frozen(), Log::new(), Gate::default());
        let spy = Spy::on(&store);
        put_many(&store, "capped", 20);
        let run = worker(&spy).handle(Route::raw("capped").concurrency(2), held(&ran, &gate));
        let run = run
            .handle("free", held(&ran, &gate))
            .concurrency(5)
            .batch(batch);
        let run = run.until(Until::Empty).start();
        ran.wait_for(2);
        spy.assert_rests();
        assert_eq!((ran.len(), processing(&store)), (2, batch.max(2) as u64));

        put_many(&store, "free", 20);
        ran.wait_for(5);
        spy.assert_rests();
        assert_eq!(
            ran.sorted(),
            ["capped0", "capped1", "free0", "free1", "free2"]
        );
        gate.open();
        assert_eq!(run.join(), "40 done");
    }
}
