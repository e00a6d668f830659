//! Locking.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// One request's panic must not fail all that follow.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
