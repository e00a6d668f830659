//! Lending the store's connections, first come first served.
//!
//! The server may allow fewer than the pool's size. A caller who is refused then waits for one
//! of those that are open.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use storage_core::{Error, ErrorKind, Owner, Result};

use super::url::is_at_limit;
use super::{Connector, Listener, OwnConnection, lock};

const YEAR: Duration = Duration::from_secs(365 * 86_400);
/// After a failure to connect, the pool makes do with its open connections for this long.
const CONNECT_PAUSE: Duration = Duration::from_secs(1);
/// The server takes a moment to notice that the listener has left.
const HANDOVER_PAUSES: [Duration; 3] = [
    Duration::from_millis(10),
    Duration::from_millis(100),
    Duration::from_millis(500),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
}

pub(crate) struct Pool {
    connector: Connector,
    pub(crate) listener: Listener,
    size: usize,
    timeout: Duration,
    shared: Arc<Shared>,
    process: u32,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// The last was used most recently.
    idle: Vec<OwnConnection>,
    /// Who has a connection, or is making one.
    holders: Vec<(ThreadId, Access)>,
    waiters: VecDeque<ThreadId>,
    /// When connecting last failed, and why, unless it has worked since.
    failure: Option<(Instant, Error)>,
}

impl Pool {
    pub(crate) fn new(
        connector: Connector,
        listener: Listener,
        size: u32,
        timeout: Duration,
    ) -> Result<Self> {
        if !(1..=10_000).contains(&size) {
            let message = format!("the pool size is {size}; give 1 to 10000");
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        if timeout.is_zero() {
            let message = "the pool timeout is zero; give a longer one";
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        Ok(Self {
            connector,
            listener,
            size: size as usize,
            timeout: timeout.min(YEAR),
            shared: Arc::default(),
            process: std::process::id(),
        })
    }

    pub(crate) fn get(&self, access: Access, owner: Owner) -> Result<Checkout> {
        let holder = (thread::current().id(), access);
        self.check_caller(holder)?;
        let began = Instant::now();
        loop {
            let (slot, idle) = self.wait_for_slot(holder, began)?;
            let connection = match idle {
                Some(mut connection) => connection.is_open().then_some(connection),
                None => self.connect(),
            };
            if let Some(mut connection) = connection {
                connection.use_as(owner);
                return Ok(Checkout {
                    connection: Some(connection),
                    slot,
                    suspect: false,
                });
            }
        }
    }

    fn check_caller(&self, holder: (ThreadId, Access)) -> Result<()> {
        let misuse = |message| Err(Error::new(ErrorKind::Misuse, message));
        if self.process != std::process::id() {
            return misuse("this store was opened before a fork; open a new one in the child");
        }
        let holders = &lock(&self.shared.state).holders;
        // The inner write could wait for a row that the outer has locked, unseen by the server.
        if holder.1 == Access::Write && holders.contains(&holder) {
            return misuse("this thread is already writing to the store; use that transaction");
        }
        let held = holders.iter().filter(|(thread, _)| *thread == holder.0);
        if held.count() >= self.size {
            return misuse("this thread holds every connection of the pool; use its transaction");
        }
        Ok(())
    }

    /// Gives an idle connection, or with none the right to make one.
    fn wait_for_slot(
        &self,
        holder: (ThreadId, Access),
        began: Instant,
    ) -> Result<(Slot, Option<OwnConnection>)> {
        let (me, deadline) = (holder.0, began + self.timeout);
        let mut state = lock(&self.shared.state);
        state.waiters.push_back(me);
        let result = loop {
            let now = Instant::now();
            let is_first = state.waiters.front() == Some(&me);
            if is_first && let Some(connection) = state.idle.pop() {
                break Ok(Some(connection));
            }
            let others_hold_one = state.holders.iter().any(|(thread, _)| *thread != me);
            let connects_at = match &state.failure {
                Some((at, error)) if others_hold_one && is_at_limit(error) => *at + CONNECT_PAUSE,
                Some((at, error)) if *at >= began && state.idle.is_empty() => {
                    break Err(error.clone());
                }
                _ => now,
            };
            let has_room = is_first && state.holders.len() < self.size;
            if has_room && connects_at <= now && (now < deadline || state.failure.is_none()) {
                break Ok(None);
            }
            if now >= deadline {
                break Err(self.timed_out(&state));
            }
            let until = if has_room {
                connects_at.min(deadline)
            } else {
                deadline
            };
            state = self.shared.wait(state, until - now);
        };
        state.waiters.retain(|&waiter| waiter != me);
        self.shared.wake_waiters(&state);
        let idle = result?;
        state.holders.push(holder);
        let shared = Arc::clone(&self.shared);
        Ok((Slot { holder, shared }, idle))
    }

    fn timed_out(&self, state: &State) -> Error {
        match &state.failure {
            Some((_, error)) if state.holders.len() < self.size => error.clone(),
            _ => {
                let (size, timeout) = (self.size, self.timeout);
                let message = format!(
                    "all {size} connections of the pool were in use for {timeout:?}; \
                     try again, or raise `pool_size`"
                );
                Error::new(ErrorKind::TimedOut, message)
            }
        }
    }

    /// A failure is left in the state, for every caller who was waiting.
    fn connect(&self) -> Option<OwnConnection> {
        let mut result = self.connector.connect();
        if result.as_ref().is_err_and(is_at_limit) && self.listener.give_way() {
            for pause in HANDOVER_PAUSES {
                result = result.or_else(|_| {
                    thread::sleep(pause);
                    self.connector.connect()
                });
            }
        }
        let mut state = lock(&self.shared.state);
        let error = match result {
            Ok(connection) => {
                state.failure = None;
                return Some(connection);
            }
            Err(error) => error,
        };
        let has_others = state.holders.len() + state.idle.len() > 1;
        let is_news = state.failure.is_none() && has_others && is_at_limit(&error);
        state.failure = Some((Instant::now(), error.clone()));
        drop(state);
        if is_news {
            tracing::warn!(%error, "cannot open another connection; sharing those that are open");
        }
        None
    }
}

impl Shared {
    fn wait<'a>(&self, state: MutexGuard<'a, State>, time: Duration) -> MutexGuard<'a, State> {
        let waited = self.changed.wait_timeout(state, time);
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    fn wake_waiters(&self, state: &State) {
        if !state.waiters.is_empty() {
            self.changed.notify_all();
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // Closing an inherited connection would end the parent's session.
        if self.process != std::process::id() {
            std::mem::forget(Arc::clone(&self.shared));
        }
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool")
            .field("size", &self.size)
            .finish_non_exhaustive()
    }
}

/// One of the pool's places for a connection, until it is dropped.
struct Slot {
    holder: (ThreadId, Access),
    shared: Arc<Shared>,
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut state = lock(&self.shared.state);
        if let Some(index) = state.holders.iter().position(|it| *it == self.holder) {
            state.holders.swap_remove(index);
        }
        self.shared.wake_waiters(&state);
    }
}

/// A connection on loan. Dropping it rolls back whatever is open.
pub(crate) struct Checkout {
    /// `None` only while it is dropped.
    connection: Option<OwnConnection>,
    slot: Slot,
    suspect: bool,
}

impl Checkout {
    pub(crate) fn connection(&mut self) -> &mut OwnConnection {
        self.connection
            .as_mut()
            .expect("the connection is taken only on drop")
    }

    /// Closes the connection afterwards.
    pub(crate) fn discard(&mut self) {
        self.suspect = true;
    }

    /// Closes the connection afterwards if `error` says that its server may be the wrong one.
    pub(crate) fn note(&mut self, error: &Error) {
        self.suspect |= matches!(
            error.kind(),
            ErrorKind::Unavailable | ErrorKind::CommitUnknown
        );
    }
}

impl Drop for Checkout {
    fn drop(&mut self) {
        let Some(mut connection) = self.connection.take() else {
            return;
        };
        let mut is_clean = connection.depth() == Ok(0);
        if !is_clean && !self.suspect {
            let rolled_back = connection.execute("ROLLBACK");
            if let Err(error) = &rolled_back {
                tracing::warn!(%error, "cannot roll back; the connection is closed instead");
            }
            is_clean = rolled_back.is_ok();
        }
        let mut state = lock(&self.slot.shared.state);
        if connection.is_abandoned() {
            // What silenced it may have silenced these, and each would cost a call timeout.
            state.idle.clear();
        } else if is_clean && !self.suspect {
            state.idle.push(connection);
        } else {
            connection.discard();
        }
    }
}

impl fmt::Debug for Checkout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Checkout").finish_non_exhaustive()
    }
}
