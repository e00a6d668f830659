//! sqlx, on either engine. SeaORM runs on it, and shares its rows and errors.

#[cfg(feature = "sqlx-postgres")]
pub(super) mod postgres;
#[cfg(feature = "sqlx-sqlite")]
mod sqlite;

use sqlx::error::DatabaseError;
use storage_core::ErrorKind;

use super::failure::{Cause, Failure, Scope};

pub(super) fn classify(error: &sqlx::Error, scope: Scope) -> Failure {
    let cause = match error {
        sqlx::Error::Database(error) => engine_cause(&**error),
        sqlx::Error::Io(_) | sqlx::Error::Tls(_) | sqlx::Error::WorkerCrashed => {
            Cause::ConnectionLost
        }
        sqlx::Error::PoolTimedOut => Cause::NotSent(ErrorKind::TimedOut),
        sqlx::Error::PoolClosed => Cause::NotSent(ErrorKind::Misuse),
        _ => Cause::Unknown,
    };
    cause.classify(scope)
}

fn engine_cause(error: &dyn DatabaseError) -> Cause<'_> {
    #[cfg(feature = "sqlx-postgres")]
    if let Some(error) = error.try_downcast_ref::<sqlx::postgres::PgDatabaseError>() {
        return Cause::Postgres {
            sqlstate: error.code(),
        };
    }
    match error.code().and_then(|code| code.parse().ok()) {
        Some(code) => Cause::Sqlite {
            code,
            message: error.message(),
        },
        None => Cause::Unknown,
    }
}
