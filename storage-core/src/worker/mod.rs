//! Running jobs: at least once, under leases that are extended until the outcome is saved.
//!
//! ```
//! use storage_core::prelude::*;
//! use storage_core::worker::{Failure, Until, Worker};
//! # let store = storage_memory::MemoryStore::new();
//!
//! store.put(NewJob::new("email.send", "ada@example.com"))?;
//!
//! let report = Worker::builder(store)
//!     .concurrency(4)
//!     .handle("email.send", |payload, _context| {
//!         let address = str::from_utf8(&payload).map_err(Failure::permanent)?;
//!         println!("writing to {address}");
//!         Ok(())
//!     })
//!     .until(Until::Empty)
//!     .build()?
//!     .run()?;
//! assert_eq!(report.done, 1);
//! # Ok::<(), storage_core::Error>(())
//! ```

mod backoff;
mod builder;
mod chores;
mod context;
mod control;
mod engine;
mod handler;
#[cfg(feature = "metrics")]
mod metrics;
mod observer;
mod plan;
mod schedule;

use std::sync::Arc;

pub use backoff::Backoff;
pub use builder::WorkerBuilder;
pub use context::{Cancellation, Context};
pub use control::{Control, Report};
pub use handler::failure::{BatchResult, Failure, HandlerResult};
pub use handler::route::{BatchLimits, IntoRoute, Payload, Route};
pub use observer::{Observer, Outcome};
pub use plan::Until;
pub use schedule::Schedule;

#[cfg(feature = "metrics")]
pub use self::metrics::Metrics;
use crate::{Result, Transactor};
use engine::Engine;

/// Claims jobs, runs their handlers and saves the outcomes.
pub struct Worker(Arc<Engine>);

impl Worker {
    /// Starts to describe a worker on `store`.
    pub fn builder<D: Transactor>(store: D) -> WorkerBuilder<D> {
        WorkerBuilder::new(store)
    }

    /// A handle with which other threads drain this worker, or ask whether it is ready.
    pub fn control(&self) -> Control {
        Control(Arc::downgrade(&self.0))
    }

    /// Works until it is drained, or its [`Until`] holds. Handlers run on other threads.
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

    /// Runs everything that is due on the calling thread, follow-up jobs included, and never sleeps.
    /// With a [`ManualClock`](crate::ManualClock), this is how to test handlers.
    ///
    /// # Errors
    ///
    /// The first error of the store; call it again to go on. Async handlers get a runtime of their
    /// own, so within one, use `run_async` with [`Until::Idle`].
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
        self.0.run_async(shutdown).await
    }
}

impl std::fmt::Debug for Worker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Worker").finish_non_exhaustive()
    }
}
