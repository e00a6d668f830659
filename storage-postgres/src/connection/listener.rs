//! Waking this process's watches when another process commits work.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use storage_core::backend::Changes;
use storage_core::{Prefix, Result, Watch};

use super::{Connector, lock};
use crate::classify;

/// Diesel cannot block on its socket, so the listener looks at it this often. It sends nothing.
const GLANCE: Duration = Duration::from_millis(5);
/// One notification is often followed by more, so for a while it looks more often.
const QUICK_GLANCE: Duration = Duration::from_micros(500);
const QUICK_FOR: Duration = Duration::from_millis(500);
/// `LISTEN` is repeated this often, which finds a dead connection and outlasts an idle timeout.
const RENEWAL: Duration = Duration::from_secs(15);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(2);
/// How long a drop waits for the thread. One that takes longer is waiting for the network.
const FAREWELL: Duration = Duration::from_secs(5);
/// How long the listener stays away once the pool has needed its connection.
const GIVING_WAY: Duration = Duration::from_secs(60);
/// Each wait for a job has a watch of its own, and a run of them should share one connection.
const AFTER_LAST_WATCH: Duration = Duration::from_secs(2);

/// A thread with a connection of its own, which runs while this is alive and is being watched.
#[derive(Debug)]
pub(crate) struct Listener {
    shared: Arc<Shared>,
    process: u32,
}

#[derive(Debug)]
struct Shared {
    connector: Connector,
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
    handles: Vec<JoinHandle<()>>,
    is_connected: bool,
    gave_way_at: Option<Instant>,
    last_watched_at: Option<Instant>,
}

impl Listener {
    pub(crate) fn new(connector: Connector, prefix: &Prefix, changes: Changes) -> Self {
        Self {
            shared: Arc::new(Shared {
                connector,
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
        state.last_watched_at = Some(Instant::now());
        if !state.is_running {
            let shared = Arc::clone(&self.shared);
            let builder = thread::Builder::new().name("outbox-listener".to_owned());
            match builder.spawn(move || shared.run()) {
                Ok(thread) => {
                    state.is_running = true;
                    state.threads += 1;
                    state.handles.retain(|thread| !thread.is_finished());
                    state.handles.push(thread);
                }
                Err(error) => tracing::warn!(%error, "cannot listen; polling takes over"),
            }
        }
        watch
    }

    /// Has its connection closed, for a server that allows no more. False if it has none.
    pub(super) fn give_way(&self) -> bool {
        let mut state = lock(&self.shared.state);
        if !state.is_connected {
            return false;
        }
        (state.is_connected, state.gave_way_at) = (false, Some(Instant::now()));
        drop(state);
        tracing::warn!("the server allows no more connections; polling takes over from listening");
        true
    }
}

/// Waits for the thread: OpenSSL frees its state at exit, which crashes a thread that has used it.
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
        let (mut state, wait) = changed
            .wait_timeout_while(state, FAREWELL, |state| state.threads > 0)
            .unwrap_or_else(PoisonError::into_inner);
        if !wait.timed_out() {
            for thread in state.handles.drain(..) {
                drop(thread.join());
            }
        }
    }
}

impl Shared {
    /// Once this is false the thread must end, as the next watch starts another.
    fn is_wanted(&self) -> bool {
        let mut state = lock(&self.state);
        if self.changes.is_watched() {
            state.last_watched_at = Some(Instant::now());
        }
        let is_recent = |time: Instant| time.elapsed() < AFTER_LAST_WATCH;
        state.is_running = !state.is_closed && state.last_watched_at.is_some_and(is_recent);
        state.is_running
    }

    fn pause(&self, time: Duration) {
        let is_open = |state: &mut State| !state.is_closed;
        drop((self.changed).wait_timeout_while(lock(&self.state), time, is_open));
    }

    fn is_giving_way(&self) -> bool {
        let since = lock(&self.state).gave_way_at;
        since.is_some_and(|since| since.elapsed() < GIVING_WAY)
    }

    fn run(&self) {
        let mut retry = FIRST_RETRY;
        while self.is_wanted() {
            if self.is_giving_way() {
                self.pause(LONGEST_RETRY);
                continue;
            }
            let result = self.listen(&mut retry);
            lock(&self.state).is_connected = false;
            match result {
                Ok(Ended::Unwanted) => break,
                Ok(Ended::GaveWay) => {}
                Err(error) => {
                    if retry == FIRST_RETRY {
                        tracing::warn!(%error, "not listening; polling takes over until that works again");
                    }
                    self.pause(retry);
                    retry = LONGEST_RETRY.min(retry * 2);
                }
            }
        }
        lock(&self.state).threads -= 1;
        self.changed.notify_all();
    }

    fn listen(&self, retry: &mut Duration) -> Result<Ended> {
        let mut connection = self.connector.connect()?;
        lock(&self.state).is_connected = true;
        connection.listen(self.listen.clone()).map_err(classify)?;
        *retry = FIRST_RETRY;
        // Whatever was committed until now went unheard.
        self.changes.notify();
        let (mut renewed, mut quick_until) = (Instant::now(), Instant::now());
        while self.is_wanted() {
            if self.is_giving_way() {
                return Ok(Ended::GaveWay);
            }
            if renewed.elapsed() >= RENEWAL {
                connection.listen(self.listen.clone()).map_err(classify)?;
                renewed = Instant::now();
            }
            for notification in connection.lend().notifications_iter() {
                notification.map_err(classify)?;
                self.changes.notify();
                quick_until = Instant::now() + QUICK_FOR;
            }
            let is_quick = Instant::now() < quick_until;
            self.pause(if is_quick { QUICK_GLANCE } else { GLANCE });
        }
        Ok(Ended::Unwanted)
    }
}

enum Ended {
    Unwanted,
    GaveWay,
}
