//! The rules that make a verdict of a failed attempt.

use fastrand::Rng;
use rustc_hash::FxHashMap;

use super::notice::Notice;
use crate::worker::context::Context;
use crate::worker::failure::{Failure, Remedy};
use crate::worker::settings::Policy;
use crate::{Error, ErrorKind, ErrorText, JobId, Verdict, When};

/// How the error of a lost transaction begins, by which the job's next attempt knows of it.
const TRANSACTION_LOST: &str = "the handler's transaction was lost";

/// Past this many jobs with store failures, all are forgotten. That only shortens their backoff.
const REMEMBERED_JOBS: usize = 10_000;

/// Who may have caused a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Blame {
    ThisJob,
    /// The call had other jobs, and failed as a whole.
    AnyOfTheCall,
}

/// Whether a batch handler must be given this job alone: on its last attempt, a job can die of a
/// failure of the whole call. A first attempt is never alone, or nothing would be batched.
pub(super) fn must_run_alone(attempt: &Context, policy: &Policy) -> bool {
    attempt.attempt() >= policy.max_attempts.max(2)
}

/// Decides what becomes of one attempt, and says so in the log.
pub(super) struct Judge<'a> {
    pub(super) attempt: &'a Context,
    pub(super) policy: &'a Policy,
    pub(super) random: &'a mut Rng,
    pub(super) notices: &'a mut Vec<Notice>,
}

impl Judge<'_> {
    pub(super) fn failure(mut self, failure: Failure, blame: Blame) -> Verdict {
        let (when, error) = match failure.remedy {
            Remedy::Defer(when) => return Verdict::Defer(when),
            Remedy::Permanent(error) => return self.die(error),
            Remedy::Undecodable(error) => {
                if self.policy.holds_key_of(self.attempt.job()) {
                    return self.die(error);
                }
                self.notices.push(Notice::Undecodable(self.attempt.id()));
                return Verdict::Dead(error);
            }
            Remedy::Backoff(error, _) => (None, error),
            Remedy::RetryAt(when, error) => (Some(when), error),
        };
        if !self.is_last_attempt() {
            let when = when.unwrap_or_else(|| self.backoff(self.attempt.attempt()));
            self.retry(when, error)
        } else if blame == Blame::AnyOfTheCall {
            // Only with a limit of one attempt. The job gets one more, alone.
            self.retry(when.unwrap_or(When::NOW), error)
        } else {
            self.die(error)
        }
    }

    /// The handler ran, and its transaction was gone by the end. The handler may be the cause, as
    /// when it is idle for too long, so this is an attempt. But so may an outage, so one such loss
    /// never kills a job.
    pub(super) fn lost_transaction(mut self, error: &Error) -> Verdict {
        let last_error = self.attempt.job().last_error.as_ref();
        let is_repeat = last_error.is_some_and(|last| last.as_str().starts_with(TRANSACTION_LOST));
        let error = ErrorText::new(format!("{TRANSACTION_LOST}: {error}"));
        if self.is_last_attempt() && is_repeat {
            return self.die(error);
        }
        let when = self.backoff(self.attempt.attempt());
        self.retry(when, error)
    }

    fn is_last_attempt(&self) -> bool {
        self.attempt.attempt() >= self.policy.max_attempts
    }

    fn backoff(&mut self, times: u32) -> When {
        self.policy.backoff.delay_from(times, self.random).into()
    }

    fn retry(self, when: When, error: ErrorText) -> Verdict {
        let notice = Notice::WillRetry(self.attempt.id(), error.clone());
        self.notices.push(notice);
        Verdict::Retry(when, error)
    }

    pub(super) fn die(self, error: ErrorText) -> Verdict {
        let job = self.attempt.job();
        self.notices.push(match self.policy.holds_key_of(job) {
            true => Notice::WillStop(job.id, error.clone()),
            false => Notice::WillDie(job.id, error.clone()),
        });
        self.policy.fatal(job, error)
    }
}

/// Whether `error`, the `times`th in a row for a handler that had started, means that its
/// transaction was lost under it. One unknown commit may well have succeeded.
pub(super) fn is_lost_transaction(error: &Error, times: u32) -> bool {
    match error.kind() {
        ErrorKind::Unavailable => true,
        ErrorKind::CommitUnknown => times > 1,
        _ => false,
    }
}

/// How often in a row the store has failed each job's transaction. A deferral leaves no count in
/// the store, and without one the backoff could not grow.
#[derive(Debug, Default)]
pub(super) struct StoreFailures(FxHashMap<JobId, Failures>);

#[derive(Debug, Default)]
struct Failures {
    times: u32,
    /// The last transaction had the job's record in it, and found the store full.
    was_too_full_to_record: bool,
}

impl StoreFailures {
    fn of(&mut self, job: JobId) -> &mut Failures {
        if self.0.len() >= REMEMBERED_JOBS && !self.0.contains_key(&job) {
            self.0.clear();
        }
        self.0.entry(job).or_default()
    }

    /// Counts one more, and returns the count.
    pub(super) fn add(&mut self, job: JobId) -> u32 {
        let own = self.of(job);
        (own.times, own.was_too_full_to_record) = (own.times.saturating_add(1), false);
        own.times
    }

    /// Notes a failure that may be the record's alone, and so is not counted.
    pub(super) fn blame_record(&mut self, job: JobId) {
        self.of(job).was_too_full_to_record = true;
    }

    pub(super) fn was_too_full_to_record(&self, job: JobId) -> bool {
        self.0.get(&job).is_some_and(|it| it.was_too_full_to_record)
    }

    pub(super) fn forget(&mut self, job: JobId) {
        self.0.remove(&job);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_repeated_unknown_commit_is_a_lost_transaction() {
        let error = Error::new(ErrorKind::CommitUnknown, "no answer");
        let is_lost = [1, 2].map(|times| is_lost_transaction(&error, times));
        assert_eq!(is_lost, [false, true]);
    }

    #[test]
    fn failures_are_remembered_until_one_job_too_many_has_failed() {
        let mut failures = StoreFailures::default();
        let mut add = |job: usize| failures.add(JobId::from_u128(job as u128));
        assert!((0..REMEMBERED_JOBS).all(|job| add(job) == 1));
        assert_eq!([add(0), add(REMEMBERED_JOBS), add(0)], [2, 1, 1]);
    }
}
