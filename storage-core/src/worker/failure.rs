//! What a handler returns.

use std::any::Any;
use std::fmt;
use std::time::Duration;

use super::machine::PauseRequest;
use crate::{BoxError, Error, ErrorKind, ErrorText, Job, JobId, PauseScope, When};

/// `Ok(())` is done. `?` on any error retries by the kind's policy.
pub type HandlerResult = Result<(), Failure>;

/// A result for each job of a batch, or one failure for all. A job that is left out has failed.
///
/// An error for all may be the fault of one, so it kills no job that ran with others: a job's last
/// attempt is a call of its own. [`Failure::permanent`] and [`Failure::defer`] do apply to all.
pub type BatchResult = Result<Vec<(JobId, HandlerResult)>, Failure>;

/// Why a job is not done, and what should happen to it.
///
/// Any error, string or boxed error converts into one that is retried with backoff. After the last
/// attempt the job becomes a dead letter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub(crate) remedy: Remedy,
    pause: Option<Box<Pause>>,
}

/// What a failure pauses, and until when.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Pause {
    Name(When),
    Group(When),
    Here(Duration),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Remedy {
    /// An error that the handler passed on, and its kind if it was a store's.
    Backoff(ErrorText, Option<ErrorKind>),
    RetryAt(When, ErrorText),
    Defer(When),
    Permanent(ErrorText),
    /// Its text may quote the payload, so it is stored but not logged.
    Undecodable(ErrorText),
}

impl Failure {
    fn new(remedy: Remedy) -> Self {
        Self {
            remedy,
            pause: None,
        }
    }

    /// No retry can help: the job becomes a dead letter now.
    pub fn permanent(error: impl Into<BoxError>) -> Self {
        Self::new(Remedy::Permanent(describe(&*error.into())))
    }

    /// A failed attempt whose retry, if any is left, is at a [`Timestamp`](crate::Timestamp) or
    /// after a [`Duration`](std::time::Duration) instead of the backoff.
    pub fn retry_at(when: impl Into<When>, error: impl Into<BoxError>) -> Self {
        Self::new(Remedy::RetryAt(when.into(), describe(&*error.into())))
    }

    /// Not a failed attempt: the job comes again at `when`, and this attempt is given back.
    pub fn defer(when: impl Into<When>) -> Self {
        Self::new(Remedy::Defer(when.into()))
    }

    /// Also pauses every job of this name until `when`, for all workers, as after a 429 with
    /// `Retry-After`. It never shortens a pause that is in force.
    ///
    /// If the store can keep no such pause, the worker logs that and tells its observers.
    ///
    /// ```
    /// use std::time::Duration;
    /// use storage_core::worker::Failure;
    ///
    /// let retry_after = Duration::from_secs(30);
    /// let failure = Failure::defer(retry_after).pause_name(retry_after);
    /// ```
    #[must_use]
    pub fn pause_name(mut self, when: impl Into<When>) -> Self {
        self.pause = Some(Box::new(Pause::Name(when.into())));
        self
    }

    /// Like [`pause_name`](Self::pause_name), for the jobs of this name in this job's group. A
    /// failure has one pause, so a later call replaces an earlier.
    #[must_use]
    pub fn pause_group(mut self, when: impl Into<When>) -> Self {
        self.pause = Some(Box::new(Pause::Group(when.into())));
        self
    }

    /// Also keeps this worker from this job's kind for `length`, and gives back the jobs of it that
    /// are reserved. It stores nothing, so it suits trouble that other workers may not have.
    ///
    /// A run that would end by itself waits for the pause; the next
    /// [`run_due`](super::Worker::run_due) ends it. To keep the job's place in line, defer it to its
    /// own due time.
    #[must_use]
    pub fn pause_here(mut self, length: Duration) -> Self {
        self.pause = Some(Box::new(Pause::Here(length)));
        self
    }

    pub(crate) fn local_pause(&self) -> Option<Duration> {
        match **self.pause.as_ref()? {
            Pause::Here(length) => Some(length),
            Pause::Name(_) | Pause::Group(_) => None,
        }
    }

    pub(crate) fn pause_for(&self, job: &Job) -> Option<Box<PauseRequest>> {
        let (scope, until) = match **self.pause.as_ref()? {
            Pause::Name(until) => (PauseScope::Name, until),
            Pause::Group(until) => (PauseScope::Group(job.group.clone()), until),
            Pause::Here(_) => return None,
        };
        let name = job.kind.name().clone();
        Some(Box::new(PauseRequest { name, scope, until }))
    }

    /// The text that is stored as the job's error. A [deferral](Self::defer) has none.
    pub fn text(&self) -> Option<&str> {
        match &self.remedy {
            Remedy::Backoff(text, _)
            | Remedy::RetryAt(_, text)
            | Remedy::Permanent(text)
            | Remedy::Undecodable(text) => Some(text.as_str()),
            Remedy::Defer(_) => None,
        }
    }

    /// Whether the job becomes a dead letter now, whatever attempts are left.
    pub fn is_permanent(&self) -> bool {
        matches!(self.remedy, Remedy::Permanent(_) | Remedy::Undecodable(_))
    }

    pub(crate) fn undecodable(error: &BoxError) -> Self {
        Self::new(Remedy::Undecodable(ErrorText::new(format!(
            "the payload does not decode: {error}"
        ))))
    }

    pub(crate) fn panicked(panic: &(dyn Any + Send)) -> Self {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| panic.downcast_ref::<&str>().copied());
        format!("the handler panicked: {}", text.unwrap_or("no message")).into()
    }

    pub(crate) fn timed_out(timeout: Duration) -> Self {
        let timeout = humantime::format_duration(timeout);
        format!("the handler timed out after {timeout}").into()
    }
}

impl<E: Into<BoxError>> From<E> for Failure {
    fn from(error: E) -> Self {
        let error = error.into();
        let store_error = chain(&*error).find_map(|cause| cause.downcast_ref::<Error>());
        let kind = store_error.map(Error::kind);
        Self::new(Remedy::Backoff(describe(&*error), kind))
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.text().unwrap_or("the job is deferred"))
    }
}

type DynError = dyn std::error::Error + 'static;

/// The error and then its sources. The limit is for a chain that loops.
pub(crate) fn chain(error: &DynError) -> impl Iterator<Item = &DynError> {
    std::iter::successors(Some(error), |error| error.source()).take(33)
}

/// The error and its sources, leaving out those that it already quotes.
fn describe(error: &DynError) -> ErrorText {
    let mut text = error.to_string();
    for source in chain(error).skip(1) {
        let source = source.to_string();
        if !text.contains(&source) {
            text = format!("{text}: {source}");
        }
    }
    ErrorText::new(text)
}
