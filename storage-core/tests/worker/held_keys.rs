//! Every way in which a job fails for good makes it hold its key.

use storage_core::{Blocker, OnWaiting};

use crate::support::*;

fn put_pair(store: &MemoryStore, name: &str) -> JobId {
    let job = |payload| NewJob::new(name, payload).ordering_key("k");
    store.put_all([job("head"), job("follower")]).unwrap()[0].id
}

#[track_caller]
fn assert_stopped(store: &MemoryStore, id: JobId, why: &str) {
    assert_eq!(queued(store, id).blocked_by, Some(Blocker::Stopped));
    assert!(
        last_error(store, id).contains(why),
        "{}",
        last_error(store, id)
    );
    let counts = store.stats().unwrap().counts;
    assert_eq!((counts.blocked, counts.dead), (2, 0));
}

#[test]
fn the_last_attempt_does_and_a_run_gives_it_one_more() {
    let (store, _) = frozen();
    let id = put_pair(&store, "a");
    let route = Route::raw("a").hold_key().max_attempts(1);
    let mut worker = worker(&store).handle(route, fail).build().unwrap();
    for attempts in [1, 2] {
        assert_eq!(run_due(&mut worker), "1 retried");
        assert_stopped(&store, id, "no luck");
        assert_eq!(queued(&store, id).job.attempts, attempts);
        let _ = store.run_now(id).unwrap();
    }
}

#[test]
fn a_job_that_kills_its_workers_does() {
    let (store, clock) = frozen();
    let id = put_pair(&store, "a");
    for _ in 0..5 {
        claim(&store, "a", 1);
        clock.advance(DAY);
    }
    run_due(
        &mut worker(&store)
            .handle(Route::raw("a").hold_key(), succeed)
            .build()
            .unwrap(),
    );
    assert_stopped(&store, id, "poison");
}

#[cfg(feature = "serde")]
#[test]
fn a_payload_that_does_not_decode_does() {
    #[derive(serde::Serialize, serde::Deserialize)]
    struct Typed(u32);
    impl TypedJob for Typed {
        const NAME: &str = "a";
    }

    let (store, _) = frozen();
    let id = put_pair(&store, "a");
    run_due(
        &mut worker(&store)
            .handle(Typed::route().hold_key(), succeed)
            .build()
            .unwrap(),
    );
    assert_stopped(&store, id, "expected");
}

#[test]
fn a_coalescing_put_queues_behind_a_stopped_job_and_an_expiry_ends_it() {
    let (store, clock) = frozen();
    let job = || {
        NewJob::new("a", "")
            .ordering_key("k")
            .coalesce("c", OnWaiting::Replace)
    };
    let id = store.put(job().expires(HOUR)).unwrap().id;
    let route = Route::raw("a").hold_key().max_attempts(1);
    let mut worker = worker(&store).handle(route, fail).build().unwrap();
    run_due(&mut worker);
    let successor = store.put(job().due(DAY)).unwrap().id;
    assert_stopped(&store, id, "no luck");

    clock.advance(HOUR);
    run_due(&mut worker);
    assert_eq!(
        (deaths(&store)[0].0, queued(&store, successor).blocked_by),
        (id, None)
    );
}
