//! An outbox in memory: for an application's tests, and the example for authors of backends.
//!
//! It keeps the whole contract, rollback and snapshots included, and nothing past the process.
//!
//! ```
//! use storage_core::prelude::*;
//! use storage_core::{JobFilter, ManualClock, Paging};
//! use storage_memory::MemoryStore;
//!
//! let store = MemoryStore::with_clock(ManualClock::default());
//! store.put(NewJob::new("email.send", "hello"))?;
//!
//! let jobs = store.jobs(JobFilter::all(), Paging::default())?;
//! assert_eq!(jobs.rows[0].job.payload, b"hello");
//! # Ok::<(), storage_core::Error>(())
//! ```

#![forbid(unsafe_code)]

mod dead_letters;
mod editor;
mod groups;
mod history;
mod inspect;
mod queue;
mod records;
mod state;
mod steer;
mod store;

pub use store::{MemoryReadTx, MemoryStore, MemoryTx};
