//! From what a driver reports to the store's error.

use storage_core::{BoxError, Error, ErrorKind};

use crate::statements::{postgres, sqlite};

/// Why a put's statement failed.
#[allow(
    dead_code,
    reason = "each adapter is optional, and none reports them all"
)]
pub(super) enum Cause<'a> {
    Postgres {
        sqlstate: &'a str,
    },
    Sqlite {
        code: i32,
        message: &'a str,
    },
    /// The connection broke, perhaps after the statement was sent.
    ConnectionLost,
    /// The statement was never sent.
    NotSent(ErrorKind),
    Unknown,
}

/// Whether the statement ran in a transaction. Outside one, it is its own commit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    InTransaction,
    MayCommit,
}

impl Scope {
    #[allow(dead_code, reason = "not every driver can tell")]
    pub(super) fn new(is_in_transaction: bool) -> Self {
        if is_in_transaction {
            Self::InTransaction
        } else {
            Self::MayCommit
        }
    }
}

/// An [`Error`] that lacks only its source, which a [`Cause`] may borrow from.
pub(super) enum Failure {
    Of(ErrorKind),
    StaleSnapshot,
}

const SQLITE_BUSY_SNAPSHOT: i32 = 517;
const SQLITE_IOERR: i32 = 10;

impl Cause<'_> {
    pub(super) fn classify(self, scope: Scope) -> Failure {
        let lost = match scope {
            Scope::InTransaction => ErrorKind::Unavailable,
            Scope::MayCommit => ErrorKind::CommitUnknown,
        };
        Failure::Of(match self {
            Self::Postgres { sqlstate } if postgres::ends_connection(sqlstate) => lost,
            Self::Postgres { sqlstate } => postgres::kind_of_own(sqlstate),
            Self::Sqlite { code, .. } if code == SQLITE_BUSY_SNAPSHOT => {
                return Failure::StaleSnapshot;
            }
            Self::Sqlite { code, .. } if sqlite::primary(code) == SQLITE_IOERR => lost,
            Self::Sqlite { message, .. } if message.starts_with("no such table") => {
                ErrorKind::NotMigrated
            }
            Self::Sqlite { code, .. } => sqlite::kind_of(code),
            Self::ConnectionLost => lost,
            Self::NotSent(kind) => kind,
            Self::Unknown => ErrorKind::Other,
        })
    }
}

impl Failure {
    pub(super) fn with_source(self, source: impl Into<BoxError>) -> Error {
        match self {
            Self::Of(kind) => Error::classified(kind, source),
            Self::StaleSnapshot => {
                let message = "this transaction read before it wrote, and another writer came \
                               first; roll it back, and run it again with BEGIN IMMEDIATE";
                Error::with_source(ErrorKind::Busy, message, source)
            }
        }
    }
}
