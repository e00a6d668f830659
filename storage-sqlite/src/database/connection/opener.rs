//! The thread on which r2d2 opens connections.
//!
//! Left to itself it sleeps in `parking_lot`'s table, which is shared by the whole process. A
//! forked child inherits that entry, gives the stack it points into to a new thread, and hangs or
//! crashes. So while r2d2 has no work for the thread, a job of ours keeps it asleep on a channel
//! instead.

use std::convert::Infallible;
use std::panic::catch_unwind;
use std::sync::{Arc, Mutex, mpsc};

use scheduled_thread_pool::ScheduledThreadPool;
use storage_core::{Error, ErrorKind, Result};

use crate::database::lock;

pub(super) struct Opener {
    thread: Arc<ScheduledThreadPool>,
    demand: Mutex<Demand>,
}

struct Demand {
    callers: usize,
    /// Dropping it frees the thread.
    blocker: Option<mpsc::Sender<Infallible>>,
}

impl Opener {
    pub(super) fn start() -> Result<Self> {
        let builder = ScheduledThreadPool::builder().num_threads(1);
        // The library panics if the system refuses it the thread.
        let started = catch_unwind(|| builder.thread_name_pattern("sqlite-open").build());
        let thread = Arc::new(started.map_err(|_| {
            let message =
                "the pool's thread cannot be started; raise the limit, or set `max_idle(0)`";
            Error::new(ErrorKind::Unavailable, message)
        })?);
        let demand = Mutex::new(Demand {
            callers: 0,
            blocker: Some(block(&thread)),
        });
        Ok(Self { thread, demand })
    }

    pub(super) fn thread(&self) -> Arc<ScheduledThreadPool> {
        Arc::clone(&self.thread)
    }

    /// Lets r2d2 use the thread for as long as `wait` runs.
    pub(super) fn lend<T>(&self, wait: impl FnOnce() -> T) -> T {
        let mut demand = lock(&self.demand);
        demand.callers += 1;
        demand.blocker = None;
        drop(demand);
        let outcome = wait();
        let mut demand = lock(&self.demand);
        demand.callers -= 1;
        if demand.callers == 0 {
            demand.blocker = Some(block(&self.thread));
        }
        outcome
    }
}

/// Occupies the thread until the result is dropped.
fn block(thread: &ScheduledThreadPool) -> mpsc::Sender<Infallible> {
    let (sender, receiver) = mpsc::channel();
    thread.execute(move || {
        let Err(mpsc::RecvError) = receiver.recv();
    });
    sender
}
