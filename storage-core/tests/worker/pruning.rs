//! Workers delete the history that has passed its age.

use storage_core::{HistoryFilter, Paging, PolicyChange, Timestamp};

use crate::support::*;

fn finish(store: &MemoryStore, name: &str, count: usize) -> Vec<JobId> {
    let ids = put_many(store, name, count);
    worker(store).batch(1000).handle(name, succeed).run_due();
    ids
}

/// A worker prunes every name, whatever it handles.
fn prune(store: &MemoryStore) {
    worker(store).handle("unrelated", succeed).run_due();
}

fn is_known(store: &MemoryStore, id: JobId) -> bool {
    store.find_job(id).unwrap().is_some()
}

#[test]
fn each_name_is_kept_for_its_own_age() {
    let (store, clock) = recording();
    store
        .set_policy(PolicyChange::new("brief").history(HOUR))
        .unwrap();
    let ids = [finish(&store, "brief", 1)[0], finish(&store, "long", 1)[0]];
    let known_after = |time| {
        clock.advance(time);
        prune(&store);
        ids.map(|id| is_known(&store, id))
    };
    assert_eq!(known_after(HOUR - millis(1)), [true, true]);
    assert_eq!(known_after(millis(1)), [false, true]);
    assert_eq!(known_after(DAY), [false, false]);
    let tallies = store.history_by_minute(None, Timestamp::MIN..Timestamp::MAX);
    assert_eq!(tallies.unwrap(), []);
}

#[test]
fn a_backlog_is_pruned_in_several_transactions() {
    let (store, clock) = recording();
    finish(&store, "a", 6000);
    clock.advance(DAY * 2);
    let spy = Spy::on(&store);
    worker(&spy)
        .unlisted()
        .handle("unrelated", succeed)
        .run_due();
    assert!(spy.writes.begun() >= 3, "{}", spy.writes.begun());
    let page = store.history(HistoryFilter::all(), Paging::default());
    assert_eq!(page.unwrap().rows, []);
}

#[test]
fn a_history_that_is_turned_off_lasts_for_the_last_age_that_it_had() {
    let unset =
        |store: &MemoryStore, names| store.set_policy(PolicyChange::new(names).history(None));
    for turn_off in [unset, |store: &MemoryStore, names| {
        store.clear_policy(names)
    }] {
        let (store, clock) = frozen();
        store
            .set_policy(PolicyChange::new("a").history(secs(1)))
            .unwrap();
        let id = finish(&store, "a", 1)[0];
        store
            .set_policy(PolicyChange::new("*").history(DAY))
            .unwrap();
        assert!(turn_off(&store, "a").unwrap() && turn_off(&store, "*").unwrap());
        assert!(!is_known(&store, finish(&store, "a", 1)[0]));

        clock.advance(DAY - HOUR);
        prune(&store);
        assert!(is_known(&store, id));
        clock.advance(HOUR);
        prune(&store);
        assert!(!is_known(&store, id));
    }
}

#[test]
fn many_names_take_many_steps_although_nothing_is_due() {
    let (store, _) = recording();
    for number in 0..1000 {
        let _ = store
            .cancel(put(&store, &number.to_string()), false)
            .unwrap();
    }
    let spy = Spy::on(&store);
    worker(&spy).handle("unrelated", succeed).run_due();
    assert!(spy.reads.begun() >= 2 * 20, "{}", spy.reads.begun());
}

#[test]
fn a_queued_job_keeps_its_attempts_past_the_age() {
    let (store, clock) = recording();
    let id = put(&store, "a");
    worker(&store)
        .handle("a", |_, _| Err(Failure::defer(DAY * 90)))
        .run_due();
    clock.advance(DAY * 100);
    prune(&store);
    assert_eq!(found(&store, id).attempt_log.attempts.len(), 1);
}
