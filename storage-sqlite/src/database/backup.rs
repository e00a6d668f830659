//! Copying a live database to a new file.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use diesel::connection::SimpleConnection;
use diesel::{Connection, SqliteConnection};
use storage_core::{Error, ErrorKind, Result};

use super::classify::{classified, classify_code};
use super::connection::raw;
use super::shortage::Shortage;
use super::{Database, Location, beside};

/// What the names of a database's files end with.
const SUFFIXES: [&str; 6] = ["", "-wal", "-shm", "-journal", "-turn", "-next"];

impl Database {
    /// Copies one snapshot of the whole database to the new file `path`, and returns its size.
    ///
    /// The copy has the database's journal mode and permissions. It gets its name only once it is
    /// whole and synced. In WAL mode no writer waits for it; under a rollback journal they all do.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Invalid`] if `path` exists, or is one of the database's own files.
    /// [`ErrorKind::Full`] or [`ErrorKind::Unavailable`] if it cannot be written. Otherwise as
    /// [`read`](Self::read).
    pub fn backup(&self, path: impl AsRef<Path>) -> Result<u64> {
        let path = path.as_ref();
        write_backup(self, path).map_err(|error| {
            let message = format!("cannot back up to {path:?}: {error}");
            Error::with_source(error.kind(), message, error)
        })
    }
}

fn write_backup(database: &Database, path: &Path) -> Result<u64> {
    let source = database.read(|conn| Ok::<_, Error>(raw::file_path(conn)))?;
    let (folder, target) = resolve(path)?;
    check_target(&target, source.as_deref())?;

    let mut name = tempfile::Builder::new();
    let partial = name.prefix("backup-").suffix(".partial");
    let partial = partial.tempfile_in(&folder).map_err(file_error)?;
    database.read(|conn| copy(conn, partial.path()))?;

    let file = partial.as_file();
    if let Some(source) = source.and_then(|source| source.metadata().ok()) {
        // Some file systems have no permissions, and the copy is as good without.
        file.set_permissions(source.permissions()).ok();
    }
    file.sync_all().map_err(file_error)?;
    let bytes = file.metadata().map_err(file_error)?.len();
    let named = partial.persist_noclobber(&target);
    named.map_err(|failed| file_error(failed.error))?;
    // Windows can neither open nor sync a folder.
    if cfg!(unix) {
        let synced = File::open(&folder).and_then(|folder| folder.sync_all());
        synced.map_err(file_error)?;
    }
    Ok(bytes)
}

/// The folder of `path` without links, and the path within that.
fn resolve(path: &Path) -> Result<(PathBuf, PathBuf)> {
    let last_byte = path.as_os_str().as_encoded_bytes().last();
    let is_folder = last_byte.is_some_and(|&byte| std::path::is_separator(byte.into()));
    let Some(name) = path.file_name().filter(|_| !is_folder && !path.is_dir()) else {
        return Err(invalid("that is not the name of a file; give one"));
    };
    let whole = std::path::absolute(path).map_err(file_error)?;
    let folder = fs::canonicalize(whole.parent().unwrap_or(&whole)).map_err(file_error)?;
    let target = folder.join(name);
    Ok((folder, target))
}

fn check_target(target: &Path, source: Option<&Path>) -> Result<()> {
    if let Some(source) = source.and_then(|source| source.canonicalize().ok()) {
        // Some file systems ignore letter case.
        let is_target = |suffix| {
            beside(&source, suffix)
                .as_os_str()
                .eq_ignore_ascii_case(target)
        };
        if SUFFIXES.into_iter().any(is_target) {
            return Err(invalid(
                "that is one of the database's own files; choose another name",
            ));
        }
    }
    // SQLite would apply an old log or journal of that name to the copy.
    for suffix in ["", "-wal", "-journal"] {
        let path = beside(target, suffix);
        if path.symlink_metadata().is_ok() {
            return Err(invalid(format!(
                "{path:?} exists; remove it, or choose another name"
            )));
        }
    }
    Ok(())
}

/// Page by page, which unlike `VACUUM INTO` keeps the journal mode and needs none of the
/// application's functions and collations.
fn copy(source: &mut SqliteConnection, path: &Path) -> Result<()> {
    let mut target = SqliteConnection::establish(&Location::path(path).uri(false))
        .map_err(|error| Error::classified(ErrorKind::Unavailable, error))?;
    // A copy that fails is thrown away, and one that succeeds is synced as a whole.
    let setup = "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF";
    classified(&mut target, |conn| conn.batch_execute(setup))?;
    raw::copy_pages(source, &mut target)
        .map_err(|code| classify_code(&mut target, code, raw::describe(code).into_owned()))
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Invalid, message)
}

fn file_error(error: io::Error) -> Error {
    let (kind, fix) = match error.kind() {
        io::ErrorKind::AlreadyExists => (ErrorKind::Invalid, "choose another name"),
        _ => (
            ErrorKind::Unavailable,
            "check that its folder exists and can be written",
        ),
    };
    let message = format!("{error}; {fix}");
    match Shortage::of(error) {
        Some(shortage) => shortage.explain(message),
        None => Error::new(kind, message),
    }
}
