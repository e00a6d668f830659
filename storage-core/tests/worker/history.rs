//! What a worker records of each job.

use conformance::{Fault, Faults, Faulty};
use storage_core::{
    Event, HistoryFilter, JobOutcome, JobRecord, JobStatus, Paging, PolicyChange, Target,
    Timestamp, limits,
};

use crate::support::*;

/// Its outcome, its attempts and its result, as in `done: retry done = 42`.
fn story(record: &JobRecord) -> String {
    let verdicts = record.attempt_log.attempts.iter();
    let verdicts = String::from_iter(verdicts.map(|it| format!(" {}", it.verdict)));
    let result = record.result.as_ref().map(|it| format!(" = {}", text(it)));
    let outcome = record.outcome().map_or("queued", JobOutcome::as_str);
    format!("{outcome}:{verdicts}{}", result.unwrap_or_default())
}

fn reason(record: JobRecord) -> String {
    match record.status {
        JobStatus::Ended { reason, .. } => reason.unwrap().to_string(),
        queued => panic!("{queued:?}"),
    }
}

/// Runs the due jobs of `a` to their end, with each kind of handler in turn on a new store.
fn with_every_handler(handler: fn(&Context) -> HandlerResult, check: impl Fn(&MemoryStore, JobId)) {
    let kinds: &[&dyn Fn(Builder) -> Builder] = &[
        &|it| it.handle("a", move |_, context| handler(&context)),
        &|it| it.handle_in_transaction("a", move |_, context, _| handler(&context)),
        &|it| {
            it.handle_batch("a", BatchLimits::default(), move |jobs| {
                Ok(jobs.iter().map(|it| (it.1.id(), handler(&it.1))).collect())
            })
        },
        #[cfg(feature = "tokio")]
        &|it| it.handle_async("a", move |_, context| async move { handler(&context) }),
        #[cfg(feature = "tokio")]
        &|it| {
            it.handle_batch_async("a", BatchLimits::default(), move |jobs| async move {
                Ok(jobs.iter().map(|it| (it.1.id(), handler(&it.1))).collect())
            })
        },
    ];
    for with_handler in kinds {
        let (store, _) = recording();
        let id = put(&store, "a");
        let worker = with_handler(worker(&store)).backoff(Backoff::new(secs(0), secs(0)));
        let worker = worker.max_attempts(2).until(Until::Idle).built();
        let worker_id = worker.id();
        Started::on_runtime(worker).join();
        for attempt in found(&store, id).attempt_log.attempts {
            let worker = attempt.worker.unwrap();
            assert_eq!((worker.id, worker.pid), (worker_id, std::process::id()));
        }
        check(&store, id);
    }
}

#[test]
fn every_kind_of_handler_leaves_its_attempts_and_the_last_ones_result() {
    let handler = |context: &Context| {
        context.set_result(format!("try {}", context.attempt()));
        context.set_progress(context.attempt().into(), 2, "step");
        if context.attempt() == 1 {
            Err("no luck".into())
        } else {
            Ok(())
        }
    };
    with_every_handler(handler, |store, id| {
        let record = found(store, id);
        assert_eq!(story(&record), "done: retry done = try 2");
        let errors = record
            .attempt_log
            .attempts
            .iter()
            .map(|it| it.error.as_ref());
        let errors = Vec::from_iter(errors.map(|it| it.map(ToString::to_string)));
        assert_eq!(errors, [Some("no luck".to_owned()), None]);
        assert_eq!(record.progress.unwrap().count, 2);
    });
}

#[test]
fn a_job_that_dies_keeps_its_last_attempt_and_no_result() {
    let handler = |context: &Context| {
        context.set_result("half");
        Err("no luck".into())
    };
    with_every_handler(handler, |store, id| {
        assert_eq!(story(&found(store, id)), "dead: retry dead");
        assert!(reason(found(store, id)).contains("no luck"));
    });
}

#[test]
fn a_result_may_have_a_mebibyte_and_a_larger_one_fails_its_job_for_good() {
    let largest = |context: &Context| Ok(context.set_result(vec![7; limits::RESULT_BYTES]));
    with_every_handler(largest, |store, id| {
        assert_eq!(found(store, id).result.unwrap().len(), 1 << 20);
    });
    let too_large = |context: &Context| Ok(context.set_result(vec![7; limits::RESULT_BYTES + 1]));
    with_every_handler(too_large, |store, id| {
        assert_eq!(story(&found(store, id)), "dead: dead");
        let reason = reason(found(store, id));
        assert!(
            reason.contains("1048577") && reason.contains("1048576"),
            "{reason}"
        );
    });
}

