//! Waiting for a job's end.

use std::thread;
use std::time::Duration;

use storage_core::{JobOutcome, PolicyChange, Verdict, Waited};

use crate::support::*;

fn outcome(waited: Waited) -> Option<JobOutcome> {
    match waited {
        Waited::Ended(record) => record.outcome(),
        other => panic!("{other:?}"),
    }
}

/// Does `act` once a waiter for `id` has seen it queued, and returns what the waiter learns.
fn wait_through(store: &MemoryStore, id: JobId, act: impl FnOnce()) -> Waited {
    let spy = Spy::on(store);
    thread::scope(|scope| {
        let waiter = scope.spawn(|| spy.wait_for(id, Duration::MAX));
        eventually("it has looked twice", || spy.reads.begun() >= 2);
        act();
        waiter.join().unwrap().unwrap()
    })
}

#[test]
fn a_wait_ends_with_any_end_and_outlasts_a_retry() {
    let (store, _) = recording();
    let run = |handler: fn(Payload, Context) -> HandlerResult| {
        let worker = worker(&store).backoff(Backoff::new(secs(0), secs(0)));
        worker
            .handle("a", handler)
            .until(Until::Empty)
            .start()
            .join();
    };
    let second_time = |_, context: Context| match context.attempt() {
        1 => Err("no luck".into()),
        _ => Ok(()),
    };
    let done = wait_through(&store, put(&store, "a"), || run(second_time));
    let dead = wait_through(&store, put(&store, "a"), || run(fail));
    let id = put(&store, "a");
    let cancelled = wait_through(&store, id, || drop(store.cancel(id, false)));
    assert_eq!(
        [done, dead, cancelled].map(outcome),
        [JobOutcome::Done, JobOutcome::Dead, JobOutcome::Cancelled].map(Some)
    );
}

#[test]
fn a_wait_that_cannot_learn_the_end_returns_at_once() {
    let (store, _) = frozen();
    let id = put(&store, "a");
    let wait = |id| store.wait_for(id, Duration::MAX).unwrap();
    assert_eq!(wait(id), Waited::NotRecorded(found(&store, id)));
    assert_eq!(wait(JobId::from_u128(7)), Waited::Unknown);
    worker(&store).handle("a", succeed).run_due();
    assert_eq!(wait(id), Waited::Unknown);
}

#[test]
fn a_wait_ends_when_its_job_leaves_with_no_record_or_its_history_is_turned_off() {
    let (store, _) = recording();
    let waited = wait_through(&store, put(&store, "a"), || {
        let done = claim(&store, "a", 1)[0].lease().settle(Verdict::Done);
        store.write(|tx| tx.settle(&[done])).unwrap();
    });
    assert!(matches!(waited, Waited::NotRecorded(_)), "{waited:?}");

    let off = || drop(store.set_policy(PolicyChange::new("*").history(None)));
    let waited = wait_through(&store, put(&store, "a"), off);
    assert!(matches!(waited, Waited::NotRecorded(_)), "{waited:?}");
}

#[test]
fn a_wait_times_out_with_the_job_as_it_stands() {
    let (store, _) = recording();
    let id = put(&store, "a");
    let waited = store.wait_for(id, millis(20)).unwrap();
    assert_eq!(waited, Waited::TimedOut(found(&store, id)));
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn many_async_waits_share_one_thread_with_their_worker() {
    let (store, _) = recording();
    let wait = |id| {
        let store = store.clone();
        tokio::spawn(async move { store.wait_for_async(id, PATIENCE).await })
    };
    let waits = Vec::from_iter(put_many(&store, "a", 600).into_iter().map(wait));
    let handler = async |payload: Payload, context: Context| Ok(context.set_result(&payload[..]));
    let worker = worker(&store)
        .handle_async("a", handler)
        .until(Until::Empty);
    worker
        .built()
        .run_async(std::future::pending())
        .await
        .unwrap();
    for (number, wait) in waits.into_iter().enumerate() {
        let Waited::Ended(record) = wait.await.unwrap().unwrap() else {
            panic!("job {number} did not end");
        };
        assert_eq!(text(&record.result.unwrap()), format!("a{number}"));
    }
}
