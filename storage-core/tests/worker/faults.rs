//! A store that fails.

use conformance::{Fault, Faults, Faulty};

use crate::support::*;

#[test]
fn an_outcome_outlives_a_store_that_cannot_be_written() {
    use ErrorKind::*;
    for kind in [Busy, TimedOut, Full, Unavailable, Conflict, Other] {
        let ((store, _), ran, gate) = (frozen(), Log::new(), Gate::default());
        let (spy, heard) = (Spy::on(&store), Log::new());
        put(&store, "a");
        let run = worker(&spy).handle("a", held(&ran, &gate));
        let run = run.observer(heard.clone()).until(Until::Empty).start();
        ran.wait_for(1);
        spy.writes.refuse(kind);
        gate.open();
        eventually("three errors", || {
            heard.count(&format!("error {kind:?}")) >= 3
        });
        assert!(run.control.is_ready());
        spy.writes.refuse(None);
        assert_eq!(run.join(), "1 done");
        assert_eq!((ran.len(), heard.count("done a")), (1, 1));
    }
}

#[test]
fn a_store_that_no_retry_can_mend_ends_the_run() {
    use ErrorKind::*;
    for kind in [Corrupt, NotMigrated, SchemaTooNew, ReadOnly, Misuse] {
        for fails_reads in [false, true] {
            let ((store, _), heard) = (frozen(), Log::new());
            let spy = Spy::on(&store);
            put(&store, "a");
            [&spy.writes, &spy.reads][usize::from(fails_reads)].refuse(kind);
            let run = worker(&spy)
                .handle("a", succeed)
                .observer(heard.clone())
                .start();
            assert_eq!(run.result().unwrap_err().kind(), kind);
            assert_eq!(heard.all(), [format!("error {kind:?}")]);
        }
    }
}

#[test]
fn outcomes_are_saved_while_every_claim_fails() {
    let ((store, _), ran, gate) = (frozen(), Log::new(), Gate::default());
    let (faulty, ids) = (Faulty::new(store.clone()), put_many(&store, "a", 2));
    let run = worker(&faulty).handle("a", held(&ran, &gate));
    let run = run.until(Until::Empty).start();
    ran.wait_for(1);
    faulty.inject(Faults::until_healed(Fault::Full).only_claims());
    gate.open();
    eventually("the first is saved", || {
        store.job(ids[0]).unwrap().is_none()
    });
    assert!(faulty.injected(Fault::Full) > 0);
    assert_eq!(queued(&store, ids[1]).job.attempts, 0);
    faulty.heal();
    assert_eq!(run.join(), "2 done");
}

#[test]
fn after_an_unknown_commit_each_job_runs_and_is_counted_once() {
    for fault in [Fault::UnknownCommitted, Fault::UnknownRolledBack] {
        let ((store, _), ran, gate) = (frozen(), Log::new(), Gate::default());
        let (faulty, heard) = (Faulty::new(store.clone()), Log::new());
        put(&store, "a");
        let run = worker(&faulty).handle("a", held(&ran, &gate));
        let run = run.observer(heard.clone()).until(Until::Empty).start();
        ran.wait_for(1);
        faulty.inject(Faults::next(2, fault));
        gate.open();
        assert_eq!(run.join(), "1 done");
        let unknown = "error CommitUnknown";
        assert_eq!(heard.all(), ["claimed a", unknown, unknown, "done a"]);
    }
}

#[test]
fn an_unknown_commit_does_not_hide_a_lost_lease() {
    let ((store, _), ran, gate) = (frozen(), Log::new(), Gate::default());
    let (faulty, id) = (Faulty::new(store.clone()), put(&store, "a"));
    let run = worker(&faulty).handle("a", held(&ran, &gate));
    let run = run.until(Until::Empty).start();
    ran.wait_for(1);
    let _ = store.cancel(id, true).unwrap();
    faulty.inject(Faults::next(1, Fault::UnknownCommitted));
    gate.open();
    assert_eq!(run.join(), "1 lost");
}

#[test]
fn a_claim_of_unknown_outcome_runs_only_if_it_committed() {
    for (fault, tally, between) in [
        (Fault::UnknownCommitted, "1 done", &[][..]),
        (
            Fault::UnknownRolledBack,
            "1 done, 1 lost",
            &["claimed a", "lost a"],
        ),
        (Fault::Busy, "1 done", &[]),
    ] {
        let ((store, _), ran, heard) = (frozen(), Log::new(), Log::new());
        let faulty = Faulty::new(store.clone());
        put(&store, "a");
        faulty.inject(Faults::next(1, fault));
        let run = worker(&faulty)
            .handle("a", record(&ran))
            .observer(heard.clone());
        assert_eq!(run.until(Until::Empty).start().join(), tally);
        assert_eq!(ran.all(), ["a"]);
        assert_eq!(
            heard.all()[1..],
            [between, &["claimed a", "done a"]].concat()
        );
    }
}

#[test]
fn under_random_faults_every_job_succeeds_exactly_once() {
    for seed in 0..8 {
        let ((store, _), ran) = (frozen(), Log::new());
        let (faulty, ids) = (Faulty::new(store.clone()), put_many(&store, "a", 200));
        faulty.inject(Faults::random(seed, 0.3));
        let runs = [1, 7].map(|batch| {
            let ran = ran.clone();
            let worker = worker(&faulty).handle("a", move |payload, context| {
                if payload.ends_with(b"0") && context.attempt() == 1 {
                    return Err(Failure::retry_at(millis(0), "once more"));
                }
                ran.push(context.id());
                Ok(())
            });
            let worker = worker.concurrency(3).batch(batch).lease(millis(30));
            worker.until(Until::Empty).start()
        });
        let reports = runs.map(|run| run.result().unwrap());
        assert_eq!(reports[0].done + reports[1].done, 200, "seed {seed}");
        assert_eq!(ran.sorted(), ids, "seed {seed}");
        assert!(faulty.injected_total() > 0);
    }
}

#[test]
fn run_due_returns_the_error_and_goes_on_when_called_again() {
    let (store, _) = frozen();
    let faulty = Faulty::new(store.clone());
    put(&store, "a");
    let inner = faulty.clone();
    let handler = move |_, _| Ok(inner.inject(Faults::next(2, Fault::Full)));
    let mut worker = worker(&faulty).handle("a", handler).built();
    for _ in 0..2 {
        assert_eq!(worker.run_due().unwrap_err().kind(), ErrorKind::Full);
    }
    assert_eq!(run_due(&mut worker), "1 done");
}
