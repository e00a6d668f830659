//! NATS JetStream, on the official client.
//!
//! ```no_run
//! use relay::nats::{JetStream, async_nats};
//! use storage_core::worker::Route;
//!
//! # async fn run(store: storage_memory::MemoryStore) -> anyhow::Result<()> {
//! let client = async_nats::connect("nats://nats.example:4222").await?;
//! let sink = JetStream::new(async_nats::jetstream::new(client));
//! let worker = relay::worker(store, Route::matching("order.*"), sink).build()?;
//! worker.run_async(std::future::pending()).await?;
//! # Ok(())
//! # }
//! ```

mod headers;
mod jetstream;
mod outage;
mod streams;
mod subject;

/// The client that [`JetStream`] takes.
pub use async_nats;
pub use jetstream::JetStream;
/// For the command, which checks its argument before it connects. They are not part of the API.
#[doc(hidden)]
pub use subject::{BadSubject, check_names};
