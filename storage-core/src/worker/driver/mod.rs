//! What carries out the machine's decisions.
//!
//! The [`Engine`] keeps the machine under one lock, which is never held across a handler, an
//! observer or a call to the store. `rounds`, `queries` and `calls` each do one kind of action.
//! `threads`, `tasks` and `inline` only choose where.

mod calls;
mod engine;
mod inline;
mod notices;
mod queries;
mod rounds;
mod status;
#[cfg(feature = "tokio")]
mod tasks;
mod threads;

#[cfg(feature = "simulation")]
pub(crate) use calls::Endings;
pub(crate) use engine::{Blueprint, Engine, SpanHook};
#[cfg(feature = "simulation")]
pub(crate) use queries::QueryResult;
