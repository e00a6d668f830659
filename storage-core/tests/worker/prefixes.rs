//! Routes that take a name in any version, or every name with a prefix.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use storage_core::{Event, Kind, Names, PolicyChange, Rate, Target, Verdict, limits};

use crate::support::*;

/// A handler that logs `label` and the job's kind.
fn tagged(
    log: &Log<String>,
    label: &'static str,
) -> impl Fn(Payload, Context) -> HandlerResult + use<> {
    let log = log.clone();
    move |_, context| {
        log.push(format!("{} to {label}", context.job().kind));
        Ok(())
    }
}

fn put_kinds(store: &MemoryStore, kinds: &[(&str, u32)]) {
    let jobs = kinds.iter().map(|&kind| NewJob::new(kind, ""));
    store.put_all(jobs).unwrap();
}

#[test]
fn the_most_specific_route_takes_a_job() {
    let ((store, _), ran) = (frozen(), Log::new());
    put_kinds(&store, &[("a.b", 1), ("a.b", 2), ("a.bc", 1), ("a.c", 7)]);
    put_kinds(&store, &[("a", 1), ("b", 1)]);
    let tally = worker(&store)
        .handle(Route::matching("a.b"), tagged(&ran, "name"))
        .handle(Route::matching("a.*"), tagged(&ran, "short"))
        .handle("a.b", tagged(&ran, "kind"))
        .handle(Route::matching("a.b*"), tagged(&ran, "long"))
        .run_due();

    assert_eq!(tally, "4 done");
    let expected = [
        "a.b v1 to kind",
        "a.b v2 to name",
        "a.bc v1 to long",
        "a.c v7 to short",
    ];
    assert_eq!(ran.sorted(), expected);
    assert!(queue(&store).iter().all(|left| left.job.attempts == 0));
}

#[cfg(feature = "tokio")]
#[test]
fn every_kind_of_handler_takes_a_prefix() {
    let ((store, _), calls) = (frozen(), Log::new());
    for name in ["tx.a", "tx.b", "batch.a", "batch.b", "task.a", "task.b"] {
        put_many(&store, name, 2);
    }
    let log = calls.clone();
    let batch = move |jobs: Vec<(Payload, Context)>| {
        let kinds = BTreeSet::from_iter(jobs.iter().map(|(_, it)| it.job().kind.clone()));
        log.push((jobs.len(), kinds.len()));
        Ok(jobs.iter().map(|(_, it)| (it.id(), Ok(()))).collect())
    };
    let tally = worker(&store)
        .handle_in_transaction(Route::matching("tx.*"), |_, _, _| Ok(()))
        .handle_batch(Route::matching("batch.*"), BatchLimits::default(), batch)
        .handle_async(Route::matching("task.*"), |_, _| async { Ok(()) })
        .run_due();
    assert_eq!(tally, "12 done");
    assert_eq!(calls.all(), [(2, 1), (2, 1)]);
}

#[test]
fn a_route_that_is_there_twice_or_is_reserved_is_refused() {
    let (store, _) = frozen();
    let refusal = |names: [&str; 2]| {
        let add = |it: Builder, names| it.handle(Route::matching(names), succeed);
        let built = names.into_iter().fold(worker(&store), add).build();
        built.unwrap_err().to_string()
    };
    assert!(refusal(["a.*", "a.*"]).contains("a.* has two handlers"));
    assert!(refusal(["a", "outbox.fanout"]).contains("reserved"));
    assert!(refusal(["a", ""]).contains("empty"));
}

#[test]
fn the_empty_prefix_leaves_events_and_markers_to_housekeeping() {
    let ((store, clock), ran) = (frozen(), Log::new());
    let event = Event::new("e", "placed", "").targets([Target::new("hook", "t")]);
    store.publish(event).unwrap();
    let all = || worker(&store).handle(Route::matching("*"), tagged(&ran, "all"));
    assert_eq!(all().run_due(), "");

    let schedule = Schedule::every("s", HOUR, NewJob::new("tick", "")).unwrap();
    let mut worker = all().dispatch_fanout().schedule(schedule).built();
    worker.run_due().unwrap();
    clock.advance(HOUR);
    worker.run_due().unwrap();
    let kinds = Vec::from_iter(BTreeSet::from_iter(ran.all()));
    assert_eq!(kinds, ["fanout.hook.placed v1 to all", "tick v1 to all"]);
}

