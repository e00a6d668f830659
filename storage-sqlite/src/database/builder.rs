//! The settings of a [`Database`].

use std::sync::Arc;
use std::time::Duration;

use diesel::{QueryResult, SqliteConnection};
use storage_core::{Error, ErrorKind, Result};

use super::settings::{Hook, Settings};
use super::{Database, JournalMode, Location, Retry, Synchronous};

/// The longest busy timeout that SQLite can hold.
const LONGEST_BUSY_TIMEOUT: Duration = Duration::from_millis(i32::MAX as u64);

/// Sets up a [`Database`]. Values are checked by [`open`](Self::open).
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    location: Location,
    settings: Settings,
}

impl Builder {
    pub(super) fn new(location: Location) -> Self {
        Self {
            location,
            settings: Settings::default(),
        }
    }

    /// Whether a missing file is created (the default) or is an error. Folders are never created.
    pub fn create(mut self, create: bool) -> Self {
        self.settings.create = create;
        self
    }

    /// Whether the file is switched to WAL (the default) or left as it is.
    pub fn journal_mode(mut self, mode: JournalMode) -> Self {
        self.settings.journal_mode = mode;
        self
    }

    /// When SQLite waits for the disk. The default is [`Synchronous::Normal`], or
    /// [`Synchronous::Full`] under [`JournalMode::Unchanged`].
    pub fn synchronous(mut self, synchronous: Synchronous) -> Self {
        self.settings.synchronous = Some(synchronous);
        self
    }

    /// Sets a pragma on every connection, after the defaults and those of the URL.
    ///
    /// `value` is passed as text, never as SQL. A pragma that SQLite does not know is an error, and
    /// so are `journal_mode`, `synchronous`, `busy_timeout`, `foreign_keys`, `locking_mode` and
    /// `query_only`, which this layer manages.
    pub fn pragma(mut self, name: &str, value: impl ToString) -> Self {
        let pragma = (name.to_owned(), value.to_string());
        self.settings.pragmas.push(pragma);
        self
    }

    /// Runs `hook` on every new connection, after the pragmas and perhaps on another thread: the
    /// place to register functions and collations. If it fails it may be tried again.
    ///
    /// To watch queries, use Diesel's `set_default_instrumentation`. Replacing the connection's own
    /// leaves [`result_code`](super::result_code) only the text of an error to go by.
    pub fn on_open(
        mut self,
        hook: impl Fn(&mut SqliteConnection) -> QueryResult<()> + Send + Sync + 'static,
    ) -> Self {
        self.settings.on_open = Some(Hook(Arc::new(hook)));
        self
    }

    /// The most transactions open at once; 10 by default. Their connections are opened as needed.
    ///
    /// One is kept for writing and the rest for reading. In a pool of 1, which an in-memory
    /// database always has, reads and writes take turns.
    pub fn pool_size(mut self, connections: u32) -> Self {
        self.settings.pool_size = connections;
        self
    }

    /// The most connections kept open between transactions, the writer's first; all by default.
    ///
    /// With 0, each transaction opens its own connection, and the handle survives a `fork`.
    #[doc(alias = "connection_per_transaction")]
    pub fn max_idle(mut self, connections: u32) -> Self {
        self.settings.max_idle = connections;
        self
    }

    /// The age past which a connection is replaced before its next use; `None` by default.
    pub fn max_lifetime(mut self, lifetime: impl Into<Option<Duration>>) -> Self {
        self.settings.max_lifetime = lifetime.into();
        self
    }

    /// How long one attempt to get a lock lasts; 5 s by default.
    pub fn busy_timeout(mut self, timeout: Duration) -> Self {
        self.settings.busy_timeout = timeout;
        self
    }

    /// How long one transaction may wait in all, for a connection and for locks; 30 s by default.
    /// The time that its closure runs does not count. `None` waits for ever.
    pub fn deadline(mut self, deadline: impl Into<Option<Duration>>) -> Self {
        self.settings.deadline = deadline.into();
        self
    }

    /// How many failed attempts one transaction may repeat; `None`, the default, is no limit.
    pub fn retry_limit(mut self, retries: impl Into<Option<u32>>) -> Self {
        self.settings.retry_limit = retries.into();
        self
    }

    /// The pause between attempts is random, below a bound that starts at `first` (20 ms) and
    /// doubles up to `longest` (1 s).
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        self.settings.first_pause = first;
        self.settings.longest_pause = longest;
        self
    }

    /// Runs `hook` on the waiting thread before each pause between attempts. It counts as inside
    /// the waiting transaction, so a write to this handle from there is [`ErrorKind::Misuse`].
    pub fn on_retry(mut self, hook: impl Fn(&Retry<'_>) + Send + Sync + 'static) -> Self {
        self.settings.on_retry = Some(Hook(Arc::new(hook)));
        self
    }

    /// Opens the database. It runs no migration.
    ///
    /// # Errors
    ///
    /// At once, and with nothing changed: [`ErrorKind::Invalid`] for a bad setting,
    /// [`ErrorKind::Unavailable`] for a path that cannot be opened, [`ErrorKind::ReadOnly`] for a
    /// file that cannot be written, and [`ErrorKind::Corrupt`] for one that is not a database.
    /// [`ErrorKind::Full`] if the disk has no room for it or its log,
    /// [`ErrorKind::Unsupported`] if the file cannot be put in WAL mode, and
    /// [`ErrorKind::TimedOut`] if it stays locked.
    pub fn open(self) -> Result<Database> {
        self.open_checked(|_| Ok(()))
    }

    /// Like [`open`](Self::open), but lets `check` read and refuse the file before anything in it
    /// changes. `check` runs again if it fails with [`ErrorKind::Busy`].
    pub(crate) fn open_checked(
        self,
        check: impl FnMut(&mut SqliteConnection) -> Result<()>,
    ) -> Result<Database> {
        let invalid = |message| Err(Error::new(ErrorKind::Invalid, message));
        let settings = &self.settings;
        if settings.pool_size == 0 {
            return invalid("a pool of 0 connections can do nothing; ask for 1 or more".to_owned());
        }
        if settings.busy_timeout > LONGEST_BUSY_TIMEOUT {
            return invalid(format!(
                "a busy timeout of {:?} is past SQLite's limit of {LONGEST_BUSY_TIMEOUT:?}; \
                 to wait for ever, switch the deadline off",
                settings.busy_timeout
            ));
        }
        if settings.first_pause.is_zero() || settings.first_pause > settings.longest_pause {
            return invalid(format!(
                "the first backoff pause, {:?}, must be above zero and at most the longest, {:?}",
                settings.first_pause, settings.longest_pause
            ));
        }
        Database::start(&self.location, self.settings, check)
    }
}
