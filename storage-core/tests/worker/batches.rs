//! Handlers that take several jobs in one call.

use std::time::Duration;

use crate::support::*;

type Jobs = Vec<(Payload, Context)>;

/// A handler that logs each call's size, and finishes its jobs.
fn sizes(log: &Log<usize>) -> impl Fn(Jobs) -> BatchResult + use<> {
    let log = log.clone();
    move |jobs| {
        log.push(jobs.len());
        Ok(jobs
            .iter()
            .map(|(_, context)| (context.id(), Ok(())))
            .collect())
    }
}

fn put_sized(store: &MemoryStore, sizes: &[usize]) {
    let jobs = sizes.iter().map(|&size| NewJob::new("a", vec![0; size]));
    store.put_all(jobs).unwrap();
}

#[test]
fn by_default_a_call_has_100_jobs_which_it_reserves_itself() {
    let ((store, _), calls) = (frozen(), Log::new());
    let (spy, limits) = (Spy::on(&store), BatchLimits::default());
    assert_eq!(
        (limits.jobs, limits.bytes, limits.wait),
        (100, 4_194_304, millis(25))
    );
    put_many(&store, "a", 250);
    let run = worker(&spy).handle_batch("a", limits, sizes(&calls));
    assert_eq!(run.until(Until::Empty).start().join(), "250 done");
    assert_eq!((calls.all(), spy.writes.begun()), (vec![100, 100, 50], 4));
}

#[test]
fn a_call_keeps_to_its_bytes_unless_one_job_has_more() {
    let ((store, _), calls) = (frozen(), Log::new());
    put_sized(&store, &[4, 6, 5, 6, 11, 3, 3, 4]);
    let limits = BatchLimits::new(100, 10, HOUR);
    let run = worker(&store).handle_batch("a", limits, sizes(&calls));
    assert_eq!(run.until(Until::Empty).start().join(), "8 done");
    assert_eq!(calls.all(), [2, 1, 1, 1, 3]);
}

#[test]
fn with_no_bytes_each_job_goes_alone() {
    let ((store, _), calls) = (frozen(), Log::new());
    put_sized(&store, &[1, 1]);
    let worker = worker(&store).handle_batch("a", BatchLimits::new(9, 0, HOUR), sizes(&calls));
    assert_eq!(
        (worker.run_due(), calls.all()),
        ("2 done".into(), vec![1, 1])
    );
}

#[test]
fn a_batch_reserves_only_what_it_lacks() {
    let ((store, _), calls, gate) = (frozen(), Log::new(), Gate::default());
    let (handler, inner) = (sizes(&calls), gate.clone());
    let run = worker(&store).handle_batch("a", BatchLimits::new(3, 99, HOUR), move |jobs| {
        (handler(jobs), inner.pass()).0
    });
    let run = run.start();
    put(&store, "a");
    eventually("it is reserved", || processing(&store) == 1);
    put_many(&store, "a", 5);
    assert_eq!((calls.wait_for(1), processing(&store)), (vec![3], 3));
    gate.open();
    calls.wait_for(2);
    assert_eq!(run.drain(), "6 done");
}

#[test]
fn a_batch_that_fills_holds_up_no_other_kind_and_is_released_by_a_drain() {
    let ((store, _), calls, ran) = (frozen(), Log::new(), Log::new());
    put_many(&store, "a", 2);
    let run = worker(&store).handle_batch("a", BatchLimits::new(9, 99, HOUR), sizes(&calls));
    let run = run.handle("b", record(&ran)).start();
    eventually("they are reserved", || processing(&store) == 2);
    put(&store, "b");
    ran.wait_for(1);
    assert_eq!(run.drain(), "1 done");
    assert_eq!((calls.len(), processing(&store)), (0, 0));
}

#[test]
fn run_due_does_not_wait_for_a_batch_to_fill() {
    let ((store, _), calls) = (frozen(), Log::new());
    put_many(&store, "a", 7);
    let limits = BatchLimits::new(5, 99, Duration::MAX);
    assert_eq!(
        worker(&store)
            .handle_batch("a", limits, sizes(&calls))
            .run_due(),
        "7 done"
    );
    assert_eq!(calls.all(), [5, 2]);
}

#[test]
fn each_job_has_its_own_outcome_and_a_missing_one_is_a_failure() {
    let (store, _) = frozen();
    let (ids, stranger) = (put_many(&store, "a", 7), put(&store, "other"));
    let given = ids.clone();
    let worker = worker(&store).handle_batch("a", BatchLimits::default(), move |_| {
        Ok(vec![
            (given[3], Err(Failure::defer(HOUR))),
            (given[2], Err(Failure::permanent("gone"))),
            (given[1], Err("again".into())),
            (given[0], Ok(())),
            (stranger, Ok(())),
            (given[5], Ok(())),
            (given[5], Err("second thoughts".into())),
            (given[6], Err("first thoughts".into())),
            (given[6], Ok(())),
        ])
    });
    assert_eq!(worker.run_due(), "1 done, 4 retried, 1 deferred, 1 dead");
    assert_eq!(deaths(&store), [(ids[2], "gone".into())]);
    let errors = [1, 4, 5, 6].map(|n| last_error(&store, ids[n]));
    let missing = "the batch handler gave it no outcome";
    assert_eq!(
        errors,
        ["again", missing, "second thoughts", "first thoughts"]
    );
    assert_eq!(queued(&store, stranger).job.attempts, 0);
}

#[test]
fn an_error_a_panic_or_a_timeout_fails_the_whole_call() {
    let late = |jobs: Jobs| {
        jobs[0].1.wait_for_cancellation(HOUR);
        sizes(&Log::new())(jobs)
    };
    type Handler = fn(Jobs) -> BatchResult;
    let cases: [(Handler, _, _); 3] = [
        (|_| Err("down")?, HOUR, "down"),
        (|_| panic!("oops"), HOUR, "the handler panicked: oops"),
        (late, millis(5), "the handler timed out after 5ms"),
    ];
    for (handler, timeout, error) in cases {
        let (store, _) = frozen();
        let ids = put_many(&store, "a", 2);
        let worker = worker(&store).handle_batch("a", BatchLimits::default(), handler);
        assert_eq!(worker.timeout(timeout).run_due(), "2 retried");
        assert_eq!([0, 1].map(|n| last_error(&store, ids[n])), [error; 2]);
    }
}

#[test]
fn a_batch_still_waits_if_the_job_that_it_holds_back_could_not_join_it() {
    for follower in [NewJob::new("other", ""), NewJob::new("a", "").due(DAY)] {
        let ((store, _), calls) = (frozen(), Log::new());
        let jobs = [NewJob::new("a", ""), follower];
        store
            .put_all(jobs.map(|job| job.ordering_key("k")))
            .unwrap();
        let limits = BatchLimits::new(2, usize::MAX, HOUR);
        let run = worker(&store).handle_batch("a", limits, sizes(&calls));
        let run = run.start();
        eventually("the first claim", || processing(&store) == 1);
        linger();
        put(&store, "a");
        assert_eq!(calls.wait_for(1), [2]);
        run.drain();
    }
}
