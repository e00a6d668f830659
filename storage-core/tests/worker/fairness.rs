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