#[test]
fn a_result_that_is_too_large_undoes_its_handlers_writes_and_stops_no_other_job() {
    let (store, _) = recording();
    put_many(&store, "a", 3);
    let worker = worker(&store)
        .batch(3)
        .handle_in_transaction("a", |payload, context, tx| {
            tx.put(NewJob::new("effect", &payload[..]))?;
            Ok(context.set_result(vec![0; if *payload == *b"a1" { 2 << 20 } else { 1 }]))
        });
    assert_eq!(worker.run_due(), "2 done, 1 dead");
    let effects = Vec::from_iter(queue(&store).iter().map(|it| text(&it.job.payload)));
    assert_eq!(effects, ["a0", "a2"]);
}

#[cfg(feature = "serde")]
#[test]
fn a_result_can_be_typed() {
    let (store, _) = recording();
    let id = put(&store, "a");
    let handler = |_, context: Context| Ok(context.set_result_json(&("pages", 3)));
    worker(&store).handle("a", handler).run_due();
    let record = found(&store, id);
    assert_eq!(record.result_as().unwrap(), Some(("pages".to_owned(), 3)));
    assert_eq!(
        record.result_as::<bool>().unwrap_err().kind(),
        ErrorKind::Invalid
    );
}

#[test]
fn a_panic_a_timeout_a_deferral_and_a_stop_are_attempts() {
    let (store, clock) = recording();
    let id = put(&store, "a");
    let patient = |_, context: Context| {
        context.wait_for_cancellation(PATIENCE);
        Err("told to stop".into())
    };
    let base = || worker(&store).backoff(Backoff::new(HOUR, HOUR));
    base().handle("a", |_, _| panic!("a bug")).run_due();
    clock.advance(HOUR);
    base()
        .timeout(millis(5))
        .handle("a", patient)
        .until(Until::Idle)
        .start()
        .join();
    clock.advance(HOUR);
    base()
        .handle("a", |_, _| Err(Failure::defer(HOUR)))
        .run_due();
    clock.advance(HOUR);
    let started = Log::new();
    let log = started.clone();
    let running = base().handle("a", move |it, context| {
        log.push(());
        patient(it, context)
    });
    let running = running.start();
    started.wait_for(1);
    running.control.drain_within(secs(0));
    running.join();

    let record = found(&store, id);
    assert_eq!(story(&record), "queued: retry retry defer release");
    let attempts = &record.attempt_log.attempts;
    assert!(
        attempts[0]
            .error
            .as_ref()
            .unwrap()
            .as_str()
            .contains("a bug")
    );
    assert!(attempts[1].duration >= millis(5));
    assert!(attempts.is_sorted_by_key(|it| it.started_at));
}

#[test]
fn a_job_that_crashes_its_workers_shows_each_lapse() {
    let (store, clock) = recording();
    let id = put(&store, "a");
    for _ in 0..3 {
        claim(&store, "a", 1);
        clock.advance(HOUR);
    }
    assert_eq!(
        worker(&store).max_lapses(2).handle("a", succeed).run_due(),
        "1 dead"
    );
    assert_eq!(story(&found(&store, id)), "dead: lapse lapse lapse");
}

#[test]
fn the_first_5_and_the_last_20_attempts_are_kept() {
    let (store, _) = recording();
    let id = put(&store, "a");
    let worker = worker(&store)
        .max_attempts(40)
        .backoff(Backoff::new(secs(0), secs(0)));
    let long = |_, context: Context| Err(format!("{} {:9999}", context.attempt(), "").into());
    worker.handle("a", long).until(Until::Empty).start().join();

    let log = found(&store, id).attempt_log;
    let expected = Vec::from_iter((1..=5).chain(21..=40));
    assert_eq!(Vec::from_iter(log.numbered().map(|it| it.0)), expected);
    for (number, attempt) in log.numbered().take(24) {
        let error = attempt.error.as_ref().unwrap().as_str();
        assert!(error.starts_with(&format!("{number} ")) && error.len() <= 4096);
    }
    assert_eq!(log.omitted, 15);
}

#[test]
fn the_payload_is_kept_only_where_a_policy_says_so() {
    let (store, _) = recording();
    store
        .set_policy(PolicyChange::new("b").history_payload(true))
        .unwrap();
    let ids = [put(&store, "a"), put(&store, "b")];
    worker(&store)
        .handle("a", succeed)
        .handle("b", succeed)
        .run_due();
    let kept = ids
        .map(|id| found(&store, id))
        .map(|it| (it.has_payload, text(&it.job.payload)));
    assert_eq!(kept, [(false, String::new()), (true, "b".to_owned())]);
}

