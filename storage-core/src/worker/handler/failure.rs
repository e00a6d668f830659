//! What a handler returns, and the one set of rules that makes a verdict of it.

use std::any::Any;

use crate::worker::plan::Policy;
use crate::{BoxError, ErrorText, JobId, Verdict, When};

/// `Ok(())` is done. `?` on any error retries by the kind's policy.
pub type HandlerResult = Result<(), Failure>;

/// A result for each job of a batch, or one failure for all. A job that is left out has failed.
pub type BatchResult = Result<Vec<(JobId, HandlerResult)>, Failure>;

/// Why a job is not done, and what should happen to it.
///
/// Any error, string or boxed error converts into one that is retried with backoff. After the last
/// attempt the job becomes a dead letter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure(Remedy);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Remedy {
    Retry(Option<When>, ErrorText),
    Defer(When),
    Permanent(ErrorText),
    /// Its text may quote the payload, so it is stored but not logged.
    Undecodable(ErrorText),
}

impl Failure {
    /// No retry can help: the job becomes a dead letter now.
    pub fn permanent(error: impl Into<BoxError>) -> Self {
        Self(Remedy::Permanent(describe(&*error.into())))
    }

    /// A failed attempt whose retry, if any is left, is at a [`Timestamp`](crate::Timestamp) or
    /// after a [`Duration`](std::time::Duration) instead of the backoff.
    pub fn retry_at(when: impl Into<When>, error: impl Into<BoxError>) -> Self {
        Self(Remedy::Retry(Some(when.into()), describe(&*error.into())))
    }

    /// Not a failed attempt: the job comes again at `when`, and this attempt is given back.
    pub fn defer(when: impl Into<When>) -> Self {
        Self(Remedy::Defer(when.into()))
    }

    pub(super) fn undecodable(error: &BoxError) -> Self {
        Self(Remedy::Undecodable(ErrorText::new(format!(
            "the payload does not decode: {error}"
        ))))
    }

    pub(in crate::worker) fn panicked(panic: &(dyn Any + Send)) -> Self {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| panic.downcast_ref::<&str>().copied());
        format!("the handler panicked: {}", text.unwrap_or("no message")).into()
    }

    pub(in crate::worker) fn timed_out(policy: &Policy) -> Self {
        format!(
            "the handler timed out after {}",
            humantime::format_duration(policy.timeout)
        )
        .into()
    }

    /// Decides what becomes of a job whose attempt number `attempt` failed so, and logs it.
    pub(in crate::worker) fn verdict(self, attempt: u32, policy: &Policy) -> Verdict {
        match self.0 {
            Remedy::Defer(when) => Verdict::Defer(when),
            Remedy::Retry(when, error) if attempt < policy.max_attempts => {
                tracing::warn!(?error, "the attempt failed; the job will be retried");
                Verdict::Retry(
                    when.unwrap_or_else(|| policy.backoff.delay(attempt).into()),
                    error,
                )
            }
            Remedy::Retry(_, error) | Remedy::Permanent(error) => {
                tracing::error!(?error, "the job failed for good, and becomes a dead letter");
                Verdict::Dead(error)
            }
            Remedy::Undecodable(error) => {
                tracing::error!("the payload does not decode, so the job becomes a dead letter");
                Verdict::Dead(error)
            }
        }
    }
}

impl<E: Into<BoxError>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(Remedy::Retry(None, describe(&*error.into())))
    }
}

/// The error and its sources, leaving out those that it already quotes.
fn describe(error: &(dyn std::error::Error + 'static)) -> ErrorText {
    let mut text = error.to_string();
    for source in std::iter::successors(error.source(), |error| error.source()).take(32) {
        let source = source.to_string();
        if !text.contains(&source) {
            text = format!("{text}: {source}");
        }
    }
    ErrorText::new(text)
}
