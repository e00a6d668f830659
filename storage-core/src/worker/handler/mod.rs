//! The kinds of handler, behind the one type that drivers know.

mod batch;
mod route;
mod runner;
mod transactional;

pub(crate) use route::{Decode, Overrides};
pub use route::{IntoRoute, Payload, Route};
#[cfg(feature = "tokio")]
pub(crate) use runner::AsyncFn;
pub(crate) use runner::Runner;
pub(crate) use transactional::Permits;