#[test]
fn a_new_name_is_found_by_an_idle_worker_and_by_a_busy_one() {
    for is_busy in [false, true] {
        let ((store, _), ran) = (frozen(), Log::new());
        let (own, log) = (store.clone(), ran.clone());
        let handler = move |payload: Payload, _| {
            match &payload[..] {
                b"a.again" => drop(put(&own, "a.again")),
                other => log.push(text(other)),
            }
            Ok(())
        };
        if is_busy {
            put(&store, "a.again");
        }
        let worker = worker(&store).poll(millis(10));
        let running = worker.handle(Route::matching("a.*"), handler).start();
        for name in ["a.1", "a.2", "a.3"] {
            put(&store, name);
            ran.wait_for_line(name);
        }
        running.drain();
    }
}

#[test]
fn a_kind_that_was_found_wakes_the_worker_without_a_poll() {
    let ((store, _), ran) = (frozen(), Log::new());
    put(&store, "a.1");
    let running = worker(&store)
        .handle(Route::matching("a.*"), record(&ran))
        .start();
    for count in 1..4 {
        ran.wait_for(count);
        eventually("the job is done", || queue(&store).is_empty());
        put(&store, "a.1");
    }
    running.drain();
}

#[test]
fn a_run_looks_for_new_names_before_it_ends() {
    for until in [Until::Idle, Until::Empty] {
        let (store, _) = frozen();
        put(&store, "a.");
        let own = store.clone();
        let follow_up = move |name: Payload, _| {
            if name.len() < 6 {
                put(&own, &format!("{}x", text(&name)));
            }
            Ok(())
        };
        let worker = worker(&store).handle(Route::matching("a.*"), follow_up);
        assert_eq!(worker.until(until).start().join(), "5 done");
    }
}

#[test]
fn until_empty_waits_for_a_kind_that_is_blocked_behind_another() {
    let (store, _) = frozen();
    let jobs = ["other", "a.1"].map(|name| NewJob::new(name, "").ordering_key("k"));
    store.put_all(jobs).unwrap();
    let worker = worker(&store).handle(Route::matching("a.*"), succeed);
    let running = worker.until(Until::Empty).start();
    running.assert_goes_on();

    let done = claim(&store, "other", 1)[0].lease().settle(Verdict::Done);
    store.write(|tx| tx.settle(&[done])).unwrap();
    assert_eq!(running.join(), "1 done");
}

#[test]
fn the_kinds_of_a_route_share_its_concurrency() {
    let ((store, _), ran, gate) = (frozen(), Log::new(), Gate::default());
    for name in ["a.1", "a.2", "a.3", "a.4"] {
        put(&store, name);
    }
    let running = worker(&store)
        .concurrency(8)
        .handle(Route::matching("a.*").concurrency(2), held(&ran, &gate))
        .until(Until::Empty)
        .start();
    ran.wait_for(2);
    linger();
    assert_eq!(ran.len(), 2);
    gate.open();
    assert_eq!(running.join(), "4 done");
}

#[test]
fn a_new_kind_is_under_its_policy_from_its_first_claim() {
    let (store, _) = frozen();
    let rate = Rate::new(2, HOUR).unwrap();
    let policy = PolicyChange::new("a.*").rate(rate).burst(2);
    store.set_policy(policy).unwrap();
    put_many(&store, "a.1", 3);
    put_many(&store, "a.2", 3);
    let worker = worker(&store).batch(10).concurrency(10).until(Until::Idle);
    let running = worker.handle(Route::matching("a.*"), succeed).start();
    assert_eq!(running.join(), "2 done");
}

