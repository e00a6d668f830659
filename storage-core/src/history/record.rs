//! All that is known of one job.

use std::fmt;
use std::str::FromStr;

use crate::editing::expiry;
use crate::{
    AttemptLog, Blocker, DeadLetter, DeadLetterId, Error, ErrorText, Job, JobState, Progress,
    QueuedJob, Result, Timestamp, WorkerId,
};

/// How a job ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum JobOutcome {
    /// Its handler succeeded.
    Done = 1,
    /// It became a dead letter. A replay takes this end back.
    Dead = 2,
    /// It was cancelled.
    Cancelled = 3,
    /// Its expiry came before it could start.
    Expired = 4,
}

impl JobOutcome {
    /// Every outcome.
    pub const ALL: &[Self] = &[Self::Done, Self::Dead, Self::Cancelled, Self::Expired];

    /// Its name in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::Dead => "dead",
            Self::Cancelled => "cancelled",
            Self::Expired => "expired",
        }
    }

    /// The stored form of `outcome`, which is 0 for none.
    pub fn code(outcome: Option<Self>) -> i64 {
        outcome.map_or(0, |outcome| outcome as i64)
    }

    /// The outcome that is stored as `code`.
    pub fn from_code(code: i64) -> Option<Self> {
        Self::ALL.iter().copied().find(|&it| it as i64 == code)
    }
}

impl fmt::Display for JobOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for JobOutcome {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let all = || Self::ALL.iter().copied();
        all().find(|it| it.as_str() == text).ok_or_else(|| {
            let outcomes = Vec::from_iter(all().map(Self::as_str)).join(", ");
            Error::invalid(format!("{text:?} is not an outcome; use one of {outcomes}"))
        })
    }
}

/// Whether a job is still in the queue. There will be no third variant, but each may gain fields.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobStatus {
    /// It waits or runs.
    #[non_exhaustive]
    Queued {
        /// See [`QueuedJob::state`].
        state: JobState,
        /// See [`QueuedJob::lease_end`].
        lease_end: Option<Timestamp>,
        /// See [`QueuedJob::worker`].
        worker: Option<WorkerId>,
        /// See [`QueuedJob::blocked_by`].
        blocked_by: Option<Blocker>,
    },
    /// It has left the queue.
    #[non_exhaustive]
    Ended {
        /// How.
        outcome: JobOutcome,
        /// When.
        finished_at: Timestamp,
        /// Why it died.
        reason: Option<ErrorText>,
        /// Its dead letter, if it still has one. Only a lookup by id fills this in.
        dead_letter: Option<DeadLetterId>,
    },
}

/// All that is known of one job. Its `Debug` form shows no bytes of the payload or the result.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct JobRecord {
    /// The job as it is, or as it was at its end.
    pub job: Job,
    /// If not, the payload was not kept, and that of `job` is empty.
    pub has_payload: bool,
    /// Where it stands.
    pub status: JobStatus,
    /// Its attempts that have ended while its name had a history.
    pub attempt_log: AttemptLog,
    /// What its running attempt has last reported, or the attempt that ended it.
    pub progress: Option<Progress>,
    /// What its handler left, if it is done.
    pub result: Option<Vec<u8>>,
}

impl JobRecord {
    pub(crate) fn new(job: Job, status: JobStatus, attempt_log: AttemptLog) -> Self {
        Self {
            job,
            has_payload: true,
            status,
            attempt_log,
            progress: None,
            result: None,
        }
    }

    pub(crate) fn queued(queued: QueuedJob, attempt_log: AttemptLog) -> Self {
        let status = JobStatus::Queued {
            state: queued.state,
            lease_end: queued.lease_end,
            worker: queued.worker,
            blocked_by: queued.blocked_by,
        };
        Self::new(queued.job, status, attempt_log)
    }

    pub(crate) fn dead(letter: DeadLetter, attempt_log: AttemptLog) -> Self {
        let status = JobStatus::Ended {
            outcome: match expiry::has_expired(&letter) {
                true => JobOutcome::Expired,
                false => JobOutcome::Dead,
            },
            finished_at: letter.died_at,
            reason: Some(letter.reason),
            dead_letter: Some(letter.id),
        };
        Self::new(letter.job, status, attempt_log)
    }

    /// How it ended; `None` while it is in the queue.
    pub fn outcome(&self) -> Option<JobOutcome> {
        match self.status {
            JobStatus::Queued { .. } => None,
            JobStatus::Ended { outcome, .. } => Some(outcome),
        }
    }

    /// When the first attempt in its log started.
    pub fn started_at(&self) -> Option<Timestamp> {
        self.attempt_log.attempts.first().map(|it| it.started_at)
    }

    /// When it ended; `None` while it is in the queue.
    pub fn finished_at(&self) -> Option<Timestamp> {
        match self.status {
            JobStatus::Queued { .. } => None,
            JobStatus::Ended { finished_at, .. } => Some(finished_at),
        }
    }

    /// The result that its handler left with
    /// [`set_result_json`](crate::worker::Context::set_result_json); `None` if it left none.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Invalid`](crate::ErrorKind::Invalid) if it is not the JSON of a `T`.
    #[cfg(feature = "serde")]
    pub fn result_as<T: serde::de::DeserializeOwned>(&self) -> Result<Option<T>> {
        let result = self.result.as_deref();
        result.map(|it| decode_result(self.job.id, it)).transpose()
    }
}

#[cfg(feature = "serde")]
pub(crate) fn decode_result<T>(job: crate::JobId, result: &[u8]) -> Result<T>
where
    T: serde::de::DeserializeOwned,
{
    serde_json::from_slice(result).map_err(|source| {
        let wanted = std::any::type_name::<T>();
        let message = format!("the result of job {job} is not a {wanted} ({source})");
        Error::with_source(crate::ErrorKind::Invalid, message, source)
    })
}

impl fmt::Debug for JobRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JobRecord")
            .field("job", &self.job)
            .field("has_payload", &self.has_payload)
            .field("status", &self.status)
            .field("attempt_log", &self.attempt_log)
            .field("progress", &self.progress)
            .field("result_bytes", &self.result.as_ref().map(Vec::len))
            .finish()
    }
}
