//! A full disk and too few descriptors, which SQLite reports as "disk I/O error" or "unable to open".

use std::io;
use std::path::Path;

use storage_core::{BoxError, Error, ErrorKind};

/// `ENFILE` and `EMFILE`, which have these numbers on every Unix.
const TOO_MANY_OPEN_FILES: [i32; 2] = [23, 24];

/// Something that the operating system has run out of.
#[derive(Debug)]
pub(super) enum Shortage {
    Space(io::Error),
    Descriptors(io::Error),
}

impl Shortage {
    pub(super) fn of(error: io::Error) -> Option<Self> {
        let is_descriptors = |code| cfg!(unix) && TOO_MANY_OPEN_FILES.contains(&code);
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Some(Self::Space(error)),
            _ if error.raw_os_error().is_some_and(is_descriptors) => Some(Self::Descriptors(error)),
            _ => None,
        }
    }

    /// Tries to make a file beside `database`. When SQLite cannot create a file it tries to read
    /// it, and remembers only that it was not there.
    pub(super) fn beside(database: &Path) -> Option<Self> {
        Self::of(tempfile::tempfile_in(database.parent()?).err()?)
    }

    /// The error for `source`, a failure that this shortage has caused.
    pub(super) fn explain(self, source: impl Into<BoxError>) -> Error {
        let (kind, message) = match self {
            Self::Space(cause) => (
                ErrorKind::Full,
                format!("the disk is full ({cause}); free some space, then try again"),
            ),
            Self::Descriptors(cause) => (
                ErrorKind::Unavailable,
                format!(
                    "no file descriptor is left for the database ({cause}); \
                     raise the limit (`ulimit -n`), or keep fewer files open"
                ),
            ),
        };
        Error::with_source(kind, message, source)
    }
}
