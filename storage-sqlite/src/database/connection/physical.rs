//! One physical connection, and the steps of a transaction on it.

use std::time::{Duration, Instant};

use diesel::connection::{
    AnsiTransactionManager, SimpleConnection, TransactionDepthChange, TransactionManager,
    TransactionManagerStatus,
};
use diesel::prelude::*;
use storage_core::{Error, ErrorKind, Result};

use super::checkpoint::Checkpointer;
use super::identity::FilesInUse;
use super::open_files::OpenFile;
use super::statements::{
    Begin, BeginExclusive, BeginImmediate, Commit, DataVersion, Rollback, is_in_wal_mode,
};
use super::{in_transaction, log_header, raw};
use crate::database::classify::{classified, classify, commit_failure};
use crate::database::transaction::Mode;
use crate::database::wait::Wait;

/// A rollback gets this long whatever is left of the deadline: giving up would keep the lock.
const ROLLBACK_TIMEOUT: Duration = Duration::from_secs(5);

/// A write that follows a check of the files this closely leaves the next one to its commit. It
/// writes to the log before then only if it outgrows the cache.
const RECENT_CHECK: Duration = Duration::from_micros(200);

pub(in crate::database) struct Connection {
    pub(in crate::database) conn: SqliteConnection,
    /// Cleared when the connection's state is in doubt, so that it is closed and not used again.
    pub(in crate::database) is_reusable: bool,
    pub(super) opened: Instant,
    pub(super) is_configured: bool,
    pub(super) checkpointer: Option<Checkpointer>,
    busy_timeout: Duration,
    is_query_only: bool,
    last_check: Instant,
    /// `None` if the database is not on disk. This and `file` are dropped after `conn`.
    in_use: Option<FilesInUse>,
    pub(super) file: Option<OpenFile>,
}

impl Connection {
    pub(super) fn new(
        mut conn: SqliteConnection,
        file: Option<OpenFile>,
        in_use: Option<FilesInUse>,
        busy_timeout: Duration,
    ) -> Self {
        conn.set_busy_timeout(busy_timeout);
        Self {
            conn,
            is_reusable: true,
            opened: Instant::now(),
            is_configured: false,
            checkpointer: None,
            busy_timeout,
            is_query_only: false,
            last_check: Instant::now(),
            in_use,
            file,
        }
    }

    /// Fails, and stops the whole handle, if a file has been removed or replaced.
    pub(in crate::database) fn check_files(&mut self) -> Result<()> {
        let checked = self.in_use.as_ref().map_or(Ok(()), FilesInUse::check);
        self.last_check = Instant::now();
        checked.inspect_err(|_| self.is_reusable = false)
    }

    fn check_files_before(&mut self, mode: Mode) -> Result<()> {
        if let Some(in_use) = &self.in_use
            && in_use.has_log()
            && mode != Mode::Read
            && self.last_check.elapsed() < RECENT_CHECK
        {
            return in_use.check_not_stopped();
        }
        self.check_files()
    }

    /// Fails, and stops the whole handle, if the log was replaced before this connection opened it.
    pub(super) fn check_new_log(&mut self, wait: &mut Wait<'_>) -> Result<()> {
        let Some(log) = self.in_use.as_ref().map(FilesInUse::log_path) else {
            return Ok(());
        };
        let is_missing = self.retry(wait, |conn| log_header::is_missing(conn, &log))?;
        match &self.in_use {
            Some(in_use) if is_missing => Err(in_use.stop_for_a_new_log()),
            _ => Ok(()),
        }
    }

    /// Adds the log to the files that are checked. Call it after a read, which is when SQLite opens
    /// the log. Another process can switch the file to WAL at any time.
    pub(in crate::database) fn note_log(&mut self) {
        if let Some(in_use) = &mut self.in_use
            && !in_use.has_log()
            && in_use.is_log_on_disk()
            && is_in_wal_mode(&mut self.conn) == Ok(true)
        {
            in_use.note_log();
        }
    }

    /// Runs `step` with SQLite's busy handler set to `timeout`.
    pub(super) fn within<T>(
        &mut self,
        timeout: Duration,
        step: impl FnOnce(&mut SqliteConnection) -> T,
    ) -> T {
        if timeout == self.busy_timeout {
            return step(&mut self.conn);
        }
        self.conn.set_busy_timeout(timeout);
        let outcome = step(&mut self.conn);
        self.conn.set_busy_timeout(self.busy_timeout);
        outcome
    }

    /// Repeats `step` for as long as it meets a lock and `wait` allows.
    pub(super) fn retry<T>(
        &mut self,
        wait: &mut Wait<'_>,
        mut step: impl FnMut(&mut SqliteConnection) -> QueryResult<T>,
    ) -> Result<T> {
        wait.retry(|timeout| self.within(timeout, |conn| classified(conn, &mut step)))
    }

