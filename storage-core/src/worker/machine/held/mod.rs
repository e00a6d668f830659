//! The jobs that a worker holds: waiting, in a slot, or ended and not yet saved.

mod jobs;
mod leases;
mod outcomes;
mod slots;
mod waiting;

pub(super) use jobs::HeldJobs;
pub(super) use leases::{HeldLease, Stage};
pub(super) use outcomes::{Cause, Unsaved};
pub(super) use slots::{CallState, Returned};
pub(super) use waiting::Batching;
