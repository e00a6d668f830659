//! Making one call of several statements, also on a connection that has no transaction open.

use diesel::connection::{AnsiTransactionManager as Manager, TransactionManager};
use storage_core::Result;

use super::put::{RELEASE, SAVEPOINT, UNDO, needs_transaction};
use super::{Connection, Session};

impl Session<'_> {
    /// Undoes all of `call` if it fails, and leaves an open transaction usable.
    pub(super) fn in_savepoint<T>(
        &mut self,
        call: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let context = self.context();
        let (keep, undo) = if needs_transaction(self.execute(SAVEPOINT))? {
            self.begin_borrowed()?;
            ("COMMIT", "ROLLBACK")
        } else {
            (RELEASE, UNDO)
        };
        let result = call(self);
        let ended = self.execute(if result.is_ok() { keep } else { undo });
        let value = result?;
        ended.map_err(|error| context.classify(error))?;
        Ok(value)
    }

    /// For a `call` that fails only when a statement does, which dooms an open transaction anyway.
    pub(super) fn atomically<T>(&mut self, call: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.context().commits {
            self.in_savepoint(call)
        } else {
            call(self)
        }
    }

    /// On the store's own connections, a call of several statements always has a transaction.
    fn begin_borrowed(&mut self) -> Result<()> {
        if let Connection::Borrowed(connection) = &mut self.connection {
            Manager::begin_transaction(*connection).map_err(crate::classify)?;
        }
        Ok(())
    }
}
