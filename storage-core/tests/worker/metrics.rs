//! Counters, histograms and gauges.

use std::sync::Arc;

use ::metrics::{
    Counter, CounterFn, Gauge, GaugeFn, Histogram, HistogramFn, Key, KeyName, Metadata, Recorder,
    SharedString, Unit,
};

use crate::support::*;

/// Logs each measurement as its name, its labels and its value.
struct Tape(Log<String>);

struct Series(String, Log<String>);

impl Tape {
    fn series(&self, key: &Key) -> Arc<Series> {
        let labels = key
            .labels()
            .map(|label| format!(" {}={}", label.key(), label.value()));
        let name = format!("{}{}", key.name(), String::from_iter(labels));
        Arc::new(Series(name, self.0.clone()))
    }
}

impl CounterFn for Series {
    fn increment(&self, value: u64) {
        self.1.push(format!("{} +{value}", self.0));
    }

    fn absolute(&self, _: u64) {
        unreachable!("counters only go up");
    }
}

impl GaugeFn for Series {
    fn increment(&self, _: f64) {
        unreachable!("gauges are only set");
    }

    fn decrement(&self, _: f64) {
        unreachable!("gauges are only set");
    }

    fn set(&self, value: f64) {
        self.1.push(format!("{} = {value}", self.0));
    }
}

impl HistogramFn for Series {
    fn record(&self, value: f64) {
        let is_measured = self.0.starts_with("outbox_run_seconds") && value > 0.0;
        let value = if is_measured {
            "some".into()
        } else {
            value.to_string()
        };
        self.1.push(format!("{} {value}", self.0));
    }
}

impl Recorder for Tape {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.series(key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.series(key))
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(self.series(key))
    }
}

fn measure(builder: WorkerBuilder<impl Transactor>) -> Vec<String> {
    let (tape, mut worker) = (Tape(Log::new()), builder.observer(Metrics).built());
    ::metrics::with_local_recorder(&tape, || drop(worker.run_due()));
    tape.0.all()
}

#[test]
fn claims_and_outcomes_are_counted_and_timed() {
    for (result, outcome) in [
        (Ok(()), "done"),
        (Err("no".into()), "retry"),
        (Err(Failure::defer(HOUR)), "defer"),
        (Err(Failure::permanent("no")), "dead"),
    ] {
        let (store, clock) = frozen();
        store.put(NewJob::new(("a", 2), "")).unwrap();
        clock.advance(millis(2500));
        let expected = [
            "outbox_claimed_total name=a schema_version=2 +1".into(),
            "outbox_wait_seconds name=a schema_version=2 2.5".into(),
            format!("outbox_run_seconds name=a schema_version=2 outcome={outcome} some"),
            format!("outbox_outcomes_total name=a schema_version=2 outcome={outcome} +1"),
        ];
        let worker = worker(&store).handle(("a", 2), move |_, _| result.clone());
        assert_eq!(measure(worker), expected);
    }
}

#[test]
fn lost_leases_and_store_errors_are_counted() {
    let (store, _) = frozen();
    let (id, inner) = (put(&store, "a"), store.clone());
    let cancelling = worker(&store).handle("a", move |_, _| Ok(_ = inner.cancel(id, true)?));
    assert_eq!(
        measure(cancelling)[2..],
        ["outbox_leases_lost_total name=a schema_version=1 +1"]
    );

    let spy = Spy::on(&store);
    spy.reads.refuse(ErrorKind::Busy);
    let failing = worker(&spy).handle("a", succeed);
    assert_eq!(measure(failing), ["outbox_store_errors_total kind=Busy +1"]);
}

#[test]
fn gauges_show_live_workers_and_held_jobs_and_then_zero() {
    let ((store, _), log, gate) = (frozen(), Log::new(), Gate::default());
    store
        .set_policy(storage_core::PolicyChange::new("a").concurrency(1))
        .unwrap();
    put_many(&store, "a", 3);
    let mut gauges = Gauges::new();
    let mut update = || {
        let tape = Tape(Log::new());
        ::metrics::with_local_recorder(&tape, || gauges.update(&store.stats().unwrap()));
        tape.0.all()
    };
    let running = worker(&store)
        .handle("a", held(&log, &gate))
        .until(Until::Empty)
        .start();
    log.wait_for(1);
    let lines = |workers, jobs| {
        [
            format!("outbox_live_workers name=a schema_version=1 = {workers}"),
            format!("outbox_held_jobs name=a limit=concurrency = {jobs}"),
        ]
    };
    assert_eq!(update(), lines(1, 2));
    gate.open();
    running.join();
    assert_eq!(update(), lines(0, 0));
}
