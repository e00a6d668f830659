//! Workers under faults, on one thread and in virtual time. This crate holds only tests.
//!
//! A [`plan`] says which workers there are, and what happens to them. The [`world`] plays it with
//! the real worker and the real memory backend, and leaves a [`trace`]. The [`checks`] read the
//! trace, and know nothing of how the worker is made.
//!
//! [`random_runs`] draws a plan from each seed, and [`scenarios`] are plans written by hand.
//! `CONTRIBUTING.md` says how to replay a seed.

#![cfg(test)]
#![forbid(unsafe_code)]
#![allow(clippy::unwrap_used, reason = "helpers fail as their tests do")]

mod checks;
mod plan;
mod random_runs;
mod scenarios;
mod trace;
mod world;
