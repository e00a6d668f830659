//! The durability settings under test.

use std::fmt;

use storage_sqlite::database::{Builder, Database, JournalMode, Location, Synchronous};

/// What the application asks for, and so what it is promised.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    WalFull,
    WalNormal,
    RollbackFull,
}

impl Mode {
    pub(crate) fn is_wal(self) -> bool {
        self != Self::RollbackFull
    }

    pub(crate) fn is_full(self) -> bool {
        self != Self::WalNormal
    }

    pub(crate) fn database(self, location: impl Into<Location>) -> Builder {
        let (journal, synchronous) = match self {
            Self::WalFull => (JournalMode::Wal, Synchronous::Full),
            Self::WalNormal => (JournalMode::Wal, Synchronous::Normal),
            Self::RollbackFull => (JournalMode::Unchanged, Synchronous::Full),
        };
        Database::builder(location)
            .journal_mode(journal)
            .synchronous(synchronous)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Setting {
    pub(crate) mode: Mode,
    /// A value of `PRAGMA synchronous` that replaces the store's, while the checks stay the same.
    pub(crate) weakened_to: Option<&'static str>,
}

impl Setting {
    pub(crate) fn sound(mode: Mode) -> Self {
        let weakened_to = None;
        Self { mode, weakened_to }
    }

    pub(crate) fn weakened(mode: Mode, synchronous: &'static str) -> Self {
        let weakened_to = Some(synchronous);
        Self { mode, weakened_to }
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.weakened_to {
            None => write!(f, "{:?}", self.mode),
            Some(level) => write!(f, "{:?} with synchronous={level}", self.mode),
        }
    }
}
