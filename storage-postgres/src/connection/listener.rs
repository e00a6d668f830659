//! Waking this process's watches when another process commits work.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use diesel::connection::SimpleConnection;
use storage_core::backend::Changes;
use storage_core::{Prefix, Result, Watch};

use super::{Url, lock};
use crate::classify;

/// Diesel cannot block on its socket, so the listener looks at it this often. It sends nothing.
const GLANCE: Duration = Duration::from_millis(5);
/// `LISTEN` is repeated this often, which finds a dead connection and outlasts an idle timeout.
const RENEWAL: Duration = Duration::from_secs(15);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(2);

/// A thread with a connection of its own, which runs while any watch is alive.
#[derive(Clone, Debug)]
pub(crate) struct Listener {
    url: Url,
    listen: String,
    changes: Changes,
    running: Arc<Mutex<bool>>,
}

impl Listener {
    pub(crate) fn new(url: Url, prefix: &Prefix, changes: Changes) -> Self {
        Self {
            url,
            listen: prefix.apply("LISTEN outbox_new_work"),
            changes,
            running: Arc::default(),
        }
    }

    pub(crate) fn watch(&self) -> Watch {
        let watch = self.changes.watch();
        let mut running = lock(&self.running);
        if !*running {
            let listener = self.clone();
            *running = thread::Builder::new()
                .name("outbox-listener".to_owned())
                .spawn(move || listener.run())
                .inspect_err(|error| tracing::warn!(%error, "cannot listen; polling takes over"))
                .is_ok();
        }
        watch
    }

    /// Once this is false the thread must end, as the next watch starts another.
    fn is_wanted(&self) -> bool {
        let mut running = lock(&self.running);
        *running = self.changes.is_watched();
        *running
    }

    fn run(self) {
        let mut retry = FIRST_RETRY;
        while let Err(error) = self.listen(&mut retry) {
            if retry == FIRST_RETRY {
                tracing::warn!(%error, "not listening; polling takes over until that works again");
            }
            thread::sleep(retry);
            retry = LONGEST_RETRY.min(retry * 2);
            if !self.is_wanted() {
                return;
            }
        }
    }

    fn listen(&self, retry: &mut Duration) -> Result<()> {
        let mut connection = self.url.connect()?;
        connection.batch_execute(&self.listen).map_err(classify)?;
        *retry = FIRST_RETRY;
        // Whatever was committed until now went unheard.
        self.changes.notify();
        let mut renewed = Instant::now();
        while self.is_wanted() {
            if renewed.elapsed() >= RENEWAL {
                connection.batch_execute(&self.listen).map_err(classify)?;
                renewed = Instant::now();
            }
            for notification in connection.notifications_iter() {
                notification.map_err(classify)?;
                self.changes.notify();
            }
            thread::sleep(GLANCE);
        }
        Ok(())
    }
}
