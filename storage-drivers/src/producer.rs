//! The settings of puts on other drivers' connections.

use std::sync::Arc;

use storage_core::{Clock, Prefix, Timestamp};

/// Puts jobs on connections that the application owns. Make one at start-up, and clone it freely.
///
/// Its `on_` methods, one for each driver's feature, lend it a connection or a transaction.
#[derive(Clone, Debug)]
#[must_use]
pub struct Producer {
    pub(crate) prefix: Prefix,
    clock: Option<Arc<dyn Clock>>,
    pub(crate) notifications: bool,
}

impl Producer {
    /// A producer for the outbox with the default prefix.
    pub fn new() -> Self {
        Self {
            prefix: Prefix::default(),
            clock: None,
            notifications: true,
        }
    }

    /// What the outbox's table names start with; `outbox_` by default.
    pub fn prefix(mut self, prefix: Prefix) -> Self {
        self.prefix = prefix;
        self
    }

    /// Takes the time from `clock`, and not from the database.
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.clock = Some(Arc::new(clock));
        self
    }

    /// Whether a put on PostgreSQL wakes workers with `NOTIFY`, as is the default.
    pub fn notifications(mut self, enabled: bool) -> Self {
        self.notifications = enabled;
        self
    }

    pub(crate) fn injected_time(&self) -> Option<Timestamp> {
        self.clock.as_ref().map(|clock| clock.now())
    }
}

impl Default for Producer {
    fn default() -> Self {
        Self::new()
    }
}
