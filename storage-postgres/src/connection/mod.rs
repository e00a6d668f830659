//! Reaching the server: the URL, the pool, and the connection that listens.

mod listener;
mod pool;
mod recorder;
mod url;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) use listener::Listener;
pub(crate) use pool::{Access, Checkout, Pool};
pub(crate) use recorder::last_failure;
pub(crate) use url::Url;

/// No user code runs under these locks, so their state is always whole.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
