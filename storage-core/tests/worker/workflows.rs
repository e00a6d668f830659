//! Workflows under a worker on threads, on a store that fails, and at their limits.

use conformance::{Fault, Faults, Faulty};
use storage_core::backend::{CheckedJob, ReadRecords};
use storage_core::{OnWaiting, QueuedJob, Step, Verdict, Workflow, WorkflowState, limits};

use crate::support::*;

fn jobs(name: &str, count: usize) -> Vec<NewJob> {
    vec![NewJob::new(name, ""); count]
}

fn state(store: &impl Transactor) -> (WorkflowState, u64, u64) {
    let summary = store.workflow("w").unwrap().unwrap().summary;
    (summary.state, summary.counts.done, summary.counts.total)
}

#[test]
fn a_worker_that_never_polls_lets_a_large_step_go_for_another() {
    let (store, _) = frozen();
    let first = worker(&store).handle("first", succeed).start();
    let second = worker(&store).batch(100).handle("second", succeed).start();
    let steps = Workflow::new("w")
        .step(Step::new("first").jobs(jobs("first", 1)))
        .step(
            Step::new("second")
                .jobs(jobs("second", 5000))
                .after("first"),
        );
    store.put_workflow(steps).unwrap();
    let status = store.wait_for_workflow("w", PATIENCE).unwrap().unwrap();
    assert_eq!(status.summary.state, WorkflowState::Done);
    assert_eq!([first.drain(), second.drain()], ["1 done", "5000 done"]);
}

#[test]
fn jobs_are_added_once_whatever_becomes_of_a_commit() {
    for fault in [
        Fault::UnknownCommitted,
        Fault::UnknownRolledBack,
        Fault::Busy,
    ] {
        let store = Faulty::new(frozen().0);
        store
            .put_workflow(Workflow::batch("w", jobs("plan", 1), NewJob::new("a", "")))
            .unwrap();
        let faulty = store.clone();
        let run = worker(&store)
            .handle("a", succeed)
            .handle("plan", move |_, context| {
                faulty.inject(Faults::next(2, fault));
                Ok(context.add_to_step("jobs", NewJob::new("a", ""))?)
            });
        run.until(Until::Empty).start().join();
        assert_eq!(
            (store.injected(fault), state(&store)),
            (2, (WorkflowState::Done, 3, 3))
        );
    }
}

#[test]
fn a_job_that_belongs_to_no_workflow_cannot_add() {
    let context = Context::for_test(NewJob::new("a", "")).build().unwrap();
    let error = context
        .add_to_step("jobs", NewJob::new("a", ""))
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
}

#[test]
fn the_longest_chain_runs_in_order() {
    let ((store, _), ran) = (frozen(), Log::new());
    let step = |number: usize| {
        let step = Step::new(number.to_string()).job(NewJob::new("a", number.to_string()));
        number
            .checked_sub(1)
            .into_iter()
            .fold(step, |step, it| step.after(it.to_string()))
    };
    let steps = (0..limits::STEPS).rev().map(step);
    store
        .put_workflow(steps.fold(Workflow::new("w"), Workflow::step))
        .unwrap();
    run_due(
        &mut worker(&store)
            .batch(8)
            .handle("a", record(&ran))
            .build()
            .unwrap(),
    );
    assert_eq!(
        ran.all(),
        Vec::from_iter((0..limits::STEPS).map(|it| it.to_string()))
    );
}

/// Release 1 shows the marks as a header, and a handler may pass all its headers on.
#[test]
fn marks_that_are_copied_to_another_job_do_nothing() {
    let ((store, clock), ran) = (frozen(), Log::new());
    let member = NewJob::new("unhandled", "").expires(HOUR);
    store
        .put_workflow(Workflow::batch("w", [member], NewJob::new("a", "callback")))
        .unwrap();
    store
        .put(
            NewJob::new("a", "keyed")
                .coalesce("k", OnWaiting::Keep)
                .due(2 * DAY),
        )
        .unwrap();
    let originals = queue(&store);
    let copy = |original: &QueuedJob| {
        let mut copy = CheckedJob::new(NewJob::new("a", "copy").due(DAY)).unwrap();
        copy.headers = original.job.headers.clone();
        copy
    };
    store
        .commit_jobs(originals.iter().map(copy).collect())
        .unwrap();

    clock.advance(DAY);
    run_due(&mut worker(&store).handle("a", record(&ran)).build().unwrap());
    assert_eq!(ran.all(), ["copy"; 3]);
    assert_eq!(
        (state(&store), queue(&store).len()),
        ((WorkflowState::Stuck, 0, 2), 2)
    );
}

#[test]
fn nothing_is_left_once_all_has_ended_and_been_pruned() {
    let (store, clock) = frozen();
    let keyed = |key: usize| NewJob::new("unseen", "").coalesce(key.to_string(), OnWaiting::Keep);
    store.put_all((0..50).map(keyed)).unwrap();
    let done = claim(&store, "unseen", 50)
        .into_iter()
        .map(|it| it.lease().settle(Verdict::Done));
    store.write(|tx| tx.settle(&Vec::from_iter(done))).unwrap();
    store
        .put(NewJob::new("a", "").debounce("k", secs(0)).expires(2 * DAY))
        .unwrap();
    let workflow = Workflow::batch("w", jobs("a", 2500), NewJob::new("a", "")).keep_for(HOUR);
    store.put_workflow(workflow).unwrap();

    let worker = worker(&store)
        .unlisted()
        .batch(500)
        .handle("a", |_, context| Ok(context.set_result("x")));
    let mut worker = worker.build().unwrap();
    assert_eq!(run_due(&mut worker), "2502 done");
    clock.advance(HOUR);
    run_due(&mut worker);
    assert_eq!(store.read(|tx| tx.range(&[0], &[0xff], 10)).unwrap(), []);
}

#[cfg(feature = "tokio")]
#[tokio::test]
async fn an_async_caller_puts_with_options_and_waits() {
    let (store, _) = frozen();
    let debounced = || store.put_async(NewJob::new("other", "").debounce("k", HOUR));
    assert_eq!(debounced().await.unwrap().id, debounced().await.unwrap().id);
    store
        .put_workflow(Workflow::batch("w", jobs("a", 3), NewJob::new("a", "")))
        .unwrap();
    let waiting = tokio::spawn(store.wait_for_workflow_async("w", PATIENCE));
    tokio::task::yield_now().await;
    run_due(&mut worker(&store).handle("a", succeed).build().unwrap());
    assert_eq!(
        waiting.await.unwrap().unwrap().unwrap().summary.state,
        WorkflowState::Done
    );
}
