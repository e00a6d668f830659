//! Opens connections, and gives each the same setup.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use diesel::connection::SimpleConnection;
use diesel::{Connection as _, ConnectionError, SqliteConnection};
use storage_core::{Error, ErrorKind, Result};

use super::checkpoint::Checkpointer;
use super::identity::{FilesInUse, Identity};
use super::open_files::OpenFile;
use super::statements::{integer, is_in_wal_mode, texts};
use super::{Connection, raw};
use crate::database::classify::classified;
use crate::database::pragma::Pragma;
use crate::database::settings::Settings;
use crate::database::shortage::Shortage;
use crate::database::wait::Wait;
use crate::database::{JournalMode, Location, Synchronous, lock};

/// Defaults that users may override. None weakens durability: a checkpoint every 16 MB and not 4
/// means fewer syncs, and the size limit sits just above that, so that the log is cut back after a
/// long reader and not in every round.
const TUNING: &str = "PRAGMA wal_autocheckpoint = 4000;
    PRAGMA journal_size_limit = 20971520;
    PRAGMA cache_size = -16384;";

#[derive(Debug)]
pub(in crate::database) struct Connector {
    pub(in crate::database) location: Location,
    pub(in crate::database) settings: Settings,
    pragmas: Vec<Pragma>,
    is_closed: AtomicBool,
    /// Shared with each open connection. `None` before the first, or if the database is not on disk.
    identity: Mutex<Option<Arc<Identity>>>,
}

impl Connector {
    pub(in crate::database) fn new(location: &Location, settings: Settings) -> Result<Self> {
        let mut pragmas = location.pragmas().to_vec();
        for (name, value) in &settings.pragmas {
            let pragma = Pragma::new(name, value);
            pragmas.push(pragma.map_err(|problem| Error::new(ErrorKind::Invalid, problem))?);
        }
        refuse_unknown(&pragmas)?;
        warn_of_wal_reset_bug(raw::library_version());
        Ok(Self {
            location: location.pin()?,
            settings,
            pragmas,
            is_closed: AtomicBool::new(false),
            identity: Mutex::default(),
        })
    }

    pub(in crate::database) fn close(&self) {
        self.is_closed.store(true, SeqCst);
    }

    pub(in crate::database) fn is_closed(&self) -> bool {
        self.is_closed.load(SeqCst)
    }

    /// Fails if some connection has found a file removed or replaced. It makes no system call.
    pub(in crate::database) fn check_not_stopped(&self) -> Result<()> {
        let identity = lock(&self.identity);
        identity
            .as_deref()
            .map_or(Ok(()), Identity::check_not_stopped)
    }

    /// Fails, and stops the handle, if a file has been removed or replaced.
    pub(in crate::database) fn check_files(&self) -> Result<()> {
        let identity = lock(&self.identity);
        identity.as_deref().map_or(Ok(()), Identity::check)
    }

    pub(in crate::database) fn is_file_in_place(&self) -> bool {
        lock(&self.identity)
            .as_deref()
            .is_none_or(Identity::is_in_place)
    }

    /// The file that a new connection must have opened. A handle with no other connection holds
    /// nothing of the old file, and so moves on to one that has replaced it.
    fn identity_for(&self, conn: &mut SqliteConnection) -> Option<Arc<Identity>> {
        let mut identity = lock(&self.identity);
        identity.take_if(|it| Arc::strong_count(it) == 1 && it.is_outdated());
        if identity.is_none() {
            *identity = Identity::of(self.location.file()?, raw::file_path(conn)?).map(Arc::new);
        }
        identity.clone()
    }

    /// Opens the handle's first connection, the only one that may create the file. Also tells
    /// whether the file is in WAL mode.
    pub(in crate::database) fn first(
        &self,
        wait: &mut Wait<'_>,
        mut check: impl FnMut(&mut SqliteConnection) -> Result<()>,
    ) -> Result<(Connection, bool)> {
        let mut connection = self.establish(self.settings.create)?;
        connection
            .retry(wait, |conn| integer(conn, "PRAGMA schema_version"))
            .map_err(|error| match error.kind() {
                ErrorKind::TimedOut => error,
                kind => self.cannot_open(kind, error),
            })?;
        wait.retry(|timeout| connection.within(timeout, &mut check))?;
        let is_wal = self.configure(&mut connection, wait)?;
        Ok((connection, is_wal))
    }

    /// Opens a connection that is ready for use.
    pub(super) fn open(&self, wait: &mut Wait<'_>) -> Result<Connection> {
        let mut connection = self.establish(false)?;
        self.configure(&mut connection, wait)?;
        Ok(connection)
    }

    /// Opens a connection with no setup, which never waits for a lock.
    pub(in crate::database) fn bare(&self) -> Result<Connection> {
        let mut connection = self.establish(false)?;
        connection.conn.set_busy_timeout(Duration::ZERO);
        Ok(connection)
    }

