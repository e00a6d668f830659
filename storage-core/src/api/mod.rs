//! What applications call: checks and shortcuts over the backend traits, written once.

#[cfg(feature = "tokio")]
pub(crate) mod asynchronous;
mod history;
pub(crate) mod listing;
pub(crate) mod outbox;
mod pace;
pub(crate) mod policies;
pub(crate) mod put;
mod stats;
pub(crate) mod steering;
pub(crate) mod sweep;
pub(crate) mod wait;
mod workers;
mod workflows;
