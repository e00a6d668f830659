//! The application's own migrations.

use std::path::Path;
use std::time::Instant;

use diesel::connection::SimpleConnection;
use diesel::sqlite::CommitDecision;
use storage_core::Result;

use super::script::{check_versions, failed, invalid, read_dir};
use crate::database::classify::classified;
use crate::database::connection::statements::integer;
use crate::database::{Database, Mode, in_transaction};

impl Database {
    /// Runs, oldest first, the scripts whose version is above the file's `PRAGMA user_version`, and
    /// tells how many that were. All of them apply or none, and only once however many processes
    /// race. The outbox's tables have a history of their own.
    ///
    /// # Errors
    ///
    /// [`Invalid`](storage_core::ErrorKind::Invalid) if a version is repeated or below 1; the
    /// failure of a script, with its version; or as [`write`](Self::write).
    pub fn migrate(&self, migrations: &[(i32, &str)]) -> Result<usize> {
        let mut pending = migrations.to_vec();
        pending.sort_by_key(|(version, _)| *version);
        check_versions(pending.iter().map(|(version, _)| i64::from(*version)))?;

        let mut transaction = self.begin(Mode::Write, Instant::now())?;
        let conn = transaction.connection();
        let applied = classified(conn, |conn| integer(conn, "PRAGMA user_version"))?;
        pending.retain(|(version, _)| i64::from(*version) > applied);
        let Some(&(newest, _)) = pending.last() else {
            return Ok(0);
        };

        // A stray COMMIT must not keep half of the work. The hook that sees to it displaces any of
        // the user's, so this connection is not used again.
        transaction.retire_connection();
        let conn = transaction.connection();
        conn.on_commit(|| CommitDecision::Rollback);
        for &(version, sql) in &pending {
            let outcome = conn.batch_execute(sql);
            outcome.map_err(|error| failed(conn, version.into(), error))?;
            if !in_transaction(conn) {
                let problem = format!("migration {version} ends the transaction; remove that");
                return Err(invalid(problem));
            }
        }
        conn.remove_commit_hook();
        let record = format!("PRAGMA user_version = {newest}");
        classified(conn, |conn| conn.batch_execute(&record))?;
        transaction.commit().map(|()| pending.len())
    }

    /// Like [`migrate`](Self::migrate), with the `up.sql` of each folder such as `0001_name` in
    /// `path`. The number before the first `_` is the version.
    ///
    /// # Errors
    ///
    /// [`Invalid`](storage_core::ErrorKind::Invalid) if `path` cannot be read, holds no migration
    /// or holds a folder of another form; or as [`migrate`](Self::migrate).
    pub fn migrate_from_dir(&self, path: impl AsRef<Path>) -> Result<usize> {
        let scripts = read_dir(path)?;
        let migrations = scripts
            .iter()
            .map(|script| match script.version.try_into() {
                Ok(version) => Ok((version, &*script.sql)),
                Err(_) => Err(invalid(format!(
                    "the migration version {} is past SQLite's limit of {}; number them from 1",
                    script.version,
                    i32::MAX
                ))),
            });
        self.migrate(&migrations.collect::<Result<Vec<_>>>()?)
    }
}
