//! Handlers that finish their job in their own transaction.

use conformance::{Fault, Faults, Faulty};
use storage_memory::MemoryTx;

use crate::support::*;

/// The handler's effect is a job that no worker takes.
fn write_effect(payload: Payload, _: Context, tx: &mut MemoryTx) -> HandlerResult {
    tx.put(NewJob::new("effect", &payload[..]))?;
    Ok(())
}

fn effects(store: &MemoryStore) -> Vec<String> {
    let jobs = queue(store).into_iter().map(|row| row.job);
    let effects = jobs.filter(|job| job.kind.name().as_str() == "effect");
    effects.map(|job| text(&job.payload)).collect()
}

#[test]
fn the_effect_and_the_outcome_commit_together() {
    let ((store, _), heard) = (frozen(), Log::new());
    let (spy, id) = (Spy::on(&store), put(&store, "a"));
    spy.writes.gate.admit(2);
    let run = worker(&spy).handle_in_transaction("a", write_effect);
    let run = run.observer(heard.clone()).start();
    assert_eq!(heard.wait_for(2), ["claimed a", "done a"]);
    assert_eq!(
        (effects(&store), store.job(id).unwrap()),
        (vec!["a".into()], None)
    );
    spy.writes.gate.open();
    assert_eq!(run.drain(), "1 done");
}

#[test]
fn a_follow_up_runs_in_the_same_pass() {
    let (store, _) = frozen();
    put_many(&store, "a", 2);
    let worker = worker(&store).handle_in_transaction("a", write_effect);
    assert_eq!(worker.handle("effect", succeed).run_due(), "4 done");
}

#[test]
fn a_failure_a_panic_or_a_timeout_commits_nothing() {
    let (store, _) = frozen();
    put_many(&store, "a", 4);
    let late = put(&store, "late");
    let handler = |payload: Payload, context: Context, tx: &mut MemoryTx| {
        write_effect(payload.clone(), context.clone(), tx)?;
        match &payload[..] {
            b"a0" => Err("no".into()),
            b"a1" => Err(Failure::permanent("no")),
            b"a2" => Err(Failure::defer(HOUR)),
            b"a3" => panic!("no"),
            _ => Ok(_ = context.wait_for_cancellation(HOUR)),
        }
    };
    let worker = worker(&store).handle_in_transaction("a", handler);
    let worker = worker.handle_in_transaction(Route::raw("late").timeout(millis(500)), handler);
    assert_eq!(worker.run_due(), "3 retried, 1 deferred, 1 dead");
    assert_eq!(
        last_error(&store, late),
        "the handler timed out after 500ms"
    );
    assert!(effects(&store).is_empty());
}

#[test]
fn a_stale_holder_commits_nothing() {
    let (store, clock) = frozen();
    let (spy, id) = (Spy::on(&store), put(&store, "a"));
    spy.writes.gate.admit(1);
    let run = worker(&spy).handle_in_transaction("a", write_effect);
    let run = run.until(Until::Idle).start();
    eventually("the handler waits for the lock", || spy.writes.begun() == 2);
    clock.advance(HOUR);
    let thief = claim(&store, "a", 1).remove(0);
    spy.writes.gate.open();
    assert_eq!(run.join(), "1 lost");
    assert!(effects(&store).is_empty());
    assert_eq!(queued(&store, id).job, thief.job);
}

#[test]
fn a_store_that_fails_the_commit_costs_no_attempt() {
    for (fault, error, tally, commits) in [
        (Fault::Busy, "error Busy", "1 deferred", 0),
        (Fault::Full, "error Full", "1 deferred", 0),
        (
            Fault::UnknownRolledBack,
            "error CommitUnknown",
            "1 deferred",
            0,
        ),
        (Fault::UnknownCommitted, "error CommitUnknown", "1 done", 1),
    ] {
        let ((store, clock), heard) = (frozen(), Log::new());
        let faulty = Faulty::new(store.clone());
        put(&store, "a");
        let inner = faulty.clone();
        let failing = worker(&faulty).handle_in_transaction("a", move |payload, context, tx| {
            inner.inject(Faults::next(1, fault));
            write_effect(payload, context, tx)
        });
        assert_eq!(
            failing.max_attempts(1).observer(heard.clone()).run_due(),
            tally
        );
        assert_eq!((heard.count(error), effects(&store).len()), (1, commits));

        clock.advance(secs(1));
        worker(&store)
            .handle_in_transaction("a", write_effect)
            .run_due();
        assert_eq!(effects(&store), ["a"]);
    }
}

#[test]
fn a_transaction_that_can_never_commit_spends_attempts() {
    let (store, _) = frozen();
    let (spy, id) = (Spy::on(&store), put(&store, "a"));
    spy.writes.gate.admit(1);
    let run = worker(&spy).handle_in_transaction("a", write_effect);
    let run = run.until(Until::Idle).start();
    eventually("the handler waits for the lock", || spy.writes.begun() == 2);
    spy.writes.refuse(ErrorKind::Other);
    spy.writes.gate.admit(1);
    eventually("the next round", || spy.writes.begun() == 3);
    spy.writes.refuse(None);
    spy.writes.gate.open();
    assert_eq!(run.join(), "1 retried");
    assert!(last_error(&store, id).contains("refused"));
}

#[test]
fn each_effect_happens_once_under_faults_and_stolen_leases() {
    let (store, clock) = frozen();
    let faulty = Faulty::new(store.clone());
    put_many(&store, "a", 300);
    faulty.inject(Faults::random(3, 0.2));
    let runs = [4, 9].map(|batch| {
        let clock = clock.clone();
        let worker = worker(&faulty).handle_in_transaction("a", move |payload, context, tx| {
            if payload.ends_with(b"7") && context.job().lapses == 0 {
                clock.advance(HOUR);
            }
            write_effect(payload, context, tx)
        });
        let worker = worker
            .concurrency(2)
            .batch(batch)
            .lease(millis(30))
            .max_lapses(u32::MAX);
        worker
            .backoff(Backoff::new(millis(0), millis(0)))
            .until(Until::Empty)
            .start()
    });
    runs.into_iter().for_each(|run| drop(run.join()));
    let mut effects = effects(&store);
    effects.sort_by_key(|effect| effect[1..].parse::<u32>().unwrap());
    assert_eq!(effects, Vec::from_iter((0..300).map(|n| format!("a{n}"))));
}
