//! The one error type of every backend and of the worker.

use std::sync::Arc;

/// Any error that can cross threads.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// A result whose error is [`Error`] unless another is named.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure of a store or a worker. Branch on [`kind`](Self::kind); the text is for people.
#[derive(Clone, Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(Arc<Details>);

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Details {
    kind: ErrorKind,
    message: String,
    source: Option<BoxError>,
}

/// What went wrong, in terms that are the same for every backend.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// Another transaction was in the way. Nothing was written.
    Busy,
    /// Waiting for a lock or a connection passed its limit. Nothing was written.
    TimedOut,
    /// The disk or the database is full.
    Full,
    /// The database cannot be reached or opened.
    Unavailable,
    /// The commit may or may not have happened.
    CommitUnknown,
    /// The database is damaged, or is not a database.
    Corrupt,
    /// The database cannot be written.
    ReadOnly,
    /// The outbox's tables are missing or out of date.
    NotMigrated,
    /// A later release changed the tables in a way that this one cannot use.
    SchemaTooNew,
    /// A unique key or an event id was used again with other content. Nothing was written.
    Conflict,
    /// An argument is malformed or past a limit. Nothing was written.
    Invalid,
    /// The backend lacks an optional capability.
    Unsupported,
    /// A handle was used where it cannot work: re-entered, closed, or inherited through a fork.
    Misuse,
    /// Anything else; the source says more.
    Other,
}

impl ErrorKind {
    /// The cause and the fix, for failures that a backend can only classify.
    fn explanation(self) -> (&'static str, &'static str) {
        match self {
            Self::Busy => ("the database is busy", "try again"),
            Self::TimedOut => ("the wait for the database timed out", "try again"),
            Self::Full => ("the database is full", "free some space, then try again"),
            Self::Unavailable => ("the database is unavailable", "check that it is reachable"),
            Self::CommitUnknown => (
                "the outcome of the commit is unknown",
                "repeat it only with a unique key, or look first",
            ),
            Self::Corrupt => (
                "the database is damaged or is not a database",
                "check the target, or restore a backup",
            ),
            Self::ReadOnly => ("the database is read-only", "open it with write access"),
            Self::NotMigrated => (
                "the outbox is not migrated",
                "run `outbox migrate`, or call `migrate` on the store",
            ),
            Self::SchemaTooNew => ("the outbox's schema is too new", "upgrade this program"),
            Self::Conflict => ("the content conflicts with an earlier put", "use a new key"),
            Self::Invalid => ("the request is invalid", "correct it"),
            Self::Unsupported => ("the backend cannot do this", "use one that can"),
            Self::Misuse => ("the handle cannot be used here", "open a new one"),
            Self::Other => (
                "the database reported an error",
                "check its state and its log",
            ),
        }
    }
}

impl Error {
    /// An error whose `message` names the cause and the fix.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self::build(kind, message.into(), None)
    }

    /// Like [`new`](Self::new), keeping the error that led to it.
    pub fn with_source(
        kind: ErrorKind,
        message: impl Into<String>,
        source: impl Into<BoxError>,
    ) -> Self {
        Self::build(kind, message.into(), Some(source.into()))
    }

    /// A driver's error, described by the usual cause and fix of `kind`.
    pub fn classified(kind: ErrorKind, source: impl Into<BoxError>) -> Self {
        let (source, (cause, fix)) = (source.into(), kind.explanation());
        Self::build(kind, format!("{cause} ({source}); {fix}"), Some(source))
    }

    fn build(kind: ErrorKind, message: String, source: Option<BoxError>) -> Self {
        Self(Arc::new(Details {
            kind,
            message,
            source,
        }))
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether running the same transaction again can succeed.
    ///
    /// After [`ErrorKind::CommitUnknown`] it can also succeed twice, so give such puts a unique key.
    pub fn is_retryable(&self) -> bool {
        use ErrorKind::*;
        matches!(
            self.kind(),
            Busy | TimedOut | Full | Unavailable | CommitUnknown
        )
    }

    /// The first error of type `T` in the chain of sources.
    pub fn find_source<T: std::error::Error + 'static>(&self) -> Option<&T> {
        find_cause(std::error::Error::source(self)?)
    }
}

/// The first error of type `T` among `error` and its chain of sources.
pub fn find_cause<'a, T: std::error::Error + 'static>(
    error: &'a (dyn std::error::Error + 'static),
) -> Option<&'a T> {
    std::iter::successors(Some(error), |error| error.source())
        .find_map(|error| error.downcast_ref())
}
