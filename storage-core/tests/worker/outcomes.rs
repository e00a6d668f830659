//! What a handler is given, and what its result does to the job.

use std::time::Duration;

use storage_core::{BoxError, Job, JobState};

use crate::support::*;

#[test]
fn a_handler_gets_its_job_and_finishes_it() {
    let ((store, _), seen) = (frozen(), Log::new());
    let job = NewJob::new("a", [0, 255, 10]).header("tenant", "acme");
    let id = store.put(job).unwrap().id;
    let log = seen.clone();
    let worker = worker(&store).handle("a", move |payload, context| {
        assert_eq!(payload.as_ref(), context.job().payload);
        assert_eq!(context.headers().get("tenant"), Some("acme"));
        assert_eq!(context.cancellation(), None);
        assert_eq!(context.wait_for_cancellation(millis(1)), None);
        log.push((context.id(), context.attempt(), payload.to_vec()));
        Ok(())
    });
    assert_eq!(worker.run_due(), "1 done");
    assert_eq!(seen.all(), [(id, 1, vec![0, 255, 10])]);
    assert_eq!((queue(&store), deaths(&store)), (vec![], vec![]));
}

#[test]
fn other_kinds_and_versions_are_left_untouched() {
    let (store, _) = frozen();
    put(&store, "other");
    store.put(NewJob::new(("a", 2), "")).unwrap();
    let before = queue(&store);
    put(&store, "a");
    let worker = worker(&store).handle("a", succeed).until(Until::Empty);
    assert_eq!(worker.start().join(), "1 done");
    assert_eq!(queue(&store), before);
}

#[test]
fn an_error_is_retried_until_the_last_attempt() {
    let (store, clock) = frozen();
    let id = put(&store, "a");
    let handler = |_, context: Context| Err(format!("attempt {}", context.attempt()).into());
    let mut worker = worker(&store).handle("a", handler).max_attempts(2).built();
    assert_eq!(run_due(&mut worker), "1 retried");
    assert_eq!(queued(&store, id).state, JobState::Scheduled);
    assert_eq!(last_error(&store, id), "attempt 1");
    assert_eq!(run_due(&mut worker), "");
    clock.advance(secs(1));
    assert_eq!(run_due(&mut worker), "1 dead");
    assert_eq!(deaths(&store), [(id, "attempt 2".into())]);
}

#[test]
fn a_permanent_failure_dies_at_once() {
    let (store, _) = frozen();
    let id = put(&store, "a");
    let worker = worker(&store).handle("a", |_, _| Err(Failure::permanent("gone")));
    assert_eq!(worker.run_due(), "1 dead");
    assert_eq!(deaths(&store), [(id, "gone".into())]);
}

#[test]
fn retry_at_replaces_the_backoff_and_spends_attempts() {
    let (store, clock) = frozen();
    let (id, tomorrow) = (put(&store, "a"), clock.now().saturating_add(DAY));
    let handler = move |_, context: Context| match context.attempt() {
        1 => Err(Failure::retry_at(HOUR, "slow down")),
        _ => Err(Failure::retry_at(tomorrow, "closed")),
    };
    let mut worker = worker(&store).handle("a", handler).max_attempts(3).built();
    for (due, error) in [
        (clock.now().saturating_add(HOUR), "slow down"),
        (tomorrow, "closed"),
    ] {
        assert_eq!(run_due(&mut worker), "1 retried");
        assert_eq!(queued(&store, id).job.due, due);
        assert_eq!(last_error(&store, id), error);
        clock.set(due);
    }
    assert_eq!(run_due(&mut worker), "1 dead");
}

#[test]
fn a_deferral_spends_no_attempt() {
    let (store, clock) = frozen();
    let id = put(&store, "a");
    let worker = worker(&store).handle("a", |_, _| Err(Failure::defer(HOUR)));
    let mut worker = worker.max_attempts(1).built();
    for _ in 0..3 {
        assert_eq!(run_due(&mut worker), "1 deferred");
        clock.advance(HOUR);
        let job = queued(&store, id).job;
        assert_eq!(
            (job.due, job.attempts, job.last_error),
            (clock.now(), 0, None)
        );
    }
}

#[test]
fn a_panic_is_a_failed_attempt() {
    let (store, _) = frozen();
    let ids = put_many(&store, "a", 4);
    let worker = worker(&store).handle("a", |payload, _| match &payload[..] {
        b"a0" => panic!("plain"),
        b"a1" => panic!("with {}", text(&payload)),
        b"a2" => std::panic::panic_any(7),
        _ => Ok(()),
    });
    assert_eq!(
        worker.until(Until::Idle).start().join(),
        "1 done, 3 retried"
    );
    for (id, message) in ids.into_iter().zip(["plain", "with a1", "no message"]) {
        assert_eq!(
            last_error(&store, id),
            format!("the handler panicked: {message}")
        );
    }
}

