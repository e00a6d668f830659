//! Stopping a worker, and what it says when it has stopped.

use std::sync::Weak;
use std::time::Duration;

use super::engine::Engine;
use crate::{JobId, Verdict};

/// Steers a [`Worker`](super::Worker) from any thread. No call blocks.
#[derive(Clone, Debug)]
pub struct Control(pub(super) Weak<Engine>);

impl Control {
    /// Stops claims, releases the jobs that have not started, and lets running ones finish within
    /// the worker's [`drain_timeout`](super::WorkerBuilder::drain_timeout).
    pub fn drain(&self) {
        if let Some(engine) = self.0.upgrade() {
            engine.drain(engine.plan.drain_timeout);
        }
    }

    /// Drains within `timeout`. The run then returns, whatever still runs. A later call can bring
    /// that moment nearer, but not put it off.
    pub fn drain_within(&self, timeout: Duration) {
        if let Some(engine) = self.0.upgrade() {
            engine.drain(timeout);
        }
    }

    /// Ends the run now. Handlers are told to stop, and held jobs are left to their leases.
    pub fn stop(&self) {
        self.drain_within(Duration::ZERO);
    }

    /// True from the start of the run until it drains or ends.
    pub fn is_ready(&self) -> bool {
        self.0.upgrade().is_some_and(|engine| engine.is_ready())
    }
}

/// What a run did, and what it left.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// Jobs saved as done.
    pub done: u64,
    /// Failed attempts that will be retried.
    pub retried: u64,
    /// Jobs that their handlers put off.
    pub deferred: u64,
    /// Jobs moved to the dead letters.
    pub dead: u64,
    /// Leases lost to another claim or a cancel.
    pub lost: u64,
    /// Jobs whose handlers were still running at the end. They come again when their leases end.
    pub still_running: Vec<JobId>,
    /// Jobs whose outcome or release was not known to be saved. They may come again too.
    pub unsaved: Vec<JobId>,
}

impl Report {
    pub(super) fn count(&mut self, verdict: &Verdict) {
        match verdict {
            Verdict::Done => self.done += 1,
            Verdict::Retry(..) => self.retried += 1,
            Verdict::Defer(_) => self.deferred += 1,
            Verdict::Dead(_) => self.dead += 1,
            Verdict::Release => {}
        }
    }
}
