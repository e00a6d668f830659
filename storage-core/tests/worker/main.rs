//! The worker, on the memory backend.
//!
//! These test the public API and the drivers, on real threads. What must happen at a given time is
//! tested in virtual time, in the `simulation` crate. The store's clock is manual wherever it can
//! be, so no lease lapses because the machine is slow.

#![allow(clippy::unwrap_used, reason = "helpers fail as their tests do")]
#![allow(clippy::unit_arg, reason = "a handler of one line is `Ok(effect)`")]

#[cfg(feature = "tokio")]
mod asynchronous;
mod batches;
mod conveniences;
#[cfg(feature = "cron")]
mod cron;
mod drain;
mod expiry;
mod fairness;
mod fanout;
mod faults;
mod held_keys;
mod history;
mod housekeeping;
mod leases;
#[cfg(feature = "metrics")]
mod metrics;
mod mixtures;
mod options;
mod outcomes;
mod poison;
mod policies;
mod prefixes;
mod progress;
mod pruning;
mod registry;
mod rounds;
mod schedules;
mod schedules_of_release_1;
mod settings;
mod support;
mod sweeps;
mod timeouts;
mod traces;
mod transactional;
#[cfg(feature = "serde")]
mod typed;
mod waiting;
mod waking;
mod workflows;
