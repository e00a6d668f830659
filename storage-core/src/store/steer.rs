//! An operator's changes to the queue.

use crate::backend::KeySpace;
use crate::{JobId, Name, Result, Timestamp};

/// What a cancel did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub enum Cancelled {
    /// The job is gone.
    Removed,
    /// The job is under a live lease, and was left alone.
    Running,
    /// The queue has no such job.
    NotFound,
}

/// What a run-now did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub enum RanNow {
    /// The job is due. It still waits for older jobs of its ordering key, and for earlier steps of
    /// its workflow.
    Due,
    /// The job is under a live lease, and was left alone.
    Running,
    /// The queue has no such job.
    NotFound,
}

/// What a reschedule did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub enum Rescheduled {
    /// The job is due at this time. It still waits for older jobs of its ordering key.
    Due(Timestamp),
    /// The job is under a live lease, and was left alone.
    Running,
    /// The job waits for earlier steps of its workflow, and was left alone.
    WaitsForSteps,
    /// The job's lease had run out, and it has ended as it would at a [release](Released::Ended).
    Ended,
    /// The queue has no such job.
    NotFound,
}

/// What the end of a lease did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub enum Released {
    /// The job is back in its place in line, and its old holder can no longer settle it.
    Available,
    /// The lease was ended, and so was the job: it has expired, or has a successor, or its workflow
    /// was cancelled.
    Ended,
    /// The job has no lease.
    NotRunning,
    /// The queue has no such job.
    NotFound,
}

/// One bounded batch of unique keys to forget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeySweep {
    /// Whose keys.
    pub space: KeySpace,
    /// Only keys first put at or after this time, where the last batch ended.
    pub from: Timestamp,
    /// Only keys first put at or before this time.
    pub through: Timestamp,
    /// The most to forget: 1 to 1,000.
    pub limit: usize,
    /// Only keys whose job's id is above this. It divides the keys of one millisecond, and is set
    /// only for a backend that gives [`preview_keys`](crate::Inspect::preview_keys).
    pub after_job: Option<JobId>,
    /// Only keys whose job's id is at most this. It too is set only for such a backend.
    pub through_job: Option<JobId>,
}

impl KeySweep {
    /// The first batch.
    pub fn new(space: KeySpace, through: Timestamp, limit: usize) -> Self {
        Self {
            space,
            from: Timestamp::MIN,
            through,
            limit,
            after_job: None,
            through_job: None,
        }
    }
}

/// Cancels, hurries, pauses and prunes, inside a write transaction.
pub trait Steer {
    /// Removes the job `id`, which frees its ordering key but not its unique key. A job whose lease
    /// ends after now is removed only with `force`; its holder then finds the lease lost.
    ///
    /// Checked by `steer::cancel_removes_a_job_that_is_not_running`,
    /// `steer::cancel_of_a_running_job_needs_force`,
    /// `steer::cancel_by_filter_takes_bounded_batches`, `steer::cancel_by_ids_takes_only_those`,
    /// `ordering::cancelling_a_follower_frees_nothing` and `race::job_is_cancelled_or_claimed`.
    ///
    /// # Errors
    ///
    /// If the store fails.
    fn cancel(&mut self, id: JobId, force: bool) -> Result<Cancelled>;

    /// Moves the due time of the job `id` back to now if it is later, unless its lease ends after
    /// now. It never jumps an ordering key.
    ///
    /// Checked by `steer::run_now_makes_a_job_due`, `steer::run_now_leaves_a_lease_alone` and
    /// `steer::run_now_never_jumps_a_key`.
    ///
    /// # Errors
    ///
    /// If the store fails.
    fn run_now(&mut self, id: JobId) -> Result<RanNow>;

    /// Stops or resumes claims of every version of `name`, for all workers, and returns whether
    /// that changed anything. Leased jobs can still be extended and settled.
    ///
    /// Checked by `steer::pause_holds_every_version_on_every_handle` and
    /// `steer::pause_lets_leased_jobs_finish`.
    ///
    /// # Errors
    ///
    /// If the store fails.
    fn set_paused(&mut self, name: &Name, paused: bool) -> Result<bool>;

    /// Forgets the batch's oldest keys, and returns the times of their first puts, ascending.
    ///
    /// # Contract
    ///
    /// A key stays while its job is in the queue or the dead letters.
    ///
    /// Checked by `prune::*` and `race::key_of_a_live_job_is_never_pruned`.
    ///
    /// # Errors
    ///
    /// If the store fails.
    fn prune_batch(&mut self, sweep: &KeySweep) -> Result<Vec<Timestamp>>;
}