#[derive(Debug, thiserror::Error)]
enum Layered {
    #[error("the call failed")]
    Silent(#[source] std::io::Error),
    #[error("the call failed ({0})")]
    Quoting(#[source] std::io::Error),
}

#[test]
fn the_question_mark_takes_any_error_and_keeps_its_causes() {
    let (store, _) = frozen();
    let ids = put_many(&store, "a", 8);
    let worker = worker(&store).handle("a", |payload, _| {
        let reset = || std::io::Error::other("reset");
        match payload[1] {
            b'0' => Err(reset())?,
            b'1' => Err(Layered::Silent(reset()))?,
            b'2' => Err(Layered::Quoting(reset()))?,
            b'3' => Err(anyhow::Error::from(reset()).context("posting"))?,
            b'4' => Err(BoxError::from(reset()))?,
            b'5' => Err("text")?,
            b'6' => Err(String::from("nul \0"))?,
            _ => Err(storage_core::Error::new(ErrorKind::Corrupt, "not ours"))?,
        }
    });
    assert_eq!(worker.until(Until::Idle).start().join(), "8 retried");
    let errors: Vec<_> = ids.into_iter().map(|id| last_error(&store, id)).collect();
    let expected = [
        "reset",
        "the call failed: reset",
        "the call failed (reset)",
        "posting: reset",
        "reset",
        "text",
        "nul \u{fffd}",
        "not ours",
    ];
    assert_eq!(errors, expected);
}

#[test]
fn run_due_stays_on_this_thread_and_runs_follow_ups() {
    let ((store, _), threads) = (frozen(), Log::new());
    put(&store, "first");
    store.put(NewJob::new("second", "").due(millis(1))).unwrap();
    let (inner, log) = (store.clone(), threads.clone());
    let worker = worker(&store)
        .concurrency(8)
        .handle("first", move |_, _| Ok(drop(put_many(&inner, "second", 2))))
        .handle("second", move |_, _| {
            Ok(log.push(std::thread::current().id()))
        });
    assert_eq!(worker.run_due(), "3 done");
    assert_eq!(threads.all(), [std::thread::current().id(); 2]);
    assert_eq!(queue(&store).len(), 1);
}

#[test]
fn every_observer_hears_each_claim_and_outcome() {
    #[derive(Clone)]
    struct Times(Log<(JobId, Duration)>);

    impl Observer for Times {
        fn claimed(&self, job: &Job, waited: Duration) {
            self.0.push((job.id, waited));
        }

        fn settled(&self, outcome: &Outcome<'_>) {
            self.0.push((outcome.job, outcome.ran_for.unwrap()));
        }
    }

    let ((store, clock), heard, times) = (frozen(), Log::new(), Times(Log::new()));
    let id = put(&store, "a");
    clock.advance(secs(7));
    let worker = worker(&store).handle("a", |_, context| {
        context.wait_for_cancellation(millis(5));
        Ok(())
    });
    let worker = worker.observer(heard.clone()).observer(times.clone());
    assert_eq!(worker.run_due(), "1 done");
    assert_eq!(heard.all(), ["claimed a", "done a"]);
    let [claimed, settled] = times.0.all().try_into().unwrap();
    assert_eq!((claimed, settled.0), ((id, secs(7)), id));
    assert!(settled.1 >= millis(5));
}

#[test]
fn an_observer_that_panics_ends_the_run() {
    struct Clumsy;

    impl Observer for Clumsy {
        fn settled(&self, _: &Outcome<'_>) {
            panic!("clumsy");
        }
    }

    let (store, _) = frozen();
    put(&store, "a");
    let run = worker(&store).handle("a", succeed).observer(Clumsy).start();
    assert!(run.result().unwrap_err().to_string().contains("panicked"));
}

/// It defers the first job that it gets to its own due time, and pauses its kind here.
fn pausing_once(
    ran: &Log<String>,
    length: std::time::Duration,
) -> impl Fn(Payload, Context) -> HandlerResult + use<> {
    let ran = ran.clone();
    move |payload, context| {
        ran.push(text(&payload));
        match ran.len() {
            1 => Err(Failure::defer(context.job().due).pause_here(length)),
            _ => Ok(()),
        }
    }
}

#[test]
fn a_pause_here_holds_back_neither_other_kinds_nor_other_workers() {
    let ((store, clock), ran) = (frozen(), Log::new());
    let jobs = ["a1", "a2", "b1"].map(|it| NewJob::new(&it[..1], it));
    store.put_all(jobs).unwrap();
    clock.advance(HOUR);
    let paused = worker(&store)
        .batch(10)
        .handle("a", pausing_once(&ran, DAY))
        .handle("b", record(&ran))
        .start();
    eventually("it holds no job", || {
        ran.len() == 2 && processing(&store) == 0
    });

    assert_eq!(worker(&store).handle("a", record(&ran)).run_due(), "2 done");
    assert_eq!(ran.all(), ["a1", "b1", "a1", "a2"]);
    assert_eq!(paused.drain(), "1 done, 1 deferred");
}

#[test]
fn a_run_waits_out_a_pause_here_and_an_inline_run_leaves_it_to_the_next() {
    let (store, _) = frozen();
    put_many(&store, "a", 2);
    let worker_for = |length| worker(&store).handle("a", pausing_once(&Log::new(), length));
    let running = worker_for(millis(20)).until(Until::Idle).start();
    assert_eq!(running.join(), "2 done, 1 deferred");

    put_many(&store, "a", 2);
    let mut inline = worker_for(DAY).built();
    assert_eq!(
        [(); 2].map(|()| run_due(&mut inline)),
        ["1 deferred", "2 done"]
    );
}
