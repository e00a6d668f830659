//! Async handlers, and the worker and the store as futures.

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use storage_core::{Error, JobState};
use tokio::sync::{Barrier, oneshot};
use tokio::time::{sleep, timeout};

use crate::support::*;

/// Like [`eventually`], but it lets the executor's one thread go on.
async fn soon(mut holds: impl FnMut() -> bool) {
    let poll = async {
        while !holds() {
            sleep(millis(1)).await;
        }
    };
    timeout(PATIENCE, poll).await.unwrap();
}

async fn run(builder: WorkerBuilder<impl Transactor>, until: Until) -> String {
    let run = builder.until(until).built().run_async(pending());
    tally(&timeout(PATIENCE, run).await.unwrap().unwrap())
}

struct LogsDrop(Log<String>);

impl Drop for LogsDrop {
    fn drop(&mut self) {
        self.0.push("dropped".into());
    }
}

/// Logs its start and its drop, and never ends.
async fn hang<T>(log: Log<String>) -> T {
    log.push("started".into());
    let _guard = LogsDrop(log);
    pending().await
}

fn hanging(store: &MemoryStore, log: &Log<String>) -> Builder {
    let log = log.clone();
    worker(store).handle_async("a", move |_, _| hang(log.clone()))
}

#[tokio::test]
async fn thousands_are_in_flight_on_the_callers_one_thread() {
    let jobs = if is_full_size() { 10_000 } else { 2500 };
    let ((store, _), here) = (frozen(), std::thread::current().id());
    put_many(&store, "a", jobs);
    let all_started = Arc::new(Barrier::new(jobs));
    let worker = worker(&store)
        .concurrency(jobs)
        .handle_async("a", move |_, _| {
            let all_started = Arc::clone(&all_started);
            async move {
                all_started.wait().await;
                assert_eq!(std::thread::current().id(), here);
                Ok(())
            }
        });
    assert_eq!(run(worker, Until::Idle).await, format!("{jobs} done"));
}

#[tokio::test]
async fn async_outcomes_follow_the_same_rules() {
    let (store, _) = frozen();
    let ids = put_many(&store, "a", 6);
    let worker = worker(&store).handle_async("a", |payload, _| {
        assert!(payload[1] != b'5', "before the future");
        async move {
            tokio::task::yield_now().await;
            match payload[1] {
                b'0' => Ok(()),
                b'1' => Err(Failure::defer(HOUR)),
                b'2' => Err(Failure::permanent("gone")),
                b'3' => Err(std::io::Error::other("reset"))?,
                _ => panic!("inside it"),
            }
        }
    });
    assert_eq!(
        run(worker, Until::Idle).await,
        "1 done, 3 retried, 1 deferred, 1 dead"
    );
    let errors = [3, 4, 5].map(|n| last_error(&store, ids[n]).replace("the handler panicked", "!"));
    assert_eq!(errors, ["reset", "!: inside it", "!: before the future"]);
}

#[tokio::test]
async fn a_handler_is_dropped_at_its_timeout() {
    let ((store, _), log) = (frozen(), Log::new());
    let id = put(&store, "a");
    let worker = hanging(&store, &log).timeout(millis(10)).grace(HOUR);
    assert_eq!(run(worker, Until::Idle).await, "1 retried");
    assert_eq!(log.all(), ["started", "dropped"]);
    assert_eq!(last_error(&store, id), "the handler timed out after 10ms");
}

#[tokio::test]
async fn a_handler_is_dropped_when_its_lease_is_lost() {
    let ((store, _), log) = (frozen(), Log::new());
    let id = put(&store, "a");
    let run = tokio::spawn(run(hanging(&store, &log).lease(millis(30)), Until::Idle));
    soon(|| log.len() == 1).await;
    let _ = store.cancel(id, true).unwrap();
    assert_eq!(run.await.unwrap(), "1 lost");
    assert_eq!(log.all(), ["started", "dropped"]);
}

#[tokio::test]
async fn at_a_drains_deadline_a_handler_is_dropped_and_its_job_released() {
    let ((store, _), log) = (frozen(), Log::new());
    let id = put(&store, "a");
    let worker = hanging(&store, &log).drain_timeout(millis(10)).built();
    let report = worker.run_async(soon(|| log.len() == 1)).await.unwrap();
    assert_eq!(report.still_running, [id]);
    soon(|| log.len() == 2).await;
    let row = queued(&store, id);
    assert_eq!((row.state, row.job.attempts), (JobState::Available, 0));
}

#[tokio::test]
async fn a_stalled_store_never_blocks_the_executor() {
    let (store, _) = frozen();
    let (spy, (shut_down, shutdown)) = (Spy::on(&store), oneshot::channel());
    put(&store, "a");
    spy.writes.gate.close();
    let worker = worker(&spy).handle_async("a", async |_, _| Ok(())).built();
    let control = worker.control();
    let calls = async {
        tokio::join!(
            worker.run_async(async { shutdown.await.unwrap() }),
            spy.put_async(NewJob::new("b", "")),
            spy.write_async(|tx| tx.put(NewJob::new("b", ""))),
        )
    };
    // This shares the one thread with all three, and only it can open the gate.
    let bystander = async {
        soon(|| spy.writes.begun() == 3).await;
        shut_down.send(()).unwrap();
        soon(|| !control.is_ready()).await;
        spy.writes.gate.open();
    };
    let ((report, put, written), ()) = tokio::join!(calls, bystander);
    assert_eq!(tally(&report.unwrap()), "");
    assert!(put.unwrap().created && written.unwrap().created);
    let stats = spy.call_async(|store| store.stats()).await.unwrap();
    assert_eq!(stats.counts.available, 3);
}

