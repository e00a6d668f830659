//! The application's own migrations.

use std::path::Path;
use std::time::Instant;

use diesel::SqliteConnection;
use diesel::connection::SimpleConnection;
use diesel::sqlite::CommitDecision;
use libsqlite3_sys::SQLITE_CONSTRAINT_COMMITHOOK;
use storage_core::Result;

use super::script::{check_versions, failed, invalid, read_dir};
use crate::database::classify::classified;
use crate::database::connection::statements::{integer, texts};
use crate::database::{Database, Mode, result_code};

impl Database {
    /// Runs, oldest first, the scripts whose version is above the file's `PRAGMA user_version`, and
    /// tells how many that were. All of them apply or none, and only once however many processes
    /// race. The outbox's tables have a history of their own.
    ///
    /// SQLite ignores `PRAGMA foreign_keys = OFF` in a transaction, so that rebuilding a table would
    /// delete the rows that cascade from it. Here a script that holds this pragma runs with foreign
    /// keys off from its start to its end, and fails if `PRAGMA foreign_key_check` then finds a row.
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
            apply(conn, version, sql)?;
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

fn apply(conn: &mut SqliteConnection, version: i32, sql: &str) -> Result<()> {
    let is_unchecked = switches_foreign_keys_off(sql);
    // Unlike the pragma, this works in a transaction.
    classified(conn, |conn| conn.set_foreign_keys_enabled(!is_unchecked))?;
    // It is gone afterwards if the script ended the transaction, even if it began another.
    classified(conn, |conn| conn.batch_execute("SAVEPOINT whole_script"))?;
    match conn.batch_execute(sql) {
        Err(error) if result_code(conn, &error) != Some(SQLITE_CONSTRAINT_COMMITHOOK) => {
            return Err(failed(conn, version.into(), error));
        }
        _ if conn.batch_execute("RELEASE whole_script").is_err() => {
            return Err(invalid(format!(
                "migration {version} ends the transaction; remove its COMMIT or ROLLBACK"
            )));
        }
        _ => {}
    }
    if is_unchecked {
        let orphaned = r#"SELECT "table" FROM pragma_foreign_key_check LIMIT 1"#;
        if let Some(table) = classified(conn, |conn| texts(conn, orphaned))?.pop() {
            return Err(invalid(format!(
                "migration {version} leaves a row of {table:?} whose foreign key points at \
                 nothing; make it fix or delete such rows"
            )));
        }
    }
    Ok(())
}

fn switches_foreign_keys_off(sql: &str) -> bool {
    let words = sql.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    let is = |word: &str, options: &[&str]| options.iter().any(|it| it.eq_ignore_ascii_case(word));
    (words.windows(2))
        .any(|pair| is(pair[0], &["foreign_keys"]) && is(pair[1], &["off", "0", "no", "false"]))
}
