//! Stopping a worker.

use std::sync::Weak;
use std::time::Duration;

use super::driver::Engine;

/// Steers a [`Worker`](super::Worker) from any thread. No call blocks.
#[derive(Clone, Debug)]
pub struct Control(pub(crate) Weak<Engine>);

impl Control {
    /// Stops claims, releases the jobs that have not started, and lets running ones finish within
    /// the worker's [`drain_timeout`](super::WorkerBuilder::drain_timeout).
    pub fn drain(&self) {
        if let Some(engine) = self.0.upgrade() {
            engine.drain(engine.settings().drain_timeout);
        }
    }

    /// Drains within `timeout`. A later call can bring that deadline nearer, but not put it off.
    ///
    /// At the deadline, handlers are told to stop. The run returns once the jobs of those that
    /// obey are released, and at most half a second later, whatever still runs.
    pub fn drain_within(&self, timeout: Duration) {
        if let Some(engine) = self.0.upgrade() {
            engine.drain(timeout);
        }
    }

    /// Drains with a deadline of now, and waits for no blocking handler: their jobs are left to
    /// their leases.
    pub fn stop(&self) {
        if let Some(engine) = self.0.upgrade() {
            engine.stop();
        }
    }

    /// True from the start of the run until it drains or ends.
    pub fn is_ready(&self) -> bool {
        self.0.upgrade().is_some_and(|engine| engine.is_ready())
    }
}