#[test]
fn jobs_with_a_rate_are_claimed_only_for_the_routes_free_slots() {
    let ((store, _), ran, gate) = (frozen(), Log::new(), Gate::default());
    let rate = Rate::new(100, HOUR).unwrap();
    let policy = PolicyChange::new("a.*").rate(rate).burst(100);
    store.set_policy(policy).unwrap();
    for name in ["a.1", "a.2", "a.3", "a.4"] {
        put(&store, name);
    }
    let running = worker(&store)
        .concurrency(8)
        .handle("idle", succeed)
        .handle(Route::matching("a.*").concurrency(1), held(&ran, &gate))
        .until(Until::Empty)
        .start();
    ran.wait_for(1);
    linger();
    assert_eq!(processing(&store), 1);
    gate.open();
    assert_eq!(running.join(), "4 done");
}

/// Counts the outcomes that are reported under a kind other than their job's.
#[derive(Default)]
struct KindCheck {
    claimed: std::sync::Mutex<std::collections::BTreeMap<JobId, Kind>>,
    wrong: Arc<AtomicUsize>,
}

impl Observer for KindCheck {
    fn claimed(&self, job: &storage_core::Job, _: std::time::Duration) {
        self.claimed
            .lock()
            .unwrap()
            .insert(job.id, job.kind.clone());
    }

    fn settled(&self, outcome: &Outcome<'_>) {
        let kind = self.claimed.lock().unwrap().remove(&outcome.job);
        self.wrong
            .fetch_add(usize::from(kind.as_ref() != Some(outcome.kind)), SeqCst);
    }
}

#[test]
fn names_that_come_and_go_keep_their_routes_and_never_reach_the_limit() {
    let ((store, _), check) = (frozen(), KindCheck::default());
    let (names, wrong) = (limits::FOUND_KINDS + 500, Arc::clone(&check.wrong));
    let only = |prefix: &'static str| {
        move |name: Payload, _| match name.starts_with(prefix.as_bytes()) {
            true => Ok(()),
            false => Err(Failure::permanent("another route's job")),
        }
    };
    let running = worker(&store)
        .poll(millis(1))
        .concurrency(2)
        .batch(50)
        .observer(check)
        .handle(Route::matching("a.*"), only("a."))
        .handle(Route::matching("b.*"), only("b."))
        .start();
    for number in 0..names {
        put(&store, &format!("{}.{number}", ["a", "a", "b"][number % 3]));
        if number % 50 == 0 {
            eventually("the worker keeps up", || queue(&store).len() < 30);
        }
    }
    eventually("every job is done", || queue(&store).is_empty());
    assert_eq!(running.drain(), format!("{names} done"));
    assert_eq!(wrong.load(SeqCst), 0);
}

#[test]
fn kinds_past_the_limit_wait_until_others_are_empty() {
    let (store, _) = frozen();
    let later = |number| NewJob::new(format!("a.{number}"), "").due(HOUR);
    let ids = store.put_all((0..limits::FOUND_KINDS).map(later)).unwrap();
    put(&store, "a.last");
    let mut worker = worker(&store)
        .handle(Route::matching("a.*"), succeed)
        .built();
    assert_eq!(run_due(&mut worker), "");
    let _ = store.cancel(ids[0].id, false).unwrap();
    assert_eq!(run_due(&mut worker), "1 done");
}

#[test]
fn a_listed_worker_counts_for_every_kind_that_it_would_take() {
    let (store, _) = frozen();
    let mut worker = worker(&store)
        .handle(Route::matching("a.*"), succeed)
        .handle("a.1", succeed)
        .built();
    worker.run_due().unwrap();
    put_kinds(&store, &[("a.1", 1), ("a.2", 3), ("b", 1)]);

    let prefix: Names = "a.*".parse().unwrap();
    assert_eq!(store.workers().unwrap()[0].names, [prefix]);
    let counts = store.stats().unwrap().live_workers.unwrap();
    assert_eq!(Vec::from_iter(counts.into_values()), [1, 1, 0]);
}
