//! The settings of a store.

use std::sync::Mutex;
use std::time::Duration;

use storage_core::backend::Changes;
use storage_core::{Clock, Owner, Prefix, Result};

use crate::calls::Settings;
use crate::connection::{Access, Connector, Listener, Pool, Url};
use crate::ledger::{self, Ledger};
use crate::places::SharedPlaces;
use crate::store::Shared;
use crate::upkeep::Upkeep;
use crate::{PostgresStore, migrations};

/// Settings for a [`PostgresStore`], from [`PostgresStore::builder`].
#[derive(Debug)]
#[must_use = "a builder does nothing until `open` or `migrate` is called"]
pub struct PostgresBuilder {
    url: Url,
    settings: Settings,
    pool_size: u32,
    pool_timeout: Duration,
    call_timeout: Duration,
}

impl PostgresBuilder {
    pub(crate) fn new(url: &str) -> Self {
        Self {
            url: Url::new(url),
            settings: Settings {
                prefix: Prefix::default(),
                clock: None,
                notifications: true,
            },
            pool_size: 10,
            pool_timeout: Duration::from_secs(30),
            call_timeout: Duration::from_secs(30),
        }
    }

    /// What the names of the tables, functions and channel start with; `outbox_` by default.
    pub fn prefix(mut self, prefix: Prefix) -> Self {
        self.settings.prefix = prefix;
        self
    }

    /// Takes the time from `clock`. By default it is the server's, so that hosts need not agree.
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.settings.clock = Some(Box::new(clock));
        self
    }

    /// The most connections to open for transactions; 10 by default. Listening takes one more.
    pub fn pool_size(mut self, size: u32) -> Self {
        self.pool_size = size;
        self
    }

    /// How long to wait when every connection is in use; 30 s by default.
    pub fn pool_timeout(mut self, timeout: Duration) -> Self {
        self.pool_timeout = timeout;
        self
    }

    /// How long a statement of the store may go unanswered before its connection is given up; 30 s
    /// by default, and at least 100 ms.
    ///
    /// In the application's transactions and in migrations, the wait goes on for as long as the
    /// server is seen to work on the statement. So does a put's wait for another transaction that
    /// holds its key or workflow. Borrowed connections have no such limit.
    pub fn call_timeout(mut self, timeout: Duration) -> Self {
        self.call_timeout = timeout;
        self
    }

    /// Whether to use `NOTIFY` and `LISTEN`, as is the default. Without them, workers find the jobs
    /// of other handles and of borrowed connections by polling.
    pub fn notifications(mut self, enabled: bool) -> Self {
        self.settings.notifications = enabled;
        self
    }

    /// Connects to an outbox that is already migrated, to any format up to this release's.
    ///
    /// # Errors
    ///
    /// At once, and never naming the password: [`Invalid`] for a bad URL or setting,
    /// [`Unavailable`] if the server cannot be reached or refuses, [`Unsupported`] for a server
    /// before version 15 or a database that is not UTF8, [`NotMigrated`] or [`SchemaTooNew`].
    ///
    /// [`Invalid`]: storage_core::ErrorKind::Invalid
    /// [`Unavailable`]: storage_core::ErrorKind::Unavailable
    /// [`Unsupported`]: storage_core::ErrorKind::Unsupported
    /// [`NotMigrated`]: storage_core::ErrorKind::NotMigrated
    /// [`SchemaTooNew`]: storage_core::ErrorKind::SchemaTooNew
    pub fn open(self) -> Result<PostgresStore> {
        self.connect(false)
    }

    /// Applies the missing migrations, then opens. Any number of processes can do so at once.
    ///
    /// # Errors
    ///
    /// As [`open`](Self::open), or that of a migration, which then leaves nothing behind.
    pub fn migrate(self) -> Result<PostgresStore> {
        self.connect(true)
    }

    fn connect(self, migrate: bool) -> Result<PostgresStore> {
        let (settings, changes) = (self.settings, Changes::new());
        let connector = Connector::new(self.url, self.call_timeout)?;
        let listener = Listener::new(connector.clone(), &settings.prefix, changes.clone());
        let pool = Pool::new(connector, listener, self.pool_size, self.pool_timeout)?;
        if migrate {
            let mut checkout = pool.get(Access::Write, Owner::Application)?;
            migrations::migrate(checkout.connection(), &settings.prefix)?;
        }
        let mut checkout = pool.get(Access::Read, Owner::Call)?;
        let ledger = Ledger::read_usable(checkout.connection(), &settings.prefix)?;
        Ok(PostgresStore::new(Shared {
            id: ledger::outbox_id(checkout.connection(), &settings.prefix)?,
            ledger: Mutex::new(ledger),
            places: SharedPlaces::default(),
            upkeep: Upkeep::default(),
            settings,
            pool,
            changes,
        }))
    }
}
