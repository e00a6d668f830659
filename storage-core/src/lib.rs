//! A transactional outbox and durable job store, generic over its backend.
//!
//! An application commits its own rows and its jobs in one transaction. A [worker](worker::Worker)
//! then runs each job at least once, retries it if it fails, and in the end keeps it as a dead
//! letter.
//!
//! ```
//! use storage_core::prelude::*;
//! use storage_core::worker::{Until, Worker};
//!
//! // Or a store of `storage-sqlite` or `storage-postgres`, whose `tx` also lends its connection.
//! let store = storage_memory::MemoryStore::new();
//!
//! store.write(|tx| {
//!     tx.put(NewJob::new("receipt.send", "order 17").unique_key("receipt-17"))?;
//!     tx.put(NewJob::new("parcel.ship", "order 17"))
//! })?;
//!
//! let report = Worker::builder(store.clone())
//!     .handle("receipt.send", |payload, context| {
//!         println!("attempt {} at {}", context.attempt(), str::from_utf8(&payload)?);
//!         Ok(())
//!     })
//!     .until(Until::Empty)
//!     .build()?
//!     .run()?;
//!
//! assert_eq!(report.done, 1);
//! // The parcel waits for a worker that knows its kind.
//! assert_eq!(store.stats()?.counts.available, 1);
//! # Ok::<(), storage_core::Error>(())
//! ```
//!
//! # Where to look
//!
//! | To | See |
//! |---|---|
//! | Put a job, or an event with many targets | [`NewJob`], [`Event`], [`StoreExt`] |
//! | Debounce a job, or let it expire | [`NewJob::coalesce`], [`NewJob::expires`] |
//! | Run jobs after other jobs | [`Workflow`] |
//! | Write code for any backend | [`Transactor`] |
//! | Choose the backend at run time | [`AnyStore`] |
//! | Share a transaction with your own queries | The backend's `tx.connection()` and `store.on(conn)` |
//! | Run jobs | [`worker`] |
//! | Limit concurrency and rates, or be fair to tenants | [`PolicyChange`], [`Pause`] |
//! | Count, list, cancel, move, pause and replay | [`Outbox`] |
//! | Learn what became of a job, or wait for its result | [`Outbox::find_job`], [`Outbox::wait_for`], [`Outbox::history`] |
//! | Test without sleeping | [`ManualClock`], [`Worker::run_due`](worker::Worker::run_due) |
//! | Write a backend | [`backend`], and the `conformance` crate |
//!
//! # Features
//!
//! None is on by default.
//!
//! | Feature | Adds |
//! |---|---|
//! | `serde` | `TypedJob`: jobs and results as serde types, stored as JSON |
//! | `tokio` | Async handlers, `Worker::run_async` and `AsyncOutbox` |
//! | `cron` | `Schedule::cron`, in IANA time zones |
//! | `metrics` | `Metrics` and `Gauges`, which report through the `metrics` facade |

#![forbid(unsafe_code)]

#[doc(hidden)]
pub mod __private;
mod api;
pub mod backend;
mod changes;
mod clock;
mod editing;
mod encoding;
mod error;
mod fanout;
mod history;
mod job;
pub mod limits;
mod policy;
mod readable;
mod registry;
mod store;
mod sync;
mod time;
pub mod worker;
mod workflow;

#[cfg(feature = "tokio")]
pub use api::asynchronous::AsyncOutbox;
pub use api::listing::InspectExt;
pub use api::outbox::Outbox;
pub use api::policies::PolicyExt;
pub use api::put::StoreExt;
pub use api::steering::SteerExt;
pub use api::sweep::Batches;
pub use api::wait::Waited;
pub use backend::schema::Prefix;
pub use changes::{Mark, Wake, Watch};
pub use clock::{Clock, ManualClock, SystemClock};
pub use error::{BoxError, Error, ErrorKind, Result};
pub use fanout::delivery::{Delivery, PublishedEvent};
pub use fanout::event::{Event, Target};
pub use history::attempt::{Attempt, AttemptLog, AttemptVerdict};
pub use history::filter::HistoryFilter;
pub use history::progress::Progress;
pub use history::record::{JobOutcome, JobRecord, JobStatus};
pub use history::tally::Tally;
pub use job::headers::{Headers, set_put_hook};
pub use job::id::{DeadLetterId, DeliveryId, JobId};
pub use job::kind::{IntoKind, Kind, Priority};
pub use job::marks::Member;
pub use job::new_job::{NewJob, Receipt};
pub use job::options::OnWaiting;
pub use job::stored::{Blocker, DeadLetter, Job, JobState, QueuedJob};
pub use job::text::{ErrorText, Key, Name};
#[cfg(feature = "serde")]
pub use job::typed::TypedJob;
pub use policy::change::PolicyChange;
pub use policy::definition::{GroupLimits, Limit, Policy};
pub use policy::names::{IntoNames, Names};
pub use policy::pause::{Pause, PauseScope, Paused};
pub use policy::rate::Rate;
pub use registry::identity::{WorkerId, WorkerIdentity};
pub use registry::info::{ListedSchedule, ScheduleInfo, WorkerInfo};
pub use store::any::AnyStore;
pub use store::claim::Claim;
pub use store::cursor::{Cursor, Page, Paging};
pub use store::dead_letters::DeadLetterStore;
pub use store::filter::{DeadFilter, JobFilter};
pub use store::inspect::Inspect;
pub use store::lease::{Fenced, Lease, LeaseTtl, LeasedJob, Settlement, Token, Verdict};
pub use store::owner::Owner;
pub use store::queue::{FanoutStore, Store};
pub use store::stats::{Counts, GroupStats, KindStats, Stats};
pub use store::steer::{Cancelled, RanNow, Released, Rescheduled, Steer};
pub use store::transactor::{ReadTransaction, Transaction, Transactor};
pub use time::{Timestamp, When};
pub use workflow::definition::{Step, Workflow, WorkflowReceipt};
pub use workflow::status::{
    StepCounts, StepResult, StepState, StepStatus, WorkflowState, WorkflowStatus, WorkflowSummary,
};

/// The traits, and the few types that nearly every application names.
pub mod prelude {
    #[cfg(feature = "tokio")]
    pub use crate::AsyncOutbox;
    #[cfg(feature = "serde")]
    pub use crate::TypedJob;
    pub use crate::{
        Inspect, InspectExt, NewJob, Outbox, PolicyExt, Steer, SteerExt, Store, StoreExt,
        Transactor,
    };
}
