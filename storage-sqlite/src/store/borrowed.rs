//! The store on a connection that the application owns.

use diesel::SqliteConnection;
use diesel::connection::SimpleConnection;
use storage_core::{Error, ErrorKind, Result};

use super::handle::Shared;
use super::tables::{Recording, Tables};
use crate::database::{classify, commit_failure, in_transaction};

/// The calls of a write transaction, on the application's own connection; see
/// [`SqliteStore::on`](crate::SqliteStore::on).
pub struct Borrowed<'a> {
    shared: &'a Shared,
    conn: &'a mut SqliteConnection,
    recording: Recording,
}

impl<'a> Borrowed<'a> {
    pub(super) fn new(shared: &'a Shared, conn: &'a mut SqliteConnection) -> Self {
        Self {
            shared,
            conn,
            recording: Recording::On,
        }
    }

    pub(super) fn stop_recording(&mut self) {
        self.recording = Recording::Skipped;
    }

    /// Runs `call` so that all of it happens or none, since the caller may commit after a failure.
    pub(super) fn call<T>(&mut self, call: impl FnOnce(&mut Tables<'_>) -> Result<T>) -> Result<T> {
        let is_callers = in_transaction(self.conn);
        let [begin, undo] = match is_callers {
            true => ["SAVEPOINT put", "ROLLBACK TO put; RELEASE put"],
            false => {
                // This connection would wait for a lock that this thread holds on another.
                self.shared.database.check_not_writing()?;
                ["BEGIN IMMEDIATE", "ROLLBACK"]
            }
        };
        self.shared.database.check_files()?;
        self.execute(begin)?;
        let lapsed = &self.shared.table_set.lapsed;
        let mut tables = self.shared.table_set.on(self.conn);
        tables.recording = self.recording;
        let result = tables
            .take_write_lock()
            .and_then(|()| tables.check_schema())
            .and_then(|()| {
                // The last writer may have rolled back, and so may the caller.
                lapsed.undo();
                let result = call(&mut tables);
                if is_callers {
                    lapsed.undo();
                }
                result
            });
        if tables.made_work() {
            self.shared.database.expect_commit();
        }
        let result = result.and_then(|value| {
            lapsed.commit(|| match is_callers {
                true => self.execute("RELEASE put"),
                false => self.commit(),
            })?;
            Ok(value)
        });
        if result.is_err() && in_transaction(self.conn) {
            // A failed clean-up must not hide the first error.
            self.execute(undo).ok();
        }
        result
    }

    fn commit(&mut self) -> Result<()> {
        let database = &self.shared.database;
        database.check_files()?;
        let committed = self.conn.batch_execute("COMMIT");
        committed.map_err(|error| commit_failure(self.conn, error))?;
        database
            .check_files()
            .map_err(|error| Error::classified(ErrorKind::CommitUnknown, error))
    }

    fn execute(&mut self, sql: &str) -> Result<()> {
        self.conn
            .batch_execute(sql)
            .map_err(|error| classify(self.conn, error))
    }
}

impl std::fmt::Debug for Borrowed<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Borrowed").finish_non_exhaustive()
    }
}