    pub(in crate::database) fn begin(&mut self, mode: Mode, wait: &mut Wait<'_>) -> Result<()> {
        // Until the transaction is known to be open or not, even after a panic in a hook.
        self.is_reusable = false;
        self.check_files_before(mode)?;
        let begun = self.lock(mode, wait);
        match begun.as_ref().map_err(Error::kind) {
            Ok(()) => {
                self.note_log();
                // Diesel did not see the BEGIN; told of it, it nests with savepoints.
                if let TransactionManagerStatus::Valid(status) = self.diesel_status() {
                    let deeper = TransactionDepthChange::IncreaseDepth;
                    self.is_reusable = status.change_transaction_depth(deeper).is_ok();
                }
            }
            Err(ErrorKind::TimedOut | ErrorKind::Busy) => {
                self.is_reusable = true;
                self.roll_back();
            }
            Err(_) => {}
        }
        begun
    }

    fn lock(&mut self, mode: Mode, wait: &mut Wait<'_>) -> Result<()> {
        // This pragma makes SQLite parse every statement again, so it is set only on a change.
        let is_read = mode == Mode::Read;
        if self.is_query_only != is_read {
            let pragma = format!("PRAGMA query_only = {is_read}");
            self.retry(wait, |conn| conn.batch_execute(&pragma))?;
            self.is_query_only = is_read;
        }
        match mode {
            Mode::Write => self.retry(wait, |conn| BeginImmediate.execute(conn)),
            Mode::Exclusive => self.retry(wait, |conn| BeginExclusive.execute(conn)),
            // The first read takes the snapshot, and is the only one that can meet a lock.
            Mode::Read => self.retry(wait, |conn| {
                if !in_transaction(conn) {
                    Begin.execute(conn)?;
                }
                DataVersion.execute(conn)
            }),
        }
        .map(drop)
    }

    /// After a failure the transaction may still be open.
    pub(in crate::database) fn commit(&mut self, wait: &mut Wait<'_>) -> Result<()> {
        let depth = self.diesel_status().transaction_depth();
        if !matches!(depth, Ok(Some(depth)) if depth.get() == 1) {
            let message = "a nested transaction was left unfinished, so the commit was refused; \
                           do not catch a panic that crosses `Connection::transaction`";
            return Err(Error::new(ErrorKind::Misuse, message));
        }
        wait.retry(|timeout| {
            self.check_files()?;
            self.within(timeout, try_commit)
        })?;
        *self.diesel_status() = TransactionManagerStatus::default();
        // Only a check after the commit shows that it went to the files that others see.
        self.check_files()
            .map_err(|error| Error::classified(ErrorKind::CommitUnknown, error))
    }

    /// Ends any open transaction. A failure is not returned, as it would hide the first error:
    /// the connection is closed instead, which also rolls back.
    pub(in crate::database) fn roll_back(&mut self) {
        *self.diesel_status() = TransactionManagerStatus::default();
        if in_transaction(&mut self.conn)
            && let Err(error) = self.within(ROLLBACK_TIMEOUT, |conn| Rollback.execute(conn))
        {
            tracing::warn!(%error, "a rollback failed, so its connection is being closed");
            self.is_reusable = false;
        }
    }

    /// Keeps the WAL short. Call it after a commit, before the next writer is let in.
    pub(in crate::database) fn checkpoint_if_due(&mut self, time_left: Duration) {
        let checkpointer = self.checkpointer.as_ref();
        if let Some(due) = checkpointer.and_then(|it| it.due(&mut self.conn))
            && let Err(error) = self.within(Duration::ZERO, |conn| due.run(conn, time_left))
        {
            tracing::warn!(%error, "a checkpoint failed; the commit before it stands");
        }
    }

    fn diesel_status(&mut self) -> &mut TransactionManagerStatus {
        AnsiTransactionManager::transaction_manager_status_mut(&mut self.conn)
    }
}

/// The last connection to close copies the log into the database, and removes it by name.
impl Drop for Connection {
    fn drop(&mut self) {
        match &mut self.in_use {
            Some(in_use) if in_use.check().is_ok() => in_use.forget_log(),
            Some(_) => raw::leave_files_alone_at_close(&mut self.conn),
            None => {}
        }
    }
}

fn try_commit(conn: &mut SqliteConnection) -> Result<()> {
    let was_open = in_transaction(conn);
    let Err(cause) = Commit.execute(conn) else {
        return Ok(());
    };
    // Not `==`, which Diesel does not implement for this variant.
    let was_rolled_back = matches!(
        cause,
        diesel::result::Error::TransactionRolledBackByDatabase
    );
    if was_open && !was_rolled_back {
        return Err(commit_failure(conn, cause));
    }
    let error = classify(conn, cause);
    Err(match error.kind() {
        // Not `Busy`, which would be tried again with no transaction left to commit.
        kind if was_rolled_back => Error::with_source(
            if kind == ErrorKind::Busy {
                ErrorKind::Other
            } else {
                kind
            },
            "SQLite rolled the transaction back after an error that was not passed on, so \
             nothing was committed; return that error from the closure",
            error,
        ),
        _ => Error::with_source(
            ErrorKind::Misuse,
            "the transaction was ended from inside; leave COMMIT and ROLLBACK to the handle",
            error,
        ),
    })
}
