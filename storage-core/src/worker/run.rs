//! The ways to run a worker.

use std::sync::Arc;

use super::control::Control;
use super::driver::Engine;
use super::report::Report;
use crate::{Result, WorkerId};

/// Claims jobs, runs their handlers and saves the outcomes.
pub struct Worker(pub(super) Arc<Engine>);

impl Worker {
    /// A handle with which other threads drain this worker, or ask whether it is ready.
    pub fn control(&self) -> Control {
        Control(Arc::downgrade(&self.0))
    }

    /// Its id in the list of [`workers`](crate::Outbox::workers), and in jobs' histories.
    pub fn id(&self) -> WorkerId {
        self.0.settings().identity.id
    }

    /// Works until it is drained, or its [`Until`](super::Until) holds. Handlers run on other
    /// threads.
    ///
    /// A store that is busy, full or unreachable does not end it: it backs off and goes on.
    ///
    /// # Errors
    ///
    /// If the store is corrupt, read-only, closed or of the wrong schema, or there are async
    /// handlers and no tokio runtime. Held jobs are left to their leases.
    pub fn run(self) -> Result<Report> {
        self.0.run()
    }

    /// Runs everything that is due on the calling thread, follow-up jobs included, and never
    /// sleeps. With a [`ManualClock`](crate::ManualClock), this is how to test handlers.
    /// It leaves the jobs that a limit or a pause holds back. The worker stays in the list of
    /// [`workers`](crate::Outbox::workers) until it is dropped.
    ///
    /// # Errors
    ///
    /// The first error of the store, or the third in a row in a handler's own transactions; call
    /// it again to go on. Async handlers get a runtime of their own, so within one, use
    /// `run_async` with [`Until::Idle`](super::Until::Idle).
    pub fn run_due(&mut self) -> Result<Report> {
        self.0.run_inline()
    }

    /// Like [`run`](Self::run), with async handlers on the current runtime. It starts to drain when
    /// `shutdown` completes or this future is dropped, and never blocks the executor.
    ///
    /// # Errors
    ///
    /// As [`run`](Self::run).
    #[cfg(feature = "tokio")]
    pub async fn run_async(self, shutdown: impl Future<Output = ()>) -> Result<Report> {
        Arc::clone(&self.0).run_async(shutdown).await
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.0.leave_after_inline_runs();
    }
}

impl std::fmt::Debug for Worker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Worker").finish_non_exhaustive()
    }
}