#[tokio::test]
async fn a_dropped_write_leaves_no_transaction_open() {
    for commits in [true, false] {
        let ((store, _), gate, inside) = (frozen(), Gate::default(), Log::new());
        let (inner, log) = (gate.clone(), inside.clone());
        let write = store.write_async(move |tx| {
            tx.put(NewJob::new("a", ""))?;
            log.push(());
            inner.pass();
            if commits {
                Ok(())
            } else {
                Err(Error::new(ErrorKind::Other, "no"))
            }
        });
        tokio::select! {
            _ = write => panic!("it passed the gate"),
            () = soon(|| inside.len() == 1) => {}
        }
        gate.open();
        timeout(PATIENCE, store.put_async(NewJob::new("b", "")))
            .await
            .unwrap()
            .unwrap();
        assert_eq!(queue(&store).len(), 1 + usize::from(commits));
    }
}

#[tokio::test]
async fn a_write_that_is_never_polled_never_begins() {
    let spy = Spy::on(&MemoryStore::new());
    drop(spy.put_async(NewJob::new("a", "")));
    sleep(millis(10)).await;
    assert_eq!(spy.writes.begun(), 0);
}

#[tokio::test]
async fn a_panic_in_a_write_reaches_its_caller_and_rolls_back() {
    let (store, _) = frozen();
    let inner = store.clone();
    let task = tokio::spawn(async move {
        let write = inner.write_async(|tx| -> Result<(), Error> {
            tx.put(NewJob::new("a", ""))?;
            panic!("oops")
        });
        write.await
    });
    assert!(task.await.unwrap_err().is_panic());
    assert_eq!(queue(&store), []);
}

#[tokio::test]
async fn dropping_the_run_drains_the_worker() {
    let ((store, _), ran, gate) = (frozen(), Log::new(), Gate::default());
    put_many(&store, "a", 3);
    let worker = worker(&store)
        .handle("a", held(&ran, &gate))
        .batch(3)
        .built();
    let control = worker.control();
    tokio::select! {
        _ = worker.run_async(pending()) => panic!("it ended"),
        () = soon(|| ran.len() == 1) => {}
    }
    assert!(!control.is_ready());
    gate.open();
    soon(|| processing(&store) == 0).await;
    assert_eq!((ran.len(), queue(&store).len()), (1, 2));
}

#[tokio::test]
async fn run_async_returns_a_fatal_error() {
    let spy = Spy::on(&MemoryStore::new());
    spy.reads.refuse(ErrorKind::Corrupt);
    let run = worker(&spy)
        .handle("a", succeed)
        .built()
        .run_async(pending());
    assert_eq!(run.await.unwrap_err().kind(), ErrorKind::Corrupt);
}

#[test]
fn run_due_drives_async_handlers_with_a_runtime_of_its_own() {
    let (store, _) = frozen();
    put_many(&store, "a", 2);
    put(&store, "b");
    let worker = worker(&store).handle_async("a", async |_, _| Ok(sleep(millis(1)).await));
    assert_eq!(worker.handle("b", succeed).run_due(), "3 done");
}

#[tokio::test]
async fn within_a_runtime_run_due_takes_only_blocking_handlers() {
    let (store, _) = frozen();
    let error = hanging(&store, &Log::new()).built().run_due().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Misuse);
    put(&store, "a");
    assert_eq!(worker(&store).handle("a", succeed).run_due(), "1 done");
}

#[test]
fn without_a_runtime_async_work_is_an_error() {
    let (store, _) = frozen();
    let run = hanging(&store, &Log::new()).start();
    assert_eq!(run.result().unwrap_err().kind(), ErrorKind::Misuse);

    let mut task = std::task::Context::from_waker(std::task::Waker::noop());
    let Poll::Ready(result) = pin!(store.put_async(NewJob::new("a", ""))).poll(&mut task) else {
        panic!("it waits");
    };
    assert_eq!(result.unwrap_err().kind(), ErrorKind::Misuse);
}

#[test]
fn a_runtime_that_ends_under_its_handlers_ends_the_run() {
    let ((store, _), log) = (frozen(), Log::new());
    put(&store, "a");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let (handle, worker) = (runtime.handle().clone(), hanging(&store, &log).built());
    let run = std::thread::spawn(move || {
        let _within = handle.enter();
        worker.run()
    });
    log.wait_for(1);
    drop(runtime);
    eventually("the run ends", || run.is_finished());
    let error = run.join().unwrap().unwrap_err();
    assert!(
        error
            .to_string()
            .contains("drain the worker before its runtime ends")
    );
}
