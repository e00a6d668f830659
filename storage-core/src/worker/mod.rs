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
mod call;
mod context;
mod control;
mod driver;
mod failure;
mod follow_up;
mod handler;
mod housekeeping;
mod kinds;
mod machine;
#[cfg(feature = "metrics")]
mod metrics;
mod note;
mod observer;
mod output;
mod report;
mod run;
pub(crate) mod schedule;
mod settings;
#[cfg(feature = "simulation")]
#[doc(hidden)]
pub mod stepper;
mod test_context;
mod try_handle;

pub use backoff::Backoff;
pub use builder::WorkerBuilder;
pub use context::{Cancellation, Context};
pub use control::Control;
pub use failure::{BatchResult, Failure, HandlerResult};
pub use handler::{IntoRoute, Payload, Route};
pub use observer::{Observer, Outcome};
pub use report::Report;
pub use run::Worker;
pub use schedule::Schedule;
pub use settings::{BatchLimits, Until};
pub use test_context::TestContext;

#[cfg(feature = "metrics")]
pub use self::metrics::{Gauges, Metrics};