    pub(super) fn establish(&self, create: bool) -> Result<Connection> {
        self.check_not_stopped()?;
        let mut conn = SqliteConnection::establish(&self.location.uri(create))
            .map_err(|error| self.explain(error, create))?;
        if raw::is_read_only(&mut conn) {
            let cause = "it is read-only; open it with write access";
            return Err(self.cannot_open(ErrorKind::ReadOnly, cause));
        }
        let file = raw::file_name(&mut conn)
            .map(OpenFile::register)
            .transpose()?;
        let identity = self.identity_for(&mut conn);
        if let Some(identity) = &identity {
            identity.check()?;
        }
        raw::record_failures(&mut conn);
        let in_use = identity.map(FilesInUse::new);
        Ok(Connection::new(
            conn,
            file,
            in_use,
            self.settings.busy_timeout,
        ))
    }

    /// Tells whether the file is in WAL mode.
    pub(super) fn configure(
        &self,
        connection: &mut Connection,
        wait: &mut Wait<'_>,
    ) -> Result<bool> {
        self.shape_a_new_file(connection, wait)?;
        let mut is_wal = self.set_journal_mode(connection, wait)?;
        let ours = format!(
            "PRAGMA foreign_keys = ON; {}; {TUNING}",
            self.syncing(is_wal)
        );
        connection.retry(wait, |conn| conn.batch_execute(&ours))?;
        for pragma in self.pragmas.iter().filter(|it| !it.shapes_the_file()) {
            connection.retry(wait, |conn| conn.batch_execute(&pragma.sql()))?;
        }
        if let Some(hook) = &self.settings.on_open {
            connection.retry(wait, &*hook.0)?;
            let was_wal = is_wal;
            is_wal = connection.retry(wait, is_in_wal_mode)?;
            if was_wal && !is_wal {
                connection.retry(wait, raise_full_to_extra)?;
            }
        }
        if is_wal {
            // A file that was just switched to WAL has no log until it is read.
            connection.retry(wait, |conn| integer(conn, "PRAGMA schema_version"))?;
            connection.check_new_log(wait)?;
            connection.note_log();
        }
        connection.checkpointer = classified(&mut connection.conn, Checkpointer::install)?;
        connection.is_configured = true;
        Ok(is_wal)
    }

    /// The pragmas that say when SQLite waits for the disk.
    ///
    /// On macOS a plain sync stops at the drive's cache, which may then write in any order. So each
    /// sync that a guarantee rests on is a full one. Other systems ignore those two pragmas.
    fn syncing(&self, is_wal: bool) -> String {
        let (level, fullfsync) = match (self.settings.synchronous(), is_wal) {
            (Synchronous::Normal, _) => ("NORMAL", "OFF"),
            (Synchronous::Full, true) => ("FULL", "ON"),
            // Deleting the journal is the commit, and only this level syncs the folder after it.
            (Synchronous::Full, false) => ("EXTRA", "ON"),
        };
        format!(
            "PRAGMA synchronous = {level}; PRAGMA fullfsync = {fullfsync};
             PRAGMA checkpoint_fullfsync = ON"
        )
    }

    /// On any connection, because until something is written these pragmas last only as long as it.
    fn shape_a_new_file(&self, connection: &mut Connection, wait: &mut Wait<'_>) -> Result<()> {
        let mut pragmas = Vec::from_iter(self.pragmas.iter().filter(|it| it.shapes_the_file()));
        if pragmas.is_empty()
            || connection.retry(wait, |conn| integer(conn, "PRAGMA page_count"))? > 0
        {
            return Ok(());
        }
        // This one writes the first page, which fixes the others.
        pragmas.sort_by_key(|pragma| pragma.name() == "auto_vacuum");
        let sql = Vec::from_iter(pragmas.iter().map(|pragma| pragma.sql())).join(";");
        connection.retry(wait, |conn| conn.batch_execute(&sql))
    }

    fn set_journal_mode(&self, connection: &mut Connection, wait: &mut Wait<'_>) -> Result<bool> {
        let wants_wal = self.settings.journal_mode == JournalMode::Wal;
        let pragma = match wants_wal {
            true => "PRAGMA journal_mode = WAL",
            false => "PRAGMA journal_mode",
        };
        // The switch can be refused at once, whatever the busy timeout, when processes race to it.
        let mode = connection.retry(wait, |conn| texts(conn, pragma))?.concat();
        let is_accepted = match &*mode {
            "wal" => true,
            "memory" | "off" => connection.file.is_none(),
            _ => !wants_wal,
        };
        if !is_accepted {
            let cause = format!(
                "SQLite reports the journal mode {mode:?} and not WAL; move it to a local disk, \
                 or choose `JournalMode::Unchanged`"
            );
            return Err(self.cannot_open(ErrorKind::Unsupported, cause));
        }
        Ok(mode == "wal")
    }

