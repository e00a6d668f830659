//! Limits, fairness and pauses that hold across all workers.
//!
//! Applications describe them with the types here. `stored` lays them out as records, `rules` finds
//! those that apply to a name, `usage` measures against them, and `claimer` claims within them.

mod bucket;
pub(crate) mod change;
pub(crate) mod claimer;
pub(crate) mod definition;
pub(crate) mod former;
pub(crate) mod names;
pub(crate) mod pause;
pub(crate) mod rate;
pub(crate) mod retention;
pub(crate) mod rules;
pub(crate) mod stored;
pub(crate) mod usage;
