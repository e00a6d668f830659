//! A semaphore that admits threads in the order they came.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use storage_core::Result;

use crate::database::lock;
use crate::database::wait::Wait;

pub(in crate::database) struct Gate(Arc<Mutex<Line>>);

struct Line {
    free: u32,
    /// Each waiter's bell, with its number. Numbers rise from front to back.
    waiting: VecDeque<(u64, Arc<Condvar>)>,
    last_number: u64,
}

impl Line {
    fn position(&self, number: u64) -> Option<usize> {
        let found = self
            .waiting
            .binary_search_by_key(&number, |waiter| waiter.0);
        found.ok()
    }
}

impl Gate {
    pub(in crate::database) fn new(passes: u32) -> Self {
        Self(Arc::new(Mutex::new(Line {
            free: passes,
            waiting: VecDeque::new(),
            last_number: 0,
        })))
    }

    pub(in crate::database) fn enter(&self, wait: &mut Wait<'_>) -> Result<Pass> {
        let mut line = lock(&self.0);
        line.last_number += 1;
        let number = line.last_number;
        let pass = Pass {
            line: Arc::clone(&self.0),
            number,
        };
        if line.free > 0 {
            line.free -= 1;
            return Ok(pass);
        }
        let bell = Arc::new(Condvar::new());
        line.waiting.push_back((number, Arc::clone(&bell)));
        drop(line);
        wait.queue("other threads are using the connections", |time| {
            let is_waiting = |line: &mut Line| line.position(number).is_some();
            let woken = bell.wait_timeout_while(lock(&self.0), time, is_waiting);
            let (mut line, _) = woken.unwrap_or_else(PoisonError::into_inner);
            (!is_waiting(&mut line)).then_some(())
        })?;
        Ok(pass)
    }
}

/// A place in line, and once out of it, the right to pass.
pub(in crate::database) struct Pass {
    line: Arc<Mutex<Line>>,
    number: u64,
}

impl Drop for Pass {
    fn drop(&mut self) {
        let mut line = lock(&self.line);
        if let Some(position) = line.position(self.number) {
            line.waiting.remove(position);
        } else if let Some((_, bell)) = line.waiting.pop_front() {
            // Handed over and not freed, so that a newcomer cannot overtake.
            drop(line);
            bell.notify_one();
        } else {
            line.free += 1;
        }
    }
}
