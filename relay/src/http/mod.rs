//! Webhooks, signed by the [Standard Webhooks](https://www.standardwebhooks.com) specification.
//!
//! ```no_run
//! use relay::http::{Endpoint, Webhooks};
//! use storage_core::worker::Route;
//!
//! # async fn run(store: storage_memory::MemoryStore) -> anyhow::Result<()> {
//! let secrets = std::env::var("WEBHOOK_SECRET")?.parse()?;
//! let sink = Webhooks::to(Endpoint::new("https://billing.example/hooks", secrets)?)?;
//! let worker = relay::worker(store, Route::matching("order.*"), sink).build()?;
//! worker.run_async(std::future::pending()).await?;
//! # Ok(())
//! # }
//! ```

mod client;
mod endpoint;
mod error;
mod guard;
mod headers;
mod network;
mod pauses;
mod reply;
mod secrets;
mod webhooks;

pub use endpoint::Endpoint;
pub use error::Error;
pub use network::Network;
pub use secrets::Secrets;
pub use webhooks::Webhooks;
