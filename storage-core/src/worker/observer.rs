//! Watching a worker.

use std::time::Duration;

use crate::{Error, Job, JobId, Key, Kind, Verdict};

/// Hears what a worker does. It is called on the worker's threads, so it should return quickly; a
/// panic in it ends the run.
#[allow(unused_variables, reason = "the names document the defaults")]
pub trait Observer: Send + Sync + 'static {
    /// A claim took `job`, which had been due for `waited`. Unless the run ends first, one call of
    /// [`settled`](Self::settled) or [`lease_lost`](Self::lease_lost) follows.
    fn claimed(&self, job: &Job, waited: Duration) {}

    /// An outcome was saved.
    fn settled(&self, outcome: &Outcome<'_>) {}

    /// The worker found that it has lost its lease on a job.
    fn lease_lost(&self, job: JobId, kind: &Kind) {}

    /// A call to the store failed.
    fn store_error(&self, error: &Error) {}
}

/// What became of a job that the worker held.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Outcome<'a> {
    /// The job.
    pub job: JobId,
    /// Its kind.
    pub kind: &'a Kind,
    /// Its group.
    pub group: Option<&'a Key>,
    /// Which attempt it was, as [`Context::attempt`](super::Context::attempt) counts.
    pub attempt: u32,
    /// What was saved.
    pub verdict: &'a Verdict,
    /// How long its handler ran; `None` if it never started.
    pub ran_for: Option<Duration>,
}
