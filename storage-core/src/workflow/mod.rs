//! Workflows: steps of jobs, each of which waits for the steps before it.
//!
//! `definition` and `status` are what applications see. `stored` lays a workflow out as records, and
//! `ledger` holds those that one transaction changes. `rules` says what follows from a step's
//! counts. The rest are the things that happen to a workflow: it is `put`, its `members` end, its
//! waiting jobs `advance`, an operator is `steering` it, and housekeeping does its `upkeep`.
//!
//! Every member is a job in the queue from the start. One that must wait has a
//! [hold](crate::backend::Hold), which release 1 respects too.

pub(crate) mod advance;
pub(crate) mod definition;
pub(crate) mod ledger;
pub(crate) mod members;
pub(crate) mod put;
pub(crate) mod reading;
mod rules;
pub(crate) mod status;
pub(crate) mod steering;
mod stored;
pub(crate) mod upkeep;

pub(crate) use stored::unless_damaged;
