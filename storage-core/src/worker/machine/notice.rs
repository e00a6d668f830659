//! What the machine has to say to handlers, observers and the log.

use std::time::Duration;

use crate::policy::claimer::Freed;
use crate::worker::context::{Cancellation, Context};
use crate::{Error, ErrorText, JobId, Key, Kind, Verdict};

/// A driver delivers these in order, and without its lock, since they run the application's code.
#[derive(Debug)]
pub(crate) enum Notice {
    Cancel(Context, Cancellation),
    Claimed {
        attempt: Context,
        waited: Duration,
    },
    Settled {
        job: JobId,
        kind: Kind,
        group: Option<Key>,
        attempt: u32,
        verdict: Verdict,
        ran_for: Option<Duration>,
    },
    LeaseLost {
        job: JobId,
        kind: Kind,
    },
    /// `job` is present if the error came from its handler's transaction.
    StoreError {
        job: Option<JobId>,
        error: Error,
    },
    WillRetry(JobId, ErrorText),
    WillDie(JobId, ErrorText),
    /// The job has failed for good, and holds its ordering key.
    WillStop(JobId, ErrorText),
    Undecodable(JobId),
    Poisoned {
        job: JobId,
        lapses: u32,
    },
    /// The worker claims nothing until it is empty, and can run this job alone.
    Isolating(JobId),
    /// The job's handler ran past its timeout and its grace.
    Abandoned(JobId),
    /// A call of this kind waited past its timeout and its grace to start.
    NeverStarted(Kind),
    /// No thread could be started for a call, so the worker drains.
    NoThread(Error),
    /// The job's outcome failed in a transaction of its own.
    Stuck(JobId),
    /// Claims keep missing a job that polls see to be due.
    JobsLocked,
    /// A round has waited in vain for the lock of a workflow.
    WorkflowLocked,
    /// A claim has waited in vain for the lock of a policy.
    PolicyLocked,
    /// A pause that a handler asked for was not saved, although its job's outcome was.
    NotPaused(Error),
    /// The store was too full for the job's outcome and its record, so the record was dropped.
    NotRecorded(JobId),
    /// The worker's entry or its jobs' progress was not written. Repeats are not reported.
    StatusNotSaved(Error),
    /// The queue has more kinds for the worker's routes than it may take.
    TooManyKinds,
    /// For the claimer.
    Freed(Vec<Freed>),
    /// For the claimer: the worker no longer asks for these.
    Forgotten(Vec<Kind>),
}

impl Notice {
    /// The job whose attempt's span this belongs in, if that is still open.
    pub(crate) fn attempt(&self) -> Option<JobId> {
        match *self {
            Self::WillRetry(job, _)
            | Self::WillDie(job, _)
            | Self::WillStop(job, _)
            | Self::Undecodable(job) => Some(job),
            Self::StoreError { job, .. } => job,
            _ => None,
        }
    }
}
