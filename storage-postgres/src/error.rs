//! From SQLSTATE to [`ErrorKind`].

use diesel::result::{DatabaseErrorKind, Error as DieselError};
use storage_core::{Error, ErrorKind};
use storage_drivers::statements::postgres;

/// Turns an error of the application's own Diesel query into the store's, keeping it as the source.
///
/// A deadlock or a serialization failure is [`ErrorKind::Busy`], a lock or statement timeout is
/// [`ErrorKind::TimedOut`], and a lost connection or a server that is stopping or starting is
/// [`ErrorKind::Unavailable`]. All three are retryable.
pub fn classify(error: DieselError) -> Error {
    Error::classified(kind_of(&error), error)
}

/// Where one of the store's own statements ran, which decides what its failure means.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Context {
    /// On the store's connection, and not the application's.
    pub(crate) pooled: bool,
    /// The statement may have been a commit.
    pub(crate) commits: bool,
}

impl Context {
    pub(crate) const POOLED: Self = Self {
        pooled: true,
        commits: false,
    };
    pub(crate) const POOLED_COMMIT: Self = Self {
        pooled: true,
        commits: true,
    };

    pub(crate) fn classify(self, error: DieselError) -> Error {
        let kind = match sqlstate(&error).as_deref() {
            _ if self.commits && connection_lost(&error) => ErrorKind::CommitUnknown,
            // A standby, as the old primary is after a failover. A new connection may do better.
            Some("25006") if self.pooled => ErrorKind::Unavailable,
            // On format 1, a snapshot too old to show the head that another claim gave to a key.
            Some("23505") if is_second_head(&error) => ErrorKind::Busy,
            Some(code) if !connection_lost(&error) => postgres::kind_of_own(code),
            _ => kind_of(&error),
        };
        Error::classified(kind, error)
    }
}

pub(crate) fn sqlstate(error: &DieselError) -> Option<String> {
    match error {
        DieselError::DatabaseError(_, details) => Some(details.sqlstate()?.to_string()),
        _ => None,
    }
}

fn is_second_head(error: &DieselError) -> bool {
    matches!(error, DieselError::DatabaseError(_, details)
        if details.constraint_name().is_some_and(|name| name.ends_with("jobs_one_head")))
}

fn connection_lost(error: &DieselError) -> bool {
    match (error, sqlstate(error)) {
        (DieselError::DatabaseError(DatabaseErrorKind::ClosedConnection, _), _) => true,
        // The server gives every error a code, so this one is the driver's.
        (DieselError::DatabaseError(..), None) => true,
        (_, Some(code)) => postgres::ends_connection(&code),
        _ => false,
    }
}

pub(crate) fn kind_of(error: &DieselError) -> ErrorKind {
    match error {
        DieselError::RollbackErrorOnCommit { commit_error, .. } => kind_of(commit_error),
        DieselError::BrokenTransactionManager => ErrorKind::Unavailable,
        _ if connection_lost(error) => ErrorKind::Unavailable,
        _ => postgres::kind_of(&sqlstate(error).unwrap_or_default()),
    }
}
