//! A semaphore that admits threads in the order they came.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use storage_core::Result;

use crate::database::lock;
use crate::database::wait::Wait;

pub(in crate::database) struct FifoSemaphore(Arc<Mutex<State>>);

struct State {
    free: u32,
    /// Each waiter's number, and what wakes it. Numbers rise from front to back.
    waiting: VecDeque<(u64, Arc<Condvar>)>,
    last_number: u64,
}

impl State {
    fn position(&self, number: u64) -> Option<usize> {
        let found = self
            .waiting
            .binary_search_by_key(&number, |waiter| waiter.0);
        found.ok()
    }
}

impl FifoSemaphore {
    pub(in crate::database) fn new(permits: u32) -> Self {
        Self(Arc::new(Mutex::new(State {
            free: permits,
            waiting: VecDeque::new(),
            last_number: 0,
        })))
    }

    pub(in crate::database) fn acquire(&self, wait: &mut Wait<'_>) -> Result<Permit> {
        let mut state = lock(&self.0);
        state.last_number += 1;
        let number = state.last_number;
        let permit = Permit {
            state: Arc::clone(&self.0),
            number,
        };
        if state.free > 0 {
            state.free -= 1;
            return Ok(permit);
        }
        let wake = Arc::new(Condvar::new());
        state.waiting.push_back((number, Arc::clone(&wake)));
        drop(state);
        wait.queue("other threads are using the connections", |time| {
            let is_waiting = |state: &mut State| state.position(number).is_some();
            let woken = wake.wait_timeout_while(lock(&self.0), time, is_waiting);
            let (mut state, _) = woken.unwrap_or_else(PoisonError::into_inner);
            (!is_waiting(&mut state)).then_some(())
        })?;
        Ok(permit)
    }
}

/// A place in the queue while its thread waits, and one of the permits after that.
pub(in crate::database) struct Permit {
    state: Arc<Mutex<State>>,
    number: u64,
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut state = lock(&self.state);
        if let Some(position) = state.position(self.number) {
            state.waiting.remove(position);
        } else if let Some((_, wake)) = state.waiting.pop_front() {
            // Handed over and not freed, so that a newcomer cannot overtake.
            drop(state);
            wake.notify_one();
        } else {
            state.free += 1;
        }
    }
}
