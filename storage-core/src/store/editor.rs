//! Changing jobs where they stand. On these few steps core builds coalescing, expiry, rescheduling,
//! held keys and workflows.

use crate::backend::{CheckedJob, HistoryStore, RecordChange, RecordKey, RecordStore};
use crate::{
    Error, ErrorKind, ErrorText, Job, JobId, Key, Receipt, Result, Store, Timestamp, Token,
};

/// What, besides time and its ordering key, keeps claims from a job.
///
/// A job with a hold is [blocked](crate::JobState::Blocked) in listings and stats. It costs a claim
/// nothing, and has no part in [`next_due`](crate::Inspect::next_due).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    /// Nothing.
    None,
    /// It waits for [`Edit::Unblock`], and has no ordering key until then.
    /// [`run_now`](crate::Steer::run_now) moves its due time, and does no more.
    Waiting,
    /// It stays the head of its ordering key, due at [`Timestamp::MAX`], until `run_now` or
    /// [`Edit::Save`].
    Stopped,
}

/// Which jobs [`Editor::find_jobs`] locks, until the transaction ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobLock {
    /// None.
    None,
    /// All. It waits for other transactions.
    All,
    /// Those with no token. It waits for other transactions, and keeps no lock on a job that a
    /// claim has taken meanwhile: its worker must never wait for the caller.
    Unclaimed,
    /// Those under no live lease. It waits for nobody, and gives [`Presence::Locked`] instead.
    IfFree,
}

/// Where a job is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(clippy::large_enum_variant, reason = "most are queued")]
#[non_exhaustive]
pub enum Presence {
    /// In the queue.
    Queued(StoredJob),
    /// In the queue and under no live lease, but another transaction has locked it.
    Locked,
    /// In the dead letters.
    Dead,
    /// In neither.
    Gone,
}

/// A job in the queue.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredJob {
    /// The job, with an empty payload.
    pub job: Job,
    /// Its token and its lease end, if it was claimed and has not been settled.
    pub lease: Option<(Token, Timestamp)>,
    /// Its hold.
    pub hold: Hold,
}

impl StoredJob {
    /// Joins the parts.
    pub fn new(job: Job, lease: Option<(Token, Timestamp)>, hold: Hold) -> Self {
        Self { job, lease, hold }
    }

    pub(crate) fn is_running(&self, now: Timestamp) -> bool {
        self.lease.is_some_and(|(_, end)| end > now)
    }
}

/// The answer of [`Editor::find_jobs`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FoundJobs {
    /// The store's time. Whether a lease is live goes by this.
    pub now: Timestamp,
    /// One for each job, in order.
    pub jobs: Vec<Presence>,
}

impl FoundJobs {
    /// Joins the parts.
    pub fn new(now: Timestamp, jobs: Vec<Presence>) -> Self {
        Self { now, jobs }
    }

    pub(crate) fn into_queued(self) -> impl Iterator<Item = StoredJob> {
        self.jobs.into_iter().filter_map(|it| match it {
            Presence::Queued(job) => Some(job),
            _ => None,
        })
    }
}

/// Which records [`Editor::lock_records`] locks, until the transaction ends.
///
/// Only [`Any`](Self::Any) keeps other transactions from storing a record that was absent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordLock {
    /// Those that exist. It waits for other transactions.
    Stored,
    /// The absent keys too. To lock one, a backend may store an empty value that has expired.
    Any,
    /// Those that exist. It waits for nobody, and gives [`LockedValue::Busy`] instead.
    IfFree,
    /// None. It answers as `IfFree` would, and keeps no lock.
    Probe,
}

/// What is under a key that was to be locked.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LockedValue {
    /// The value, as its last holder committed it. It is empty if there is no record.
    Value(Vec<u8>),
    /// Another transaction has the lock.
    Busy,
}

impl LockedValue {
    pub(crate) fn into_value(self) -> Option<Vec<u8>> {
        match self {
            Self::Value(value) if !value.is_empty() => Some(value),
            _ => None,
        }
    }
}

/// The answer of [`Editor::lock_records`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LockedRecords {
    /// The store's time, read after the locks were won.
    pub now: Timestamp,
    /// One for each key, in order.
    pub values: Vec<LockedValue>,
}

