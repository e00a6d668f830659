//! SeaORM, on either engine.

#[cfg(feature = "sea-orm-postgres")]
mod postgres;
#[cfg(feature = "sea-orm-sqlite")]
mod sqlite;

use sea_orm::{ConnAcquireErr, ConnectionTrait, DbBackend, DbErr, RuntimeErr};
use storage_core::backend::CheckedJob;
use storage_core::{Error, ErrorKind};

use super::asynchronous::{Adapter, AsyncPuts, Storing};
use super::failure::{Cause, Scope};
use crate::Producer;

impl Producer {
    /// Puts on a SeaORM transaction or connection.
    ///
    /// The driver does not say whether a transaction is open, so a lost connection is always
    /// [`CommitUnknown`](ErrorKind::CommitUnknown). An engine whose feature is off is
    /// [`Unsupported`](ErrorKind::Unsupported).
    pub fn on_sea_orm<'a>(&'a self, connection: &'a impl ConnectionTrait) -> AsyncPuts<'a> {
        AsyncPuts::new(self, SeaOrm(connection))
    }
}

struct SeaOrm<'a, C>(&'a C);

impl<C: ConnectionTrait> Adapter for SeaOrm<'_, C> {
    fn store<'a>(
        &'a mut self,
        producer: &'a Producer,
        jobs: &'a [CheckedJob],
        pages: &'a [Vec<u8>],
    ) -> Storing<'a> {
        match self.0.get_database_backend() {
            #[cfg(feature = "sea-orm-postgres")]
            DbBackend::Postgres => Box::pin(postgres::store(self.0, producer, jobs, pages)),
            #[cfg(feature = "sea-orm-sqlite")]
            DbBackend::Sqlite => Box::pin(sqlite::store(self.0, producer, jobs, pages)),
            other => Box::pin(async move {
                let message = format!(
                    "this build cannot put on SeaORM's {other:?} backend; use PostgreSQL with the \
                     feature sea-orm-postgres, or SQLite with sea-orm-sqlite"
                );
                Err(Error::new(ErrorKind::Unsupported, message))
            }),
        }
    }
}

fn classify(error: DbErr) -> Error {
    let scope = Scope::MayCommit;
    let failure = match &error {
        DbErr::Query(RuntimeErr::SqlxError(error)) | DbErr::Exec(RuntimeErr::SqlxError(error)) => {
            super::sqlx::classify(error, scope)
        }
        DbErr::ConnectionAcquire(ConnAcquireErr::Timeout) => {
            Cause::NotSent(ErrorKind::TimedOut).classify(scope)
        }
        DbErr::ConnectionAcquire(_) | DbErr::Conn(_) => {
            Cause::NotSent(ErrorKind::Unavailable).classify(scope)
        }
        _ => Cause::Unknown.classify(scope),
    };
    failure.with_source(error)
}

fn unreadable(error: sqlx::Error) -> Error {
    Error::classified(ErrorKind::Other, error)
}
