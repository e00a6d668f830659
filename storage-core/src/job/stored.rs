//! A job as a store holds it, alive or dead.

use std::fmt;
use std::str::FromStr;

use crate::{
    DeadLetterId, Error, ErrorText, Headers, JobId, Key, Kind, Name, Priority, Result, Timestamp,
    Token, WorkerId,
};

/// A stored job. Its `Debug` form shows the payload's size, never its bytes.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Job {
    /// Its id.
    pub id: JobId,
    /// Its name and schema version.
    pub kind: Kind,
    /// The bytes that were put.
    pub payload: Vec<u8>,
    /// Its headers.
    pub headers: Headers,
    /// Its priority.
    pub priority: Priority,
    /// Jobs that share this key run one at a time, in order.
    pub ordering_key: Option<Key>,
    /// Its tenant or subscriber.
    pub group: Option<Key>,
    /// It is not claimed before this time.
    pub due: Timestamp,
    /// When it was put.
    pub created_at: Timestamp,
    /// Attempts so far, the running one included.
    pub attempts: u32,
    /// How often its lease ran out and was taken over, since it was last retried, deferred or
    /// replayed.
    pub lapses: u32,
    /// Why it was last retried.
    pub last_error: Option<ErrorText>,
}

impl Job {
    /// A job with no options and no history, due when created. Backends set the other fields.
    pub fn new(id: JobId, kind: Kind, payload: Vec<u8>, created_at: Timestamp) -> Self {
        Self {
            id,
            kind,
            payload,
            headers: Headers::new(),
            priority: Priority::Normal,
            ordering_key: None,
            group: None,
            due: created_at,
            created_at,
            attempts: 0,
            lapses: 0,
            last_error: None,
        }
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job")
            .field("id", &self.id)
            .field("kind", &self.kind)
            .field("payload", &format_args!("{} bytes", self.payload.len()))
            .field("headers", &self.headers)
            .field("priority", &self.priority)
            .field("ordering_key", &self.ordering_key)
            .field("group", &self.group)
            .field("due", &self.due)
            .field("created_at", &self.created_at)
            .field("attempts", &self.attempts)
            .field("lapses", &self.lapses)
            .field("last_error", &self.last_error)
            .finish()
    }
}

/// Where a job stands: the first of these that holds. Pausing changes no job's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum JobState {
    /// Its lease ends after now.
    Processing,
    /// It waits for something other than time; see [`Blocker`].
    Blocked,
    /// It is due after now.
    Scheduled,
    /// A claim for its kind can take it, unless its name is paused.
    Available,
}

impl JobState {
    /// The state at `now` of a job with this lease end, place in its ordering key and due time.
    pub fn at(now: Timestamp, lease_end: Option<Timestamp>, blocked: bool, due: Timestamp) -> Self {
        match () {
            () if lease_end.is_some_and(|end| end > now) => Self::Processing,
            () if blocked => Self::Blocked,
            () if due > now => Self::Scheduled,
            () => Self::Available,
        }
    }

    /// The state's name in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Processing => "processing",
            Self::Blocked => "blocked",
            Self::Scheduled => "scheduled",
            Self::Available => "available",
        }
    }
}

impl fmt::Display for JobState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for JobState {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let all = [
            Self::Processing,
            Self::Blocked,
            Self::Scheduled,
            Self::Available,
        ];
        all.into_iter()
            .find(|state| state.as_str() == text)
            .ok_or_else(|| {
                let states = all.map(Self::as_str).join(", ");
                Error::invalid(format!("{text:?} is not a state; use one of {states}"))
            })
    }
}

/// Why a job is [blocked](JobState::Blocked).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Blocker {
    /// An older job has its ordering key.
    OrderingKey,
    /// Its step of a workflow waits for these steps. If there are none, it is about to be let go.
    Steps(Vec<Name>),
    /// It has failed for good, and [holds its ordering key](crate::worker::Route::hold_key) until
    /// it is run or cancelled. Its last error says why.
    Stopped,
}

impl Blocker {
    /// Its name in lower case.
    pub fn as_str(&self) -> &'static str {
        match self {
            Self::OrderingKey => "ordering_key",
            Self::Steps(_) => "steps",
            Self::Stopped => "stopped",
        }
    }

    /// The reason for a blocked `job`, with no names of steps yet.
    fn of(job: &Job) -> Self {
        if job.ordering_key.is_none() {
            Self::Steps(Vec::new())
        } else if job.attempts > 0 {
            // A job behind the head of its key has never been claimed.
            Self::Stopped
        } else {
            Self::OrderingKey
        }
    }
}

/// A job in the queue, as a listing shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueuedJob {
    /// The job.
    pub job: Job,
    /// Its state when it was read.
    pub state: JobState,
    /// When its lease ends or ended, if it was claimed and has not been settled.
    pub lease_end: Option<Timestamp>,
    /// Who has or had that lease, if it is among the [`workers`](crate::Outbox::workers).
    pub worker: Option<WorkerId>,
    /// Why it is blocked, if it is.
    pub blocked_by: Option<Blocker>,
}

impl QueuedJob {
    /// Joins the parts.
    pub fn new(job: Job, state: JobState, lease_end: Option<Timestamp>) -> Self {
        Self {
            blocked_by: (state == JobState::Blocked).then(|| Blocker::of(&job)),
            job,
            state,
            lease_end,
            worker: None,
        }
    }

    /// Adds the token of its lease, by which its worker is known.
    #[must_use]
    pub fn with_token(mut self, token: Option<Token>) -> Self {
        self.worker = token.and_then(Token::worker);
        self
    }
}

/// A job that will not run again unless it is replayed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeadLetter {
    /// The dead letter's own id; the job keeps its own.
    pub id: DeadLetterId,
    /// When the job died.
    pub died_at: Timestamp,
    /// Why it died.
    pub reason: ErrorText,
    /// The job, as it was then.
    pub job: Job,
}

impl DeadLetter {
    /// Joins the parts.
    pub fn new(id: DeadLetterId, died_at: Timestamp, reason: ErrorText, job: Job) -> Self {
        Self {
            id,
            died_at,
            reason,
            job,
        }
    }
}
