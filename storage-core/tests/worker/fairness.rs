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
    let place = order(&store, &["busy", "rare"]).find('r');
    assert!(place.is_some_and(|place| place <= 20), "{place:?}");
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
