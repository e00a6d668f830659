//! The outbox on the application's own connection.

use diesel::PgConnection;
use storage_core::Result;

use crate::calls::{Recording, Session};
use crate::connection::lock;
use crate::store::Shared;

/// The calls of a write transaction, on a connection that the application owns; from
/// [`PostgresStore::on`](crate::PostgresStore::on).
///
/// Each call joins the open transaction, at any isolation level, and never commits, rolls back,
/// retries or reconfigures it. With no transaction open, each call commits on its own.
///
/// Pass every error on. After a failed statement PostgreSQL rolls the transaction back at its
/// commit, and Diesel reports that as a success.
#[derive(Debug)]
pub struct Borrowed<'a> {
    shared: &'a Shared,
    session: Session<'a>,
}

impl<'a> Borrowed<'a> {
    pub(crate) fn new(shared: &'a Shared, connection: &'a mut PgConnection) -> Self {
        let format = lock(&shared.ledger).last_seen();
        Self {
            shared,
            session: Session::borrowed(&shared.settings, connection, format),
        }
    }

    pub(crate) fn shared(&self) -> &Shared {
        self.shared
    }

    pub(crate) fn call<T>(
        &mut self,
        call: impl FnOnce(&mut Session<'_>) -> Result<T>,
    ) -> Result<T> {
        call(&mut self.session)
    }

    pub(crate) fn stop_recording(&mut self) {
        self.session.recording = Recording::Skipped;
    }

    pub(crate) fn call_to_claim<T>(
        &mut self,
        call: impl FnOnce(&mut Session<'_>) -> Result<T>,
    ) -> Result<T> {
        self.call(call)
    }

    /// For a call whose statement does not notify by itself, as those of puts and settles do.
    pub(crate) fn call_to_steer<T>(
        &mut self,
        call: impl FnOnce(&mut Session<'_>) -> Result<T>,
    ) -> Result<T> {
        self.session.then_notify(call)
    }
}
