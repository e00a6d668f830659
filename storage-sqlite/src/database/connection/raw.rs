//! What SQLite knows and Diesel does not pass on. All of this crate's `unsafe` is here.
#![allow(unsafe_code)]

use std::borrow::Cow;
use std::ffi::{CStr, CString};
use std::io;
use std::path::PathBuf;

use diesel::connection::{Instrumentation, InstrumentationEvent, get_default_instrumentation};
use diesel::result::Error as DieselError;
use diesel::{Connection, SqliteConnection};
use libsqlite3_sys as ffi;

/// Whether a transaction is open, however it was begun or ended.
pub(crate) fn in_transaction(conn: &mut SqliteConnection) -> bool {
    // SAFETY: the handle is open for the call, which only reads.
    unsafe { conn.with_raw_connection(|db| ffi::sqlite3_get_autocommit(db)) == 0 }
}

/// Whether a transaction has read and not written. SQLite never lets such a one wait for the lock.
pub(in crate::database) fn holds_only_a_snapshot(conn: &mut SqliteConnection) -> bool {
    // SAFETY: the handle is open for the call, which only reads.
    let state =
        unsafe { conn.with_raw_connection(|db| ffi::sqlite3_txn_state(db, c"main".as_ptr())) };
    state == ffi::SQLITE_TXN_READ
}

/// Whether SQLite could open the file only for reading.
pub(super) fn is_read_only(conn: &mut SqliteConnection) -> bool {
    // SAFETY: the handle is open for the call, which only reads.
    unsafe { conn.with_raw_connection(|db| ffi::sqlite3_db_readonly(db, c"main".as_ptr())) == 1 }
}

/// The full path of the database's file, if it has one.
pub(super) fn file_name(conn: &mut SqliteConnection) -> Option<CString> {
    // SAFETY: the handle is open for the call, and the name is null or a C string that it owns.
    unsafe {
        conn.with_raw_connection(|db| {
            let name = ffi::sqlite3_db_filename(db, c"main".as_ptr());
            (!name.is_null() && *name != 0).then(|| CStr::from_ptr(name).to_owned())
        })
    }
}

/// [`file_name`] as a path.
pub(in crate::database) fn file_path(conn: &mut SqliteConnection) -> Option<PathBuf> {
    let bytes = file_name(conn)?.into_bytes();
    #[cfg(unix)]
    let name: std::ffi::OsString = std::os::unix::ffi::OsStringExt::from_vec(bytes);
    #[cfg(not(unix))]
    let name = String::from_utf8(bytes).ok()?;
    Some(name.into())
}

/// What the operating system said when SQLite last failed to open, read or write a file.
pub(in crate::database) fn system_error(conn: &mut SqliteConnection) -> io::Error {
    // SAFETY: the handle is open for the call, which only reads.
    let code = unsafe { conn.with_raw_connection(|db| ffi::sqlite3_system_errno(db)) };
    io::Error::from_raw_os_error(code)
}

/// Keeps the connection, when it closes, from checkpointing and from removing `-wal` and `-shm`.
pub(super) fn leave_files_alone_at_close(conn: &mut SqliteConnection) {
    let (option, on) = (ffi::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1);
    // SAFETY: the handle is open, and this option takes an integer and a pointer that may be null.
    unsafe {
        conn.with_raw_connection(|db| {
            ffi::sqlite3_db_config(db, option, on, std::ptr::null_mut::<std::ffi::c_int>())
        });
    }
}

/// Makes the database of `target` a copy of that of `source`. The error is a result code.
pub(in crate::database) fn copy_pages(
    source: &mut SqliteConnection,
    target: &mut SqliteConnection,
) -> Result<(), i32> {
    const ALL_PAGES: i32 = -1;
    let main = c"main".as_ptr();
    // SAFETY: both handles are open, distinct and used by nobody else for the whole block, and the
    // backup is finished exactly once within it.
    let code = unsafe {
        source.with_raw_connection(|from| {
            target.with_raw_connection(|to| {
                let backup = ffi::sqlite3_backup_init(to, main, from, main);
                if backup.is_null() {
                    return ffi::sqlite3_extended_errcode(to);
                }
                let stepped = ffi::sqlite3_backup_step(backup, ALL_PAGES);
                match ffi::sqlite3_backup_finish(backup) {
                    ffi::SQLITE_OK => stepped,
                    failed => failed,
                }
            })
        })
    };
    match code {
        ffi::SQLITE_DONE => Ok(()),
        failed => Err(failed),
    }
}

/// How many pages the connection has written since the last call.
pub(super) fn take_pages_written(conn: &mut SqliteConnection) -> u32 {
    let (mut pages, mut unused) = (0, 0);
    // SAFETY: the handle is open and both integers live for the call, which resets a statistic.
    unsafe {
        conn.with_raw_connection(|db| {
            let counter = ffi::SQLITE_DBSTATUS_CACHE_WRITE;
            ffi::sqlite3_db_status(db, counter, &raw mut pages, &raw mut unused, 1)
        });
    }
    pages.unsigned_abs()
}

/// The version of the linked library, as in 3051003.
pub(super) fn library_version() -> i32 {
    // SAFETY: it returns a constant.
    unsafe { ffi::sqlite3_libversion_number() }
}

/// SQLite's own words for a result code.
pub(in crate::database) fn describe(code: i32) -> Cow<'static, str> {
    // SAFETY: for any code, SQLite returns a static C string.
    unsafe { CStr::from_ptr(ffi::sqlite3_errstr(code)) }.to_string_lossy()
}

/// A statement that SQLite refused.
pub(in crate::database) struct Failure {
    pub(in crate::database) code: i32,
    pub(in crate::database) message: String,
}

/// Makes [`last_failure`] work on `conn`. The application's default instrumentation still runs.
pub(super) fn record_failures(conn: &mut SqliteConnection) {
    // SAFETY: nothing is done with the handle here; see `Recorder` for its later use.
    let db = unsafe { conn.with_raw_connection(|db| db) };
    conn.set_instrumentation(Recorder {
        db,
        last: None,
        next: get_default_instrumentation(),
    });
}

/// The latest failure on a connection that records them.
pub(in crate::database) fn last_failure(conn: &mut SqliteConnection) -> Option<&Failure> {
    conn.instrumentation()
        .downcast_ref::<Recorder>()?
        .last
        .as_ref()
}

/// Reads the result code as a statement fails: by the time Diesel returns, its cleanup has reset it.
///
/// Keeping the handle is sound because the connection owns this value, never changes handles, and
/// sends events only while it is open; and as the type is private, nobody can move it to another.
struct Recorder {
    db: *mut ffi::sqlite3,
    last: Option<Failure>,
    next: Option<Box<dyn Instrumentation>>,
}

// SAFETY: it moves between threads only inside its connection, which is `Send`.
unsafe impl Send for Recorder {}

impl Instrumentation for Recorder {
    fn on_connection_event(&mut self, event: InstrumentationEvent<'_>) {
        if let InstrumentationEvent::FinishQuery {
            error: Some(DieselError::DatabaseError(_, details)),
            ..
        } = &event
        {
            // SAFETY: the handle is open, as argued on the type, and the call only reads.
            let code = unsafe { ffi::sqlite3_extended_errcode(self.db) };
            let message = details.message().to_owned();
            self.last = Some(Failure { code, message });
        }
        self.next.on_connection_event(event);
    }
}
