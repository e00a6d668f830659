//! What a handler knows about its attempt.

use std::sync::{Arc, Condvar, Mutex, OnceLock};
use std::task::Waker;
use std::time::{Duration, Instant};

use super::output::{LazyOutput, Output};
use crate::sync::{lock, wait_until};
use crate::time::after;
use crate::{Headers, Job, JobId, Timestamp};

/// Why a handler should stop. Whatever it returns afterwards, the job is not done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cancellation {
    /// Its deadline passed, so the attempt has failed.
    TimedOut,
    /// Another claim took the job, or it was cancelled.
    LeaseLost,
    /// The worker stopped without waiting for it.
    Stopped,
}

/// One attempt at one job. Clones are cheap.
///
/// A blocking handler cannot be stopped from outside, so a long one should look at
/// [`cancellation`](Self::cancellation) now and then. An async handler is dropped instead.
#[derive(Clone, Debug)]
pub struct Context(Arc<Attempt>);

#[derive(Debug)]
struct Attempt {
    job: Job,
    claimed_at: Timestamp,
    lease: Duration,
    /// Set when the handler starts.
    deadline: OnceLock<Instant>,
    signal: Mutex<Signal>,
    signalled: Condvar,
    output: LazyOutput,
}

#[derive(Debug, Default)]
struct Signal {
    cancelled: Option<Cancellation>,
    task: Option<Waker>,
}

impl Context {
    pub(crate) fn new(job: Job, claimed_at: Timestamp, lease: Duration) -> Self {
        Self(Arc::new(Attempt {
            job,
            claimed_at,
            lease,
            deadline: OnceLock::new(),
            signal: Mutex::default(),
            signalled: Condvar::new(),
            output: LazyOutput::new(),
        }))
    }

    /// The job.
    pub fn job(&self) -> &Job {
        &self.0.job
    }

    /// The job's id, which is the same on every attempt: a key for idempotent effects.
    pub fn id(&self) -> JobId {
        self.0.job.id
    }

    /// Which attempt this is, from 1. A run after a crash repeats the number.
    pub fn attempt(&self) -> u32 {
        self.0.job.attempts.max(1)
    }

    /// The job's headers.
    pub fn headers(&self) -> &Headers {
        &self.0.job.headers
    }

    /// The store's time when the job was claimed. Unlike the system's, it follows a
    /// [`ManualClock`](crate::ManualClock), and on PostgreSQL it is the same on every host.
    #[doc(alias("now", "time"))]
    pub fn claimed_at(&self) -> Timestamp {
        self.0.claimed_at
    }

    /// The worker's [`lease`](super::WorkerBuilder::lease): if the process crashes now, the job
    /// runs again after about this long.
    pub fn lease(&self) -> Duration {
        self.0.lease
    }

    /// When the attempt times out, counted from the start of its handler.
    pub fn deadline(&self) -> Instant {
        self.0.deadline.get().copied().unwrap_or_else(Instant::now)
    }

    /// Why the handler should stop, if it should.
    pub fn cancellation(&self) -> Option<Cancellation> {
        self.reason(&lock(&self.0.signal))
    }

    /// Sleeps for `duration`, or until the handler should stop, and then says why it should.
    pub fn wait_for_cancellation(&self, duration: Duration) -> Option<Cancellation> {
        let until = after(Instant::now(), duration).min(self.deadline());
        let mut signal = lock(&self.0.signal);
        while signal.cancelled.is_none() && Instant::now() < until {
            signal = wait_until(&self.0.signalled, signal, Some(until));
        }
        self.reason(&signal)
    }

    fn reason(&self, signal: &Signal) -> Option<Cancellation> {
        let timed_out = || (Instant::now() >= self.deadline()).then_some(Cancellation::TimedOut);
        signal.cancelled.or_else(timed_out)
    }

    pub(super) fn output(&self) -> &Mutex<Output> {
        self.0.output.get_or_init(Box::default)
    }

    pub(super) fn output_if_any(&self) -> Option<&Mutex<Output>> {
        self.0.output.get().map(|output| &**output)
    }

    pub(crate) fn set_deadline(&self, deadline: Instant) {
        self.0.deadline.get_or_init(|| deadline);
    }

    /// Tells the handler to stop. Only the first reason is kept.
    pub(crate) fn cancel(&self, reason: Cancellation) {
        let mut signal = lock(&self.0.signal);
        signal.cancelled.get_or_insert(reason);
        let task = signal.task.take();
        drop(signal);
        self.0.signalled.notify_all();
        if let Some(task) = task {
            task.wake();
        }
    }

    /// Whether the attempt was cancelled; if not, `task` is woken when it is.
    #[cfg(feature = "tokio")]
    pub(crate) fn poll_cancelled(&self, task: &Waker) -> bool {
        let mut signal = lock(&self.0.signal);
        signal.task = Some(task.clone());
        signal.cancelled.is_some()
    }
}
