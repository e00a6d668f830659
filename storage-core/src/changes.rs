//! Waiting for new work without polling.

use std::sync::{Arc, Condvar, Mutex, Weak};
use std::task::Waker;
use std::time::{Duration, Instant};

use crate::sync::{lock, wait_until};
use crate::time::after;

/// The backend's end of the wake-up signal. Clones share their watches.
#[derive(Clone, Debug, Default)]
pub struct Changes(Arc<Mutex<Vec<Weak<Signal>>>>);

impl Changes {
    /// A signal that nobody watches yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Wakes every watch. Call it after a commit that may have made a job claimable.
    pub fn notify(&self) {
        lock(&self.0).retain(|signal| signal.upgrade().inspect(|signal| signal.raise()).is_some());
    }

    /// A new watch on this signal.
    pub fn watch(&self) -> Watch {
        let signal = Arc::new(Signal::default());
        let mut signals = lock(&self.0);
        signals.retain(|signal| signal.strong_count() > 0);
        signals.push(Arc::downgrade(&signal));
        Watch(signal)
    }

    /// Whether any watch is alive, so that a backend can stop listening when none is.
    pub fn is_watched(&self) -> bool {
        lock(&self.0).iter().any(|signal| signal.strong_count() > 0)
    }
}

#[derive(Debug, Default)]
struct Signal {
    state: Mutex<SignalState>,
    raised: Condvar,
}

#[derive(Debug, Default)]
struct SignalState {
    changes: u64,
    listeners: usize,
    interrupted: bool,
    task: Option<Waker>,
}

impl Signal {
    fn raise(&self) {
        let mut state = lock(&self.state);
        state.changes += 1;
        if state.listeners > 0 {
            self.raised.notify_all();
        }
        let task = state.task.take();
        drop(state);
        if let Some(task) = task {
            task.wake();
        }
    }
}

/// A point in a [`Watch`]'s stream of changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark(u64);

/// Why [`Watch::wait`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Wake {
    /// Something was committed since the mark. It need not be work for this caller.
    Changed,
    /// [`Watch::interrupt`] was called.
    Interrupted,
    /// The timeout passed.
    TimedOut,
}

/// Waits until a handle in any process commits new work. It holds no pooled connection.
///
/// Take a [`mark`](Self::mark), claim, and if nothing came, [`wait`](Self::wait) on that mark: work
/// committed in between is not missed. A signal can still be lost, so always give a timeout.
/// Clones are the same watch.
#[derive(Clone, Debug)]
pub struct Watch(Arc<Signal>);

impl Watch {
    /// The present point.
    pub fn mark(&self) -> Mark {
        Mark(lock(&self.0.state).changes)
    }

    /// Blocks until a change after `mark`, an interrupt, or `timeout` on the monotonic clock.
    pub fn wait(&self, mark: Mark, timeout: Duration) -> Wake {
        self.wait_until(Some(mark), after(Instant::now(), timeout))
    }

    /// Ends the current wait, or the next one if none is under way.
    pub fn interrupt(&self) {
        lock(&self.0.state).interrupted = true;
        self.0.raised.notify_all();
    }

    /// Completes at a change after `mark`. Only one task at a time may wait so.
    #[cfg(feature = "tokio")]
    pub(crate) fn changed(&self, mark: Mark) -> impl Future<Output = ()> {
        std::future::poll_fn(move |task| {
            let mut state = lock(&self.0.state);
            if mark.0 != state.changes {
                return std::task::Poll::Ready(());
            }
            state.task = Some(task.waker().clone());
            std::task::Poll::Pending
        })
    }

    /// Without a mark, changes are ignored.
    pub(crate) fn wait_until(&self, mark: Option<Mark>, deadline: Instant) -> Wake {
        let listening = usize::from(mark.is_some());
        let mut state = lock(&self.0.state);
        loop {
            if std::mem::take(&mut state.interrupted) {
                return Wake::Interrupted;
            }
            if mark.is_some_and(|mark| mark.0 != state.changes) {
                return Wake::Changed;
            }
            if Instant::now() >= deadline {
                return Wake::TimedOut;
            }
            state.listeners += listening;
            state = wait_until(&self.0.raised, state, Some(deadline));
            state.listeners -= listening;
        }
    }
}
