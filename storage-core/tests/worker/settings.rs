//! Building a worker: its defaults, and what it refuses.

use std::time::{Duration, Instant};

use crate::support::*;

fn base() -> Builder {
    Worker::builder(MemoryStore::new()).handle("a", succeed)
}

fn batch_of(jobs: usize) -> Builder {
    let limits = BatchLimits::new(jobs, 1, Duration::ZERO);
    base().handle_batch("b", limits, |_| Ok(Vec::new()))
}

#[test]
fn a_bad_setting_is_named() {
    let with = |route: Route<Payload>| base().handle(route, succeed);
    let b = || Route::raw("b");
    let every = || Schedule::every("s", HOUR, NewJob::new("a", "")).unwrap();
    for (builder, message) in [
        (Worker::builder(MemoryStore::new()), "nothing to do"),
        (
            base().handle("b", succeed).handle(("a", 1), succeed),
            "a v1 has two handlers",
        ),
        (base().handle("", succeed), "name is empty"),
        (base().handle(("b", 0), succeed), "schema version is 0"),
        (base().handle("outbox.fanout", succeed), "reserved"),
        (
            base().handle(Route::deliveries("a.b", "t", 1), succeed),
            "dot",
        ),
        (base().concurrency(0), "the concurrency is 0"),
        (base().batch(1001), "1001 jobs; the limit is 1000"),
        (base().lease(millis(9)), "a lease of 9ms is too short"),
        (base().poll(Duration::ZERO), "poll interval is 0"),
        (base().max_lapses(0), "most lapses is 0"),
        (base().timeout(Duration::ZERO), "timeout for a v1 is 0"),
        (base().max_attempts(0), "most attempts for a v1 is 0"),
        (with(b().timeout(Duration::ZERO)), "timeout for b v1 is 0"),
        (with(b().max_attempts(0)), "most attempts for b v1 is 0"),
        (with(b().concurrency(0)), "concurrency for b v1 is 0"),
        (batch_of(0), "batch size for b v1 is 0"),
        (batch_of(1001), "1001 jobs; the limit is 1000"),
        (
            base().schedule(every()).schedule(every()),
            r#"two schedules are called "s""#,
        ),
    ] {
        let error = builder.build().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
        assert!(error.to_string().contains(message), "{error}");
    }
}

#[test]
fn the_limits_themselves_are_allowed() {
    let builder = batch_of(1000).batch(1000).lease(millis(10)).max_lapses(1);
    assert_eq!(builder.run_due(), "");
}

#[test]
fn the_largest_values_overflow_nothing() {
    let (store, _) = frozen();
    put_many(&store, "a", 3);
    put(&store, "fails");
    let worker = Worker::builder(store.clone())
        .handle("a", succeed)
        .handle("fails", fail)
        .concurrency(usize::MAX)
        .lease(Duration::MAX)
        .poll(Duration::MAX)
        .timeout(Duration::MAX)
        .grace(Duration::MAX)
        .drain_timeout(Duration::MAX)
        .retain_keys(Duration::MAX)
        .retain_dead_letters(Duration::MAX)
        .max_attempts(u32::MAX)
        .backoff(Backoff::new(Duration::MAX, Duration::MAX));
    assert_eq!(
        worker.until(Until::Idle).start().join(),
        "3 done, 1 retried"
    );
}

#[test]
fn by_default_one_job_is_held_for_five_minutes_and_has_thirty_seconds() {
    let ((store, clock), seen) = (frozen(), Log::new());
    put_many(&store, "a", 2);
    let (inner, log, began) = (store.clone(), seen.clone(), Instant::now());
    let handler = move |_, context: Context| {
        let deadlines = began + secs(30)..=Instant::now() + secs(30);
        let is_timely = deadlines.contains(&context.deadline());
        let lease_end = queued(&inner, context.id()).lease_end;
        log.push((processing(&inner), lease_end, is_timely));
        Ok(())
    };
    let worker = Worker::builder(store).handle("a", handler).batch(0);
    assert_eq!(worker.until(Until::Empty).start().join(), "2 done");
    let expected = (1, Some(clock.now().saturating_add(secs(300))), true);
    assert_eq!(seen.all(), [expected; 2]);
}

#[test]
fn by_default_a_job_has_thirty_attempts_with_delays_that_double_up_to_an_hour() {
    let (store, clock) = frozen();
    let id = put(&store, "a");
    let mut worker = Worker::builder(store.clone()).handle("a", fail).built();
    for attempt in 1..30 {
        assert_eq!(run_due(&mut worker), "1 retried");
        let due = queued(&store, id).job.due;
        let (delay, most) = (due.since(clock.now()), secs(1 << (attempt - 1)).min(HOUR));
        assert!((most / 2..=most).contains(&delay), "{attempt}: {delay:?}");
        clock.set(due);
    }
    assert_eq!(run_due(&mut worker), "1 dead");
}

#[test]
fn a_route_overrides_the_policy_for_its_kind_alone() {
    let (store, clock) = frozen();
    let ids = ["plain", "patient", "once"].map(|name| put(&store, name));
    let worker = worker(&store)
        .handle("plain", fail)
        .handle(Route::raw("patient").backoff(Backoff::new(DAY, DAY)), fail)
        .handle(Route::raw("once").max_attempts(1), fail)
        .backoff(Backoff::new(HOUR, HOUR));
    assert_eq!(worker.run_due(), "2 retried, 1 dead");
    let delay = |id| queued(&store, id).job.due.since(clock.now());
    assert!((HOUR / 2..=HOUR).contains(&delay(ids[0])));
    assert!((DAY / 2..=DAY).contains(&delay(ids[1])));
    assert_eq!(deaths(&store), [(ids[2], "no luck".into())]);
}

#[test]
fn backoff_stays_under_its_cap_at_any_attempt() {
    for attempt in [64, 1000, u32::MAX] {
        for cap in [Duration::ZERO, secs(60), Duration::MAX] {
            let delay = Backoff::new(secs(3), cap).delay(attempt);
            assert!((cap / 2..=cap).contains(&delay), "{attempt}: {delay:?}");
        }
    }
}

#[test]
fn backoff_jitters_over_its_whole_upper_half() {
    for (attempt, most) in [(0, 1), (1, 1), (2, 2), (5, 16), (13, 3600)] {
        let delays = (0..2000).map(|_| Backoff::default().delay(attempt));
        let mut shares: Vec<_> = delays.map(|d| d.div_duration_f64(secs(most))).collect();
        shares.sort_by(f64::total_cmp);
        assert!((0.5..0.55).contains(&shares[0]), "{}", shares[0]);
        assert!((0.95..=1.0).contains(&shares[1999]), "{}", shares[1999]);
    }
}

#[test]
fn debug_forms_name_their_types() {
    assert_eq!(format!("{:?}", base()), "WorkerBuilder { .. }");
    assert_eq!(format!("{:?}", base().built()), "Worker { .. }");
}
