//! The settings of a store.

use std::time::Duration;

use storage_core::backend::Changes;
use storage_core::{Clock, Prefix, Result};

use crate::calls::Settings;
use crate::connection::{Access, Listener, Pool, Url};
use crate::store::Shared;
use crate::{PostgresStore, migrations};

/// Settings for a [`PostgresStore`], from [`PostgresStore::builder`].
#[derive(Debug)]
#[must_use = "a builder does nothing until `open` or `migrate` is called"]
pub struct PostgresBuilder {
    url: Url,
    settings: Settings,
    pool_size: u32,
    pool_timeout: Duration,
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

    /// Whether to use `NOTIFY` and `LISTEN`, as is the default. Without them, workers find the jobs
    /// of other handles and of borrowed connections by polling.
    pub fn notifications(mut self, enabled: bool) -> Self {
        self.settings.notifications = enabled;
        self
    }

    /// Connects to an outbox that is already migrated.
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
        let pool = Pool::new(self.url.clone(), self.pool_size, self.pool_timeout)?;
        let mut checkout = pool.get(Access::Write)?;
        if migrate {
            migrations::migrate(checkout.connection(), &settings.prefix)?;
        }
        Ok(PostgresStore::new(Shared {
            id: migrations::check(checkout.connection(), &settings.prefix)?,
            listener: Listener::new(self.url, &settings.prefix, changes.clone()),
            settings,
            pool,
            changes,
        }))
    }
}
