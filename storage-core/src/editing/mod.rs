//! What core does through a backend's [`Editor`](crate::backend::Editor).
//!
//! `put` stores jobs that have options. `follow_up` is told what became of a marked job, in the same
//! transaction, and passes that to `expiry`, `coalescing` and the workflow. `steering` is the
//! operator's side. What no event brings about is on the `agenda`, for a worker's housekeeping.
//!
//! # Locks
//!
//! A worker locks jobs first, by settling and claiming, and then workflows. So whoever has locked a
//! workflow waits for no job. A coalescing put locks its key and then the key's job, so whoever has
//! locked a job waits for no key.

pub(crate) mod agenda;
pub(crate) mod coalescing;
pub(crate) mod expiry;
pub(crate) mod follow_up;
pub(crate) mod put;
pub(crate) mod removal;
pub(crate) mod steering;