#[test]
fn a_running_worker_follows_a_new_policy() {
    let (store, _) = frozen();
    let log = Log::new();
    let running = worker(&store)
        .handle("a", succeed)
        .observer(log.clone())
        .start();
    let before = put(&store, "a");
    log.wait_for_line("done a");
    store
        .set_policy(PolicyChange::new("a").history(DAY))
        .unwrap();
    let after = put(&store, "a");
    eventually("both are done", || log.count("done a") == 2);
    running.drain();
    assert_eq!(store.find_job(before).unwrap(), None);
    assert_eq!(story(&found(&store, after)), "done: done");
}

#[test]
fn deliveries_are_recorded_and_their_event_is_not() {
    let (store, _) = recording();
    let event = Event::new("1", "paid", "").targets([Target::new("hook", "x")]);
    let id = store.publish(event).unwrap().id;
    let worker = worker(&store).handle(Route::deliveries("hook", "paid", 1), succeed);
    worker.dispatch_fanout().run_due();
    let records = store
        .history(HistoryFilter::all(), Paging::default())
        .unwrap()
        .rows;
    let names = Vec::from_iter(records.iter().map(|it| it.job.kind.name().as_str()));
    assert_eq!(names, ["fanout.hook.paid"]);
    assert_eq!(store.find_job(id).unwrap(), None);
}

#[test]
fn whatever_commits_fail_each_end_is_recorded_once() {
    for seed in 0..5 {
        let store = Faulty::new(MemoryStore::new());
        store
            .set_policy(PolicyChange::new("*").history(DAY))
            .unwrap();
        let ids = [put_many(&store, "a", 30), put_many(&store, "b", 10)].concat();
        store.inject(Faults::next(1, Fault::UnknownCommitted).only_claims());
        for fault in [
            Fault::UnknownCommitted,
            Fault::Busy,
            Fault::UnknownRolledBack,
        ] {
            store.inject(Faults::next(1 + seed % 2, fault));
        }
        let worker = worker(&store)
            .lease(millis(200))
            .batch(1 + seed * 3)
            .max_lapses(99);
        let worker = worker
            .handle("a", succeed)
            .handle_in_transaction("b", |_, _, _| Ok(()));
        worker
            .backoff(Backoff::new(secs(0), secs(0)))
            .until(Until::Empty)
            .start()
            .join();

        for id in ids {
            assert_eq!(story(&found(&store, id)).matches(" done").count(), 1);
        }
        let tallies = store
            .history_by_minute(None, Timestamp::MIN..Timestamp::MAX)
            .unwrap();
        assert_eq!(tallies.iter().map(|it| it.done).sum::<u64>(), 40);
    }
}

#[test]
fn pages_keep_to_their_times_and_their_byte_budget() {
    let (store, clock) = recording();
    let mut times = Vec::new();
    for _ in 0..4 {
        put(&store, "a");
        let large = |_, context: Context| Ok(context.set_result(vec![0; 1000]));
        worker(&store).handle("a", large).run_due();
        times.push(clock.now());
        clock.advance(secs(40));
    }
    let page = |filter, paging| store.history(filter, paging).unwrap();
    let between = HistoryFilter::all().since(times[1]).before(times[3]);
    let rows = page(between, Paging::default()).rows;
    let finished = Vec::from_iter(rows.iter().filter_map(JobRecord::finished_at));
    assert_eq!(finished, [times[2], times[1]]);

    let first = page(HistoryFilter::all(), Paging::limit(9).byte_budget(1500));
    let rest = page(HistoryFilter::all(), Paging::limit(9).after(first.next));
    assert_eq!((first.rows.len(), rest.rows.len(), rest.next), (2, 2, None));

    let tallies = store
        .history_by_minute(Some("a"), times[0]..times[3])
        .unwrap();
    let counts = Vec::from_iter(tallies.iter().map(|it| (it.minute, it.done, it.runs)));
    assert_eq!(
        counts,
        [(times[0], 2, 2), (times[0].saturating_add(secs(60)), 1, 1)]
    );
}

#[test]
fn an_observer_learns_the_attempt_and_the_group() {
    struct Listener(Log<String>);
    impl Observer for Listener {
        fn settled(&self, outcome: &Outcome<'_>) {
            self.0.push(format!(
                "{} {:?}",
                outcome.attempt,
                outcome.group.map(|it| it.as_str())
            ));
        }
    }
    let ((store, _), log) = (frozen(), Log::new());
    store.put(NewJob::new("a", "").group("acme")).unwrap();
    let worker = worker(&store)
        .max_attempts(2)
        .backoff(Backoff::new(secs(0), secs(0)));
    let worker = worker.handle("a", fail).observer(Listener(log.clone()));
    worker.until(Until::Empty).start().join();
    assert_eq!(log.all(), [r#"1 Some("acme")"#, r#"2 Some("acme")"#]);
}
