//! Passes an outbox's jobs on to another system, at least once and in the order of their keys.
//!
//! A relay is a [`worker()`] whose handler is a [`Sink`]. Two come with it, each behind a feature:
//!
//! | Feature | Sink |
//! |---|---|
//! | `http` | `http::Webhooks` posts requests that are signed by the Standard Webhooks specification |
//! | `nats` | `nats::JetStream` publishes to NATS JetStream |
//!
//! ```
//! use relay::{Message, Sink};
//! use storage_core::prelude::*;
//! use storage_core::worker::{HandlerResult, Route};
//! # let store = storage_memory::MemoryStore::new();
//!
//! struct Print;
//!
//! impl Sink for Print {
//!     async fn send(&self, message: Message) -> HandlerResult {
//!         println!("{} {}", message.id(), message.name());
//!         Ok(())
//!     }
//! }
//!
//! store.put(NewJob::new("order.placed", r#"{"order":17}"#))?;
//! let mut worker = relay::worker(store, Route::matching("order.*"), Print).build()?;
//! assert_eq!(worker.run_due()?.done, 1);
//! # Ok::<(), storage_core::Error>(())
//! ```

#![forbid(unsafe_code)]

#[cfg(feature = "http")]
pub mod http;
mod message;
#[cfg(feature = "nats")]
pub mod nats;
mod settings;
mod sink;
mod worker;

pub use message::Message;
pub use settings::{Sending, Settings};
pub use sink::Sink;
pub use worker::{worker, worker_with};