    /// SQLite says only that it could not open the file, so the file system is asked why.
    fn explain(&self, error: ConnectionError, create: bool) -> Error {
        // Diesel has closed the handle that knew it, but this thread's last error is the same.
        let system_error = io::Error::last_os_error();
        if error.to_string() != raw::describe(libsqlite3_sys::SQLITE_CANTOPEN) {
            let cause = format!("SQLite rejects its `mode`, `cache` or `vfs` parameter ({error})");
            return self.cannot_open(ErrorKind::Invalid, cause);
        }
        // Each open connection shares the identity, and may still be using the file that is gone.
        if let Some(identity) = &*lock(&self.identity)
            && Arc::strong_count(identity) > 1
            && let Err(stopped) = identity.check()
        {
            return stopped;
        }
        let path = self.location.file();
        if let Some(cause) = path.and_then(|path| diagnose(path, create)) {
            return self.cannot_open(ErrorKind::Unavailable, cause);
        }
        // Room is needed only for a file that is not there yet.
        let missing = path.filter(|path| !path.exists());
        match Shortage::of(system_error).or_else(|| Shortage::beside(missing?)) {
            Some(shortage) => {
                let cause = shortage.explain(error);
                self.cannot_open(cause.kind(), cause)
            }
            None => self.cannot_open(
                ErrorKind::Unavailable,
                format!("{error}; check the permissions of the file and its folder"),
            ),
        }
    }

    fn cannot_open(&self, kind: ErrorKind, cause: impl Into<storage_core::BoxError>) -> Error {
        let (path, cause) = (self.location.to_string(), cause.into());
        let message = format!("cannot open the database {path:?}: {cause}");
        Error::with_source(kind, message, cause)
    }
}

/// For a connection that the application's hook has taken out of WAL mode.
fn raise_full_to_extra(conn: &mut SqliteConnection) -> diesel::QueryResult<()> {
    const FULL: i64 = 2;
    if integer(conn, "PRAGMA synchronous")? == FULL {
        conn.batch_execute("PRAGMA synchronous = EXTRA")?;
    }
    Ok(())
}

/// Never opens `path`: closing it again would drop the locks of this process's other connections.
fn diagnose(path: &Path, create: bool) -> Option<io::Error> {
    let missing = |what: &str| Some(io::Error::new(io::ErrorKind::NotFound, what));
    match path.metadata() {
        Ok(found) => found.is_dir().then(|| io::ErrorKind::IsADirectory.into()),
        Err(error) if error.kind() != io::ErrorKind::NotFound => Some(error),
        Err(_) if !path.parent()?.exists() => missing("its folder does not exist; check the path"),
        Err(_) if !create => missing("the file does not exist; check the path"),
        Err(_) => None,
    }
}

/// SQLite ignores a pragma that it does not know, which would hide a slip of the pen.
fn refuse_unknown(pragmas: &[Pragma]) -> Result<()> {
    if pragmas.is_empty() {
        return Ok(());
    }
    let mut scratch = SqliteConnection::establish(":memory:")
        .map_err(|error| Error::classified(ErrorKind::Other, error))?;
    let known = classified(&mut scratch, |conn| texts(conn, "PRAGMA pragma_list"))?;
    // The list is empty in a library that was built without it.
    let is_unknown = |name: &&str| !known.is_empty() && !known.iter().any(|known| known == name);
    match pragmas.iter().map(Pragma::name).find(is_unknown) {
        None => Ok(()),
        Some(name) => {
            let message = format!("SQLite has no pragma {name}; check its spelling");
            Err(Error::new(ErrorKind::Invalid, message))
        }
    }
}

fn warn_of_wal_reset_bug(version: i32) {
    if has_wal_reset_bug(version) {
        let [major, minor, patch] = [1_000_000, 1_000, 1].map(|unit| version / unit % 1_000);
        tracing::warn!(
            "SQLite {major}.{minor}.{patch} has the WAL-reset bug, which can corrupt a file that \
             several connections write; link 3.51.3 or later, or use the `bundled` feature"
        );
    }
}

fn has_wal_reset_bug(version: i32) -> bool {
    // The fix of 3.51.3 was also released for two older lines.
    let fixed = [
        3_044_006..3_045_000,
        3_050_007..3_051_000,
        3_051_003..i32::MAX,
    ];
    !fixed.iter().any(|versions| versions.contains(&version))
}

#[cfg(test)]
mod tests {
    use super::has_wal_reset_bug;

    #[test]
    fn only_the_fixed_versions_are_trusted() {
        let buggy = [3_040_001, 3_044_005, 3_045_000, 3_050_006, 3_051_002];
        assert_eq!(buggy.map(has_wal_reset_bug), [true; 5]);
        let fixed = [3_044_006, 3_050_007, 3_051_003, 3_054_001];
        assert_eq!(fixed.map(has_wal_reset_bug), [false; 4]);
    }
}
