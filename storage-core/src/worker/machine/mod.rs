//! Every decision of a worker, as a state machine with no clock, thread, lock or store call.
//!
//! A driver tells the [`Machine`] what happened and when (`on_*`), asks it what to do (`next_*`,
//! `begin_round`), and does that. There are three things to do:
//!
//! - a **call** runs a handler;
//! - a **round** settles, extends and claims in one write transaction;
//! - a **query** is a poll, which reads when there is next work, a step of housekeeping, or an
//!   update of the worker's status.
//!
//! Any number of calls can be under way, beside one round and one query. `docs/architecture.md`
//! has the states as diagrams.

mod agenda;
mod arrival;
mod availability;
mod discovery;
mod fairness;
mod held;
mod housekeeping;
mod isolation;
mod narrowing;
mod notice;
mod phase;
mod policies;
mod polling;
mod renewal;
mod reserve;
mod round;
mod state;
mod status;
mod store_backoff;
mod supply;
mod transitions;
mod verdict;

pub(crate) use discovery::QueuedKinds;
pub(crate) use housekeeping::{Found, Need, TaskResult, TaskSpec};
pub(crate) use narrowing::KindList;
pub(crate) use notice::Notice;
pub(crate) use phase::Mode;
pub(crate) use policies::{PauseRequest, RulesSeen};
pub(crate) use polling::{PollRequest, PollResult, Query};
pub(crate) use round::{Answer, Statement};
pub(crate) use state::Machine;
pub(crate) use status::{Entry, Load, Status};
