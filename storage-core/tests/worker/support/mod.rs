//! What the worker's tests share.

mod spy;
mod threads;

use std::time::Duration;

pub(crate) use storage_core::prelude::*;
pub(crate) use storage_core::worker::*;
use storage_core::{
    Claim, DeadFilter, Error, Job, JobFilter, JobRecord, Kind, LeaseTtl, LeasedJob, Paging,
    PolicyChange, QueuedJob, Verdict,
};
pub(crate) use storage_core::{Clock, ErrorKind, JobId, ManualClock};
pub(crate) use storage_memory::MemoryStore;

pub(crate) use self::spy::Spy;
pub(crate) use self::threads::{Gate, Log, PATIENCE, Started, eventually, linger};

pub(crate) type Builder = WorkerBuilder<MemoryStore>;

pub(crate) const HOUR: Duration = secs(3600);
pub(crate) const DAY: Duration = secs(86_400);

pub(crate) const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub(crate) const fn millis(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) fn is_full_size() -> bool {
    std::env::var_os("OUTBOX_TEST_FULL").is_some_and(|value| value == "1")
}

pub(crate) fn frozen() -> (MemoryStore, ManualClock) {
    let clock = ManualClock::default();
    (MemoryStore::with_clock(clock.clone()), clock)
}

/// Like [`frozen`], with a history of a day for every name.
pub(crate) fn recording() -> (MemoryStore, ManualClock) {
    let (store, clock) = frozen();
    store
        .set_policy(PolicyChange::new("*").history(DAY))
        .unwrap();
    (store, clock)
}

pub(crate) fn found(store: &impl Transactor, id: JobId) -> JobRecord {
    store.find_job(id).unwrap().expect("the job is unknown")
}

/// A worker that never polls, so a test hangs if a wake-up is missing.
pub(crate) fn worker<D: Transactor>(store: &D) -> WorkerBuilder<D> {
    Worker::builder(store.clone()).poll(HOUR).timeout(HOUR)
}

pub(crate) fn succeed<I>(_: I, _: Context) -> HandlerResult {
    Ok(())
}

pub(crate) fn fail<I>(_: I, _: Context) -> HandlerResult {
    Err("no luck".into())
}

pub(crate) fn text(payload: &[u8]) -> String {
    String::from_utf8(payload.to_vec()).unwrap()
}

/// A handler that logs each payload.
pub(crate) fn record(log: &Log<String>) -> impl Fn(Payload, Context) -> HandlerResult + use<> {
    held(log, &Gate::opened())
}

/// A handler that logs each payload, and then waits at `gate` whatever it is told.
pub(crate) fn held(
    log: &Log<String>,
    gate: &Gate,
) -> impl Fn(Payload, Context) -> HandlerResult + use<> {
    let (log, gate) = (log.clone(), gate.clone());
    move |payload, _| {
        log.push(text(&payload));
        gate.pass();
        Ok(())
    }
}

/// Puts a job whose payload is its name.
pub(crate) fn put(store: &impl Transactor, name: &str) -> JobId {
    store.put(NewJob::new(name, name)).unwrap().id
}

/// Puts jobs whose payloads are their name and a number from 0.
pub(crate) fn put_many(store: &impl Transactor, name: &str, count: usize) -> Vec<JobId> {
    let jobs = (0..count).map(|n| NewJob::new(name, format!("{name}{n}")));
    let receipts = store.put_all(jobs).unwrap();
    receipts.iter().map(|receipt| receipt.id).collect()
}

/// Claims as another worker would, for an hour.
pub(crate) fn claim(store: &impl Transactor, name: &str, count: usize) -> Vec<LeasedJob> {
    let claim = Claim::new(count, LeaseTtl::new(HOUR).unwrap()).unwrap();
    let claim = claim.with_kind(Kind::new(name, 1).unwrap(), count);
    store.write(|tx| tx.claim(&claim)).unwrap()
}

pub(crate) fn queued(store: &impl Transactor, id: JobId) -> QueuedJob {
    store.job(id).unwrap().expect("the job is not in the queue")
}

/// The queue, oldest first.
pub(crate) fn queue(store: &impl Transactor) -> Vec<QueuedJob> {
    let page = store.jobs(JobFilter::all(), Paging::limit(1000)).unwrap();
    page.rows.into_iter().rev().collect()
}

pub(crate) fn processing(store: &impl Transactor) -> u64 {
    store.stats().unwrap().counts.processing
}

pub(crate) fn last_error(store: &impl Transactor, id: JobId) -> String {
    queued(store, id).job.last_error.unwrap().to_string()
}

/// Each dead letter's job and reason, oldest first.
pub(crate) fn deaths(store: &impl Transactor) -> Vec<(JobId, String)> {
    let page = store.dead_letters(DeadFilter::all(), Paging::limit(1000));
    let letters = page.unwrap().rows.into_iter().rev();
    letters
        .map(|letter| (letter.job.id, letter.reason.to_string()))
        .collect()
}

/// A report's counts that are not zero, such as `2 done, 1 dead`.
pub(crate) fn tally(report: &Report) -> String {
    let counts = [
        (report.done, "done"),
        (report.retried, "retried"),
        (report.deferred, "deferred"),
        (report.dead, "dead"),
        (report.lost, "lost"),
        (report.still_running.len() as u64, "running"),
        (report.unsaved.len() as u64, "unsaved"),
    ];
    let counts = counts.iter().filter(|(count, _)| *count > 0);
    let counts: Vec<_> = counts.map(|(n, what)| format!("{n} {what}")).collect();
    counts.join(", ")
}

pub(crate) fn run_due(worker: &mut Worker) -> String {
    tally(&worker.run_due().unwrap())
}

/// The ways to finish a builder.
pub(crate) trait Go {
    fn built(self) -> Worker;

    /// Runs the worker on another thread.
    fn start(self) -> Started;

    /// Runs what is due on this thread, and tallies it.
    fn run_due(self) -> String;
}

impl<D: Transactor> Go for WorkerBuilder<D> {
    fn built(self) -> Worker {
        self.build().unwrap()
    }

    fn start(self) -> Started {
        Started::new(self.built())
    }

    fn run_due(self) -> String {
        run_due(&mut self.built())
    }
}

/// An observer that logs lines such as `claimed a`, `done a`, `lost a` and `error Busy`.
impl Observer for Log<String> {
    fn claimed(&self, job: &Job, _waited: Duration) {
        self.push(format!("claimed {}", job.kind.name()));
    }

    fn settled(&self, outcome: &Outcome<'_>) {
        let verdict = match outcome.verdict {
            Verdict::Done => "done",
            Verdict::Retry(..) => "retry",
            Verdict::Defer(_) => "defer",
            Verdict::Release => "release",
            Verdict::Dead(_) => "dead",
            other => panic!("{other:?}"),
        };
        self.push(format!("{verdict} {}", outcome.kind.name()));
    }

    fn lease_lost(&self, _job: JobId, kind: &Kind) {
        self.push(format!("lost {}", kind.name()));
    }

    fn store_error(&self, error: &Error) {
        self.push(format!("error {:?}", error.kind()));
    }
}
