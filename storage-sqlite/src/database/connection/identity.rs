//! Noticing that the database, its `-wal` or its `-shm` was removed or replaced.
//!
//! SQLite goes on with the files that it has open, while other processes use those that now have
//! the names. Commits then go where nobody looks, or overwrite those of the others.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use storage_core::{Error, ErrorKind, Result};

use super::folder::Folder;
use crate::database::{beside, lock};

/// For each database, the log that this process has open, and how many connections have it.
///
/// SQLite maps the `-shm` once in a process, so a new connection gets that of the older ones,
/// whatever has the name by then. A log goes away in the ordinary course only once none is left.
static LOGS: Mutex<Logs> = Mutex::new(BTreeMap::new());

type Logs = BTreeMap<Known, (Log, usize)>;

/// The `-wal` and the `-shm`, as far as they are on disk.
type Log = Vec<Known>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    #[cfg(unix)]
    fn of(file: &Metadata) -> Option<Self> {
        use std::os::unix::fs::MetadataExt;
        Some(Self {
            device: file.dev(),
            inode: file.ino(),
        })
    }

    /// Windows lets nobody remove or replace a file that SQLite has open.
    #[cfg(not(unix))]
    fn of(_: &Metadata) -> Option<Self> {
        None
    }
}

/// A name, and the file that had it. It is never opened: closing it would drop SQLite's locks.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Known {
    path: PathBuf,
    links: Links,
    id: FileId,
}

/// What to make of a name that is a symbolic link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Links {
    Followed,
    /// A file that is moved and leaves a link has changed: others keep its log at the new place.
    NotFollowed,
}

