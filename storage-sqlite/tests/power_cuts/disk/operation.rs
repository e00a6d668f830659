//! What SQLite asks of a disk.

use std::fmt;
use std::sync::Arc;

/// The files that outlast a power cut. The WAL's index is shared memory, and does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum File {
    Database,
    Wal,
    Journal,
}

impl File {
    pub(crate) const ALL: [Self; 3] = [Self::Database, Self::Wal, Self::Journal];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Database => "app.db",
            Self::Wal => "app.db-wal",
            Self::Journal => "app.db-journal",
        }
    }
}

#[derive(Clone)]
pub(crate) enum Change {
    Write { offset: usize, bytes: Arc<[u8]> },
    Truncate { size: usize },
}

#[derive(Clone)]
pub(crate) enum Operation {
    Create(File),
    Change(File, Change),
    Sync(File),
    Delete(File),
    SyncFolder,
}

impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (verb, name) = match self {
            Self::Create(file) => ("create", file.name()),
            Self::Change(file, Change::Write { .. }) => ("write", file.name()),
            Self::Change(file, Change::Truncate { .. }) => ("truncate", file.name()),
            Self::Sync(file) => ("sync", file.name()),
            Self::Delete(file) => ("delete", file.name()),
            Self::SyncFolder => ("sync", "the folder"),
        };
        write!(f, "{verb} {name}")
    }
}

impl Operation {
    pub(crate) fn is_sync(&self) -> bool {
        matches!(self, Self::Sync(_) | Self::SyncFolder)
    }
}
