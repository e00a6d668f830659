//! From Diesel's errors to ours, by SQLite's result code.

use diesel::SqliteConnection;
use diesel::result::Error as DieselError;
use libsqlite3_sys as ffi;
use storage_core::{BoxError, Error, ErrorKind};
use storage_drivers::statements::sqlite::{KINDS, kind_of, primary};

use super::connection::raw;
use super::shortage::Shortage;

/// Gives a failed statement its [`ErrorKind`], and keeps `error` as the source.
///
/// `conn` is the connection that it ran on, from a [`Database`](super::Database) or not.
pub fn classify(conn: &mut SqliteConnection, error: DieselError) -> Error {
    let code = result_code(conn, &error).map(primary);
    if code == Some(ffi::SQLITE_BUSY) && raw::holds_only_a_snapshot(conn) {
        let message = "this transaction read before it wrote, and another writer came first; \
                       roll it back, and run it again with BEGIN IMMEDIATE \
                       (Diesel's `immediate_transaction`)";
        return Error::with_source(ErrorKind::Busy, message, error);
    }
    match code {
        Some(code) => classify_code(conn, code, error),
        None => Error::classified(ErrorKind::Other, error),
    }
}

/// The error for a call on `conn` that has just failed with `code`.
pub(super) fn classify_code(
    conn: &mut SqliteConnection,
    code: i32,
    source: impl Into<BoxError>,
) -> Error {
    let shortage = match primary(code) {
        ffi::SQLITE_IOERR => Shortage::of(raw::system_error(conn)),
        ffi::SQLITE_CANTOPEN => Shortage::of(raw::system_error(conn))
            .or_else(|| Shortage::beside(&raw::file_path(conn)?)),
        _ => None,
    };
    match shortage {
        Some(shortage) => shortage.explain(source),
        None => Error::classified(kind_of(code), source),
    }
}

/// Like [`classify`], for a failed `COMMIT`.
pub(crate) fn commit_failure(conn: &mut SqliteConnection, error: DieselError) -> Error {
    let code = result_code(conn, &error).map(kind_of);
    let error = classify(conn, error);
    match code {
        // The commit record may have reached the disk before the failure.
        Some(ErrorKind::Unavailable) => Error::classified(ErrorKind::CommitUnknown, error),
        _ => error,
    }
}

/// The latest failure on a connection of a [`Database`](super::Database), whoever ran it.
pub(crate) fn last_failure(conn: &mut SqliteConnection) -> Option<Error> {
    let failure = raw::last_failure(conn)?;
    Some(Error::classified(kind_of(failure.code), &*failure.message))
}

/// SQLite's [result code](https://sqlite.org/rescode.html) for `error`, which Diesel drops.
///
/// For the latest failure on a connection of a [`Database`](super::Database), it is the extended
/// code. Otherwise only the primary codes that [`classify`] needs are known, by their text.
pub fn result_code(conn: &mut SqliteConnection, error: &DieselError) -> Option<i32> {
    let recorded = raw::last_failure(conn);
    match error {
        DieselError::TransactionRolledBackByDatabase => recorded.map(|failure| failure.code),
        DieselError::DatabaseError(_, details) => recorded
            .filter(|failure| failure.message == details.message())
            .map(|failure| failure.code)
            .or_else(|| {
                // By prefix, because SQLite may add a table's name.
                let mut codes = KINDS.iter().map(|(code, _)| *code);
                codes.find(|code| details.message().starts_with(&*raw::describe(*code)))
            }),
        _ => None,
    }
}

/// Runs statements on `conn`, and classifies their failure.
pub(super) fn classified<T>(
    conn: &mut SqliteConnection,
    run: impl FnOnce(&mut SqliteConnection) -> diesel::QueryResult<T>,
) -> Result<T, Error> {
    run(conn).map_err(|error| classify(conn, error))
}
