//! A context for calling a handler without a worker.

use std::time::{Duration, Instant};

use super::builder::DEFAULT_LEASE;
use super::{Cancellation, Context};
use crate::backend::IdSource;
use crate::editing::put::marks_of;
use crate::job::options::Put;
use crate::time::after;
use crate::{Clock, JobId, NewJob, Result, SystemClock, Timestamp};

impl Context {
    /// Starts to describe an attempt at `job`, so that a test can call a handler directly.
    ///
    /// ```
    /// use storage_core::NewJob;
    /// use storage_core::worker::Context;
    ///
    /// let context = Context::for_test(NewJob::new("email.send", "ada")).attempt(3).build()?;
    /// assert_eq!((&*context.payload(), context.attempt()), (&b"ada"[..], 3));
    /// # Ok::<(), storage_core::Error>(())
    /// ```
    pub fn for_test(job: impl Into<NewJob>) -> TestContext {
        TestContext {
            job: job.into(),
            attempt: 1,
            claimed_at: SystemClock.now(),
            timeout: Duration::from_secs(30),
            cancellation: None,
        }
    }
}

/// Describes a [`Context`] for a test; see [`Context::for_test`].
#[derive(Clone, Debug)]
#[must_use]
pub struct TestContext {
    job: NewJob,
    attempt: u32,
    claimed_at: Timestamp,
    timeout: Duration,
    cancellation: Option<Cancellation>,
}

impl TestContext {
    /// Which attempt it is. Default 1.
    pub fn attempt(mut self, attempt: u32) -> Self {
        self.attempt = attempt;
        self
    }

    /// The store's time, at which the job was both put and claimed. By default it is the system's.
    pub fn claimed_at(mut self, time: Timestamp) -> Self {
        self.claimed_at = time;
        self
    }

    /// How long after [`build`](Self::build) the attempt times out. Default 30 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Tells the handler to stop, from the start.
    pub fn cancelled(mut self, reason: Cancellation) -> Self {
        self.cancellation = Some(reason);
        self
    }

    /// Makes the context. Its job has a new id.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Invalid`](crate::ErrorKind::Invalid) if a put of the job would be.
    pub fn build(self) -> Result<Context> {
        let id = JobId::from_u128(IdSource::new(self.claimed_at)?.make().join());
        let Put { job, options } = Put::new(self.job)?;
        let mut job = job.to_job(id, self.claimed_at);
        if let Some(options) = options {
            job.headers = job.headers.with_marks(marks_of(&options, self.claimed_at));
        }
        job.attempts = self.attempt.max(1);
        let context = Context::new(job, self.claimed_at, DEFAULT_LEASE);
        context.set_deadline(after(Instant::now(), self.timeout));
        if let Some(reason) = self.cancellation {
            context.cancel(reason);
        }
        Ok(context)
    }
}
