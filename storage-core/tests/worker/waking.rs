//! When an idle worker wakes, and when a run ends by itself.

use crate::support::*;

#[test]
fn an_idle_worker_only_lists_itself_and_wakes_at_each_put() {
    let ((store, _), ran) = (frozen(), Log::new());
    let spy = Spy::on(&store);
    let run = worker(&spy).handle("a", record(&ran)).start();
    put(&store, "other");
    spy.assert_rests();
    assert_eq!((spy.writes.begun(), spy.statuses.begun()), (0, 1));
    for count in 1..=200 {
        put(&store, "a");
        ran.wait_for(count);
    }
    spy.assert_rests();
    assert_eq!(run.drain(), "200 done");
}

#[test]
fn until_idle_leaves_what_is_not_available() {
    let (store, _) = frozen();
    put_many(&store, "a", 3);
    claim(&store, "a", 1);
    store.put(NewJob::new("a", "").due(HOUR)).unwrap();
    put(&store, "paused");
    store.pause("paused").unwrap();
    let run = worker(&store)
        .handle("a", succeed)
        .handle("paused", succeed);
    assert_eq!(run.until(Until::Idle).start().join(), "2 done");
}

#[test]
fn a_run_after_run_due_starts_at_once() {
    let (store, _) = frozen();
    let mut worker = worker(&store)
        .handle("a", succeed)
        .until(Until::Empty)
        .built();
    assert_eq!(run_due(&mut worker), "");
    put(&store, "a");
    assert_eq!(Started::new(worker).join(), "1 done");
}
