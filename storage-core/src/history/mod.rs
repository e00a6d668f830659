//! What became of jobs.
//!
//! `record`, `attempt`, `progress`, `tally` and `filter` are what applications see. `stored` lays a
//! record out as bytes. `recorder` writes it, for the worker and for `backend::history`,
//! and `pruner` deletes it.

pub(crate) mod attempt;
pub(crate) mod filter;
pub(crate) mod progress;
pub(crate) mod pruner;
pub(crate) mod record;
pub(crate) mod recorder;
pub(crate) mod stored;
pub(crate) mod tally;
