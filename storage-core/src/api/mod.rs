//! What applications call: checks and shortcuts over the backend traits, written once.

#[cfg(feature = "tokio")]
pub(crate) mod asynchronous;
pub(crate) mod listing;
pub(crate) mod outbox;
pub(crate) mod put;
pub(crate) mod sweep;
