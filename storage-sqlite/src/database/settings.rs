//! What a [`Builder`](super::Builder) collects.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use diesel::{QueryResult, SqliteConnection};

use super::Retry;

/// When SQLite waits for the disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Synchronous {
    /// At checkpoints. A killed process loses nothing; a power cut or a crash of the operating
    /// system can lose the latest commits. Under a rollback journal it can damage the file.
    #[default]
    Normal,
    /// At every commit, which then survives a power cut if the disk keeps its word. Under a
    /// rollback journal this is SQLite's `EXTRA`, and on macOS it turns `fullfsync` on.
    Full,
}

/// How the file is journalled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum JournalMode {
    /// Switch the file to the write-ahead log, and refuse to open it if that fails.
    #[default]
    Wal,
    /// Leave the file's mode alone, for where WAL cannot work. A new file gets a rollback journal,
    /// under which readers and the writer wait for each other.
    Unchanged,
}

pub(super) type OnOpen = dyn Fn(&mut SqliteConnection) -> QueryResult<()> + Send + Sync;
pub(super) type OnRetry = dyn Fn(&Retry<'_>) + Send + Sync;

#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub(super) create: bool,
    pub(super) journal_mode: JournalMode,
    pub(super) synchronous: Option<Synchronous>,
    pub(super) pragmas: Vec<(String, String)>,
    pub(super) pool_size: u32,
    pub(super) max_idle: u32,
    pub(super) max_lifetime: Option<Duration>,
    pub(super) busy_timeout: Duration,
    pub(super) deadline: Option<Duration>,
    pub(super) retry_limit: Option<u32>,
    pub(super) first_pause: Duration,
    pub(super) longest_pause: Duration,
    pub(super) on_open: Option<Hook<OnOpen>>,
    pub(super) on_retry: Option<Hook<OnRetry>>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            create: true,
            journal_mode: JournalMode::Wal,
            synchronous: None,
            pragmas: Vec::new(),
            pool_size: 10,
            max_idle: u32::MAX,
            max_lifetime: None,
            busy_timeout: Duration::from_secs(5),
            deadline: Some(Duration::from_secs(30)),
            retry_limit: None,
            first_pause: Duration::from_millis(20),
            longest_pause: Duration::from_secs(1),
            on_open: None,
            on_retry: None,
        }
    }
}

impl Settings {
    pub(super) fn synchronous(&self) -> Synchronous {
        // With a rollback journal, NORMAL risks the file and not only its latest commits.
        self.synchronous.unwrap_or(match self.journal_mode {
            JournalMode::Wal => Synchronous::Normal,
            JournalMode::Unchanged => Synchronous::Full,
        })
    }
}

/// A user's closure, so that what holds it can derive `Debug`.
pub(super) struct Hook<F: ?Sized>(pub(super) Arc<F>);

impl<F: ?Sized> Clone for Hook<F> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<F: ?Sized> fmt::Debug for Hook<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Hook")
    }
}
