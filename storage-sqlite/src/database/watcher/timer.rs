//! Sleeping where there are no file events.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use super::{Sleeper, WokenBy};
use crate::database::lock;

#[derive(Default)]
pub(super) struct Timer {
    is_stopped: Mutex<bool>,
    stopped: Condvar,
}

impl Sleeper for Timer {
    fn listen(&self, _: bool) -> bool {
        false
    }

    fn sleep(&self, time: Duration) -> WokenBy {
        let woken = self
            .stopped
            .wait_timeout_while(lock(&self.is_stopped), time, |is| !*is);
        match *woken.unwrap_or_else(PoisonError::into_inner).0 {
            true => WokenBy::Stop,
            false => WokenBy::Time,
        }
    }

    fn stop(&self) {
        *lock(&self.is_stopped) = true;
        self.stopped.notify_one();
    }
}
