//! Reaching the server: the URL, the store's own connections with their time limits, their pool,
//! and the one that listens.

mod connector;
mod limits;
mod listener;
mod own;
mod pool;
mod recorder;
mod sessions;
mod thread;
mod url;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) use connector::Connector;
pub(crate) use limits::Patience;
pub(crate) use listener::Listener;
pub(crate) use own::OwnConnection;
pub(crate) use pool::{Access, Checkout, Pool};
pub(crate) use url::Url;

/// No user code runs under these locks, so their state is always whole.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
