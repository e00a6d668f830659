//! Locking.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Nothing that a sink locks can be left half changed, so a panic elsewhere does not matter.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