impl LockedRecords {
    /// Joins the parts.
    pub fn new(now: Timestamp, values: Vec<LockedValue>) -> Self {
        Self { now, values }
    }
}

/// A change to one job that this transaction has locked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Edit {
    /// Gives the job with this id this due time, attempts, lapses, last error and headers, and the
    /// payload if there is one. It ends any lease and any stop. The job keeps its place in put order
    /// and in its ordering key, and is never [waiting](Hold::Waiting).
    Save(Job, Option<Vec<u8>>),
    /// Ends the [wait](Hold::Waiting) of the job with this id, and gives it this due time, headers
    /// and ordering key. With a key it goes last in that key, after those of earlier edits.
    Unblock(Job),
    /// [Stops](Hold::Stopped) a job that is the head of its ordering key, and has no token.
    Stop(JobId),
    /// Deletes the job, as [`Verdict::Done`](crate::Verdict::Done) does.
    Remove(JobId),
    /// Moves the job to the dead letters, as [`Verdict::Dead`](crate::Verdict::Dead) does.
    Bury(JobId, ErrorText),
}

/// The steps of one call of [`Store::edit`]. Backends that have it also call
/// [`marked`](crate::backend::marked), and give [`Inspect::job_of_key`](crate::Inspect::job_of_key).
///
/// A backend with one writer at a time needs no locks.
///
/// # Errors
///
/// Each call fails if the store does.
#[allow(clippy::missing_errors_doc, reason = "stated once, on the trait")]
pub trait Editor: RecordStore + HistoryStore {
    /// Like [`Store::insert`], with `hold` on each job. That is never [`Hold::Stopped`], and a job
    /// that is to wait has neither a unique nor an ordering key.
    ///
    /// Checked by `editing::*`.
    fn insert_jobs(&mut self, jobs: &[CheckedJob], hold: Hold) -> Result<Vec<Receipt>>;

    /// Says where each of `jobs` is, from one snapshot that follows the locks. No job is named
    /// twice.
    ///
    /// Checked by `editing::*` and `coalescing::*`.
    fn find_jobs(&mut self, jobs: &[JobId], lock: JobLock) -> Result<FoundJobs>;

    /// The payload of a job in the queue.
    ///
    /// Checked by `editing::*`.
    fn payload_of(&mut self, job: JobId) -> Result<Option<Vec<u8>>>;

    /// Locks and reads the records of `keys`, which are sorted and distinct.
    ///
    /// # Contract
    ///
    /// A transaction may hold any number of these locks. They need not meet those of
    /// [`RecordStore::lock`], since core uses no key with both.
    ///
    /// Checked by `editing::*`, `coalescing::*` and `workflows::*`.
    fn lock_records(&mut self, keys: &[RecordKey], lock: RecordLock) -> Result<LockedRecords>;

    /// Makes `edits`, which name no job twice, and [applies](RecordStore::apply) `records`. The
    /// commit wakes every [`Watch`](crate::Watch) if there was an edit.
    ///
    /// Checked by `editing::*` and `expiry::*`.
    fn change(&mut self, edits: &[Edit], records: &[RecordChange]) -> Result<()>;

    /// Forgets an application's unique key, and returns whether it was known.
    ///
    /// Checked by `rescheduling::*`.
    fn forget_key(&mut self, key: &Key) -> Result<bool>;
}

/// [`Store::edit`] for work that has a result.
pub(crate) fn edit<S: Store + ?Sized, T>(
    tx: &mut S,
    work: impl FnOnce(&mut dyn Editor) -> Result<T>,
) -> Result<T> {
    let (mut work, mut value) = (Some(work), None);
    tx.edit(&mut |editor| {
        value = work.take().map(|work| work(editor)).transpose()?;
        Ok(())
    })?;
    value.ok_or_else(|| Error::new(ErrorKind::Other, "the backend did not run the edit"))
}

pub(crate) fn no_editor() -> Error {
    Error::classified(
        ErrorKind::Unsupported,
        "it has no coalescing, expiry, rescheduling, held keys or workflows",
    )
}
