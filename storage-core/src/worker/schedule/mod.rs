//! Jobs that recur.

#[cfg(feature = "cron")]
mod cron;
mod definition;
mod keys;
mod marker;
mod release_1;
mod scheduler;

pub use definition::Schedule;
pub(crate) use keys::TICK_KEY_AGE;
pub(crate) use marker::{marker_kind, run_request};
pub(crate) use scheduler::Scheduler;
