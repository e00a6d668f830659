//! Waking this process's watches when another process commits work.

use std::sync::{Arc, Condvar, Mutex};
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
/// How long a drop waits for the thread. One that takes longer is waiting for the network.
const FAREWELL: Duration = Duration::from_secs(5);

/// A thread with a connection of its own, which runs while this and any watch are alive.
#[derive(Debug)]
pub(crate) struct Listener {
    shared: Arc<Shared>,
    process: u32,
}

#[derive(Debug)]
struct Shared {
    url: Url,
    listen: String,
    changes: Changes,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct State {
    is_running: bool,
    is_closed: bool,
    /// Counts also those that are still closing their connections.
    threads: usize,
}

impl Listener {
    pub(crate) fn new(url: Url, prefix: &Prefix, changes: Changes) -> Self {
        Self {
            shared: Arc::new(Shared {
                url,
                listen: prefix.apply("LISTEN outbox_new_work"),
                changes,
                state: Mutex::default(),
                changed: Condvar::new(),
            }),
            process: std::process::id(),
        }
    }

    pub(crate) fn watch(&self) -> Watch {
        let watch = self.shared.changes.watch();
        let mut state = lock(&self.shared.state);
        if !state.is_running {
            let shared = Arc::clone(&self.shared);
            state.is_running = thread::Builder::new()
                .name("outbox-listener".to_owned())
                .spawn(move || shared.run())
                .inspect_err(|error| tracing::warn!(%error, "cannot listen; polling takes over"))
                .is_ok();
            state.threads += usize::from(state.is_running);
        }
        watch
    }
}

/// Waits for the thread: OpenSSL frees its state at exit, and a thread still in libpq then crashes.
impl Drop for Listener {
    fn drop(&mut self) {
        // A forked child has no such thread.
        if self.process != std::process::id() {
            return;
        }
        let Shared { state, changed, .. } = &*self.shared;
        let mut state = lock(state);
        state.is_closed = true;
        changed.notify_all();
        drop(changed.wait_timeout_while(state, FAREWELL, |state| state.threads > 0));
    }
}

impl Shared {
    /// Once this is false the thread must end, as the next watch starts another.
    fn is_wanted(&self) -> bool {
        let mut state = lock(&self.state);
        state.is_running = !state.is_closed && self.changes.is_watched();
        state.is_running
    }

    fn pause(&self, time: Duration) {
        let is_open = |state: &mut State| !state.is_closed;
        drop((self.changed).wait_timeout_while(lock(&self.state), time, is_open));
    }

    fn run(&self) {
        let mut retry = FIRST_RETRY;
        while let Err(error) = self.listen(&mut retry) {
            if retry == FIRST_RETRY {
                tracing::warn!(%error, "not listening; polling takes over until that works again");
            }
            self.pause(retry);
            retry = LONGEST_RETRY.min(retry * 2);
            if !self.is_wanted() {
                break;
            }
        }
        lock(&self.state).threads -= 1;
        self.changed.notify_all();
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
            self.pause(GLANCE);
        }
        Ok(())
    }
}
