//! Retention of unique keys and dead letters.

use storage_core::{ErrorText, Verdict};

use crate::support::*;

fn keyed(key: &str) -> NewJob {
    NewJob::new("a", "").unique_key(key)
}

/// Kills every job called `a`.
fn bury(store: &MemoryStore) {
    while !queue(store).is_empty() {
        let die =
            |job: &storage_core::LeasedJob| job.lease().settle(Verdict::Dead(ErrorText::new("no")));
        let deaths: Vec<_> = claim(store, "a", 1000).iter().map(die).collect();
        store.write(|tx| tx.settle(&deaths)).unwrap();
    }
}

fn dead(store: &MemoryStore) -> u64 {
    store.stats().unwrap().counts.dead
}

#[test]
fn nothing_is_pruned_unless_asked() {
    let (store, clock) = frozen();
    let _ = store
        .cancel(store.put(keyed("gone")).unwrap().id, false)
        .unwrap();
    put(&store, "a");
    bury(&store);
    clock.advance(DAY * 1000);
    let every = Schedule::every("s", HOUR, NewJob::new("tick", "")).unwrap();
    worker(&store).dispatch_fanout().schedule(every).run_due();
    assert_eq!(
        (dead(&store), store.put(keyed("gone")).unwrap().created),
        (1, false)
    );
}

#[test]
fn keys_are_pruned_at_their_age_once_their_jobs_are_gone() {
    let (store, clock) = frozen();
    store
        .put_all([keyed("old"), keyed("queued").due(DAY * 2)])
        .unwrap();
    clock.advance(millis(1));
    store.put(keyed("young")).unwrap();
    assert_eq!(worker(&store).handle("a", succeed).run_due(), "2 done");
    clock.advance(DAY - millis(1));
    worker(&store).retain_keys(DAY).run_due();
    let created = ["old", "queued", "young"].map(|key| store.put(keyed(key)).unwrap().created);
    assert_eq!(created, [true, false, false]);
}

#[test]
fn dead_letters_are_purged_at_their_age_and_free_their_keys() {
    let (store, clock) = frozen();
    for key in ["old", "young"] {
        store.put(keyed(key)).unwrap();
        bury(&store);
        clock.advance(millis(1));
    }
    clock.advance(DAY - millis(2));
    worker(&store)
        .retain_dead_letters(DAY)
        .retain_keys(HOUR)
        .run_due();
    assert_eq!(dead(&store), 1);
    let created = ["old", "young"].map(|key| store.put(keyed(key)).unwrap().created);
    assert_eq!(created, [true, false]);
}

#[test]
fn a_sweep_comes_once_a_minute_or_when_the_clock_steps_back() {
    let (store, clock) = frozen();
    let mut worker = worker(&store).retain_dead_letters(millis(0)).built();
    let start = clock.now().as_millis();
    for (offset, left) in [(0, 0), (0, 1), (59_999, 2), (60_000, 0), (59_999, 0)] {
        clock.set(storage_core::Timestamp::clamped(start + offset));
        put(&store, "a");
        bury(&store);
        run_due(&mut worker);
        assert_eq!(dead(&store), left, "at {offset}");
    }
}

#[test]
fn a_long_purge_goes_in_bounded_batches_between_rounds() {
    let (store, clock) = frozen();
    put_many(&store, "a", 1600);
    bury(&store);
    clock.advance(DAY);
    put(&store, "b");
    let (inner, left) = (store.clone(), Log::new());
    let log = left.clone();
    let worker = worker(&store).handle("b", move |_, _| Ok(log.push(dead(&inner))));
    assert_eq!(worker.retain_dead_letters(DAY).run_due(), "1 done");
    assert!(left.all()[0] >= 1100, "the job waited for the purge");
    assert_eq!(dead(&store), 0);
}