impl Links {
    fn metadata(self, path: &Path) -> io::Result<Metadata> {
        match self {
            Self::Followed => path.metadata(),
            Self::NotFollowed => path.symlink_metadata(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Change {
    Removed,
    Replaced,
}

impl Known {
    fn at(path: PathBuf, links: Links) -> Option<Self> {
        let id = FileId::of(&links.metadata(&path).ok()?)?;
        Some(Self { path, links, id })
    }

    fn change(&self) -> Option<Change> {
        use io::ErrorKind::{NotADirectory, NotFound};
        match self.links.metadata(&self.path) {
            Ok(file) if FileId::of(&file) == Some(self.id) => None,
            Ok(_) => Some(Change::Replaced),
            Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Some(Change::Removed),
            // Any other failure, such as that of a process that gave up its rights, proves nothing.
            Err(_) => None,
        }
    }
}

/// The file that a handle was opened on.
#[derive(Debug)]
pub(super) struct Identity {
    database: Known,
    folder: Folder,
    /// The path as it was given, if that leads through a symbolic link.
    link: Option<Known>,
    /// Why the handle has stopped. It never starts again.
    stopped: OnceLock<Error>,
}

impl Identity {
    /// `resolved` is SQLite's name for `given`. `None` if the file is not on disk, as a VFS may have it.
    pub(super) fn of(given: &Path, resolved: PathBuf) -> Option<Self> {
        let database = Known::at(resolved, Links::NotFollowed)?;
        let file = database.path.metadata().ok()?;
        warn_of_hard_links(&database.path, &file);
        let link = Known::at(given.to_owned(), Links::Followed);
        Some(Self {
            link: link.filter(|link| link.path != database.path && link.id == database.id),
            folder: Folder::new(database.path.parent()?.to_owned()),
            database,
            stopped: OnceLock::new(),
        })
    }

    pub(super) fn check_not_stopped(&self) -> Result<()> {
        self.stopped.get().cloned().map_or(Ok(()), Err)
    }

    pub(super) fn is_in_place(&self) -> bool {
        self.database.change().is_none()
    }

    /// Checks the database, and the log that any connection of this process has open.
    pub(super) fn check(&self) -> Result<()> {
        self.check_not_stopped()?;
        self.folder.if_changed(|| self.check_each_file())?;
        // A link that is only gone sends nobody to another file.
        match &self.link {
            Some(link) if link.change() == Some(Change::Replaced) => {
                Err(self.stop(&link.path, Change::Replaced))
            }
            _ => Ok(()),
        }
    }

    fn check_each_file(&self) -> Result<()> {
        let log_in = |logs: &Logs| logs.get(&self.database).map(|(log, _)| log.clone());
        let first_change = |log: Option<Log>| {
            let change_of = |file: &Known| Some((file.change()?, file.path.clone()));
            change_of(&self.database).or_else(|| log?.iter().find_map(change_of))
        };
        // Not locked while the disk is asked: a child of `fork` would inherit the lock.
        let log = log_in(&lock(&LOGS));
        if first_change(log).is_none() {
            return Ok(());
        }
        // The last connection may have closed meanwhile, and taken the log away.
        let logs = lock(&LOGS);
        let changed = first_change(log_in(&logs));
        drop(logs);
        changed.map_or(Ok(()), |(change, path)| Err(self.stop(&path, change)))
    }

    /// Whether the path now leads to another file, and the handle has not stopped over that.
    pub(super) fn is_outdated(&self) -> bool {
        let mut names = [&self.database].into_iter().chain(&self.link);
        self.stopped.get().is_none() && names.any(|it| it.change() == Some(Change::Replaced))
    }

    fn stop(&self, path: &Path, change: Change) -> Error {
        let what = match change {
            Change::Removed => "removed or moved",
            Change::Replaced => "replaced",
        };
        let message = format!(
            "{path:?} was {what} while the database was open, so this process has stopped using \
             it; stop every process that has it open, then start them again"
        );
        let error = Error::new(ErrorKind::Misuse, message);
        if self.stopped.set(error.clone()).is_ok() {
            tracing::error!("{error}");
        }
        error
    }
}

#[cfg_attr(not(unix), allow(unused_variables))]
fn warn_of_hard_links(path: &Path, file: &Metadata) {
    #[cfg(unix)]
    if let names @ 2.. = std::os::unix::fs::MetadataExt::nlink(file) {
        tracing::warn!(
            "the database {path:?} has {names} hard links; each name gets a log of its own, so \
             using more than one loses commits; remove the others, or make them symbolic links"
        );
    }
}

/// The files that one connection has open.
pub(super) struct FilesInUse {
    identity: Arc<Identity>,
    /// Whether it is counted in [`LOGS`].
    has_log: bool,
}

impl FilesInUse {
    pub(super) fn new(identity: Arc<Identity>) -> Self {
        Self {
            identity,
            has_log: false,
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        self.identity.check()
    }

    pub(super) fn check_not_stopped(&self) -> Result<()> {
        self.identity.check_not_stopped()
    }

    pub(super) fn has_log(&self) -> bool {
        self.has_log
    }

    pub(super) fn is_log_on_disk(&self) -> bool {
        self.log_path().exists()
    }

    pub(super) fn log_path(&self) -> PathBuf {
        beside(&self.identity.database.path, "-wal")
    }

    pub(super) fn stop_for_a_new_log(&self) -> Error {
        self.identity.stop(&self.log_path(), Change::Replaced)
    }

    /// Call it once the connection has read in WAL mode. From then on it keeps the log in place.
    pub(super) fn note_log(&mut self) {
        let database = &self.identity.database;
        let find = |suffix| Known::at(beside(&database.path, suffix), Links::NotFollowed);
        let on_disk = || (["-wal", "-shm"].into_iter().filter_map(find).collect(), 0);
        let mut logs = lock(&LOGS);
        let (_, connections) = logs.entry(database.clone()).or_insert_with(on_disk);
        *connections += 1;
        self.has_log = true;
    }

    /// Call it before the connection closes, which may remove the log.
    pub(super) fn forget_log(&mut self) {
        if std::mem::take(&mut self.has_log) {
            let (mut logs, database) = (lock(&LOGS), &self.identity.database);
            match logs.get_mut(database) {
                Some((_, connections @ 2..)) => *connections -= 1,
                _ => drop(logs.remove(database)),
            }
        }
    }
}

impl Drop for FilesInUse {
    fn drop(&mut self) {
        self.forget_log();
    }
}
