//! What a running job reports.

use storage_core::Progress;
use storage_core::backend::ReadRecords;

use crate::support::*;

fn progress(store: &MemoryStore, id: JobId) -> Option<(u64, u64, String)> {
    let Progress {
        count, total, text, ..
    } = found(store, id).progress?;
    Some((count, total, text))
}

#[test]
fn the_latest_report_is_saved_while_the_job_runs_and_goes_with_its_attempt() {
    let ((store, _), gate) = (frozen(), Gate::default());
    let (id, spy, held) = (put(&store, "a"), Spy::on(&store), gate.clone());
    let running = worker(&spy).unlisted().handle("a", move |_, context| {
        for count in 1..=10_000 {
            context.set_progress(count, 20_000, "two\nlines");
        }
        held.pass();
        Err(Failure::defer(HOUR))
    });
    let running = running.start();
    let latest = Some((10_000, 20_000, "two lines".to_owned()));
    eventually("it is saved", || progress(&store, id) == latest);
    assert!(spy.statuses.begun() < 10, "{} writes", spy.statuses.begun());

    gate.open();
    assert_eq!(running.drain(), "1 deferred");
    assert_eq!(progress(&store, id), None);
    assert_eq!(store.read(|tx| tx.range(&[0], &[0xff], 9)).unwrap(), []);
}

#[test]
fn a_worker_that_has_lost_its_lease_shows_no_progress() {
    let ((store, clock), gate) = (frozen(), Gate::default());
    let (id, held) = (put(&store, "a"), gate.clone());
    let running = worker(&store).lease(HOUR).handle("a", move |_, context| {
        context.set_progress(1, 0, "stale");
        Ok(held.pass())
    });
    let running = running.start();
    eventually("it is saved", || progress(&store, id).is_some());
    clock.advance(HOUR);
    assert_eq!(claim(&store, "a", 1).len(), 1);
    assert_eq!(progress(&store, id), None);
    gate.open();
    assert_eq!(running.drain(), "1 lost");
}
