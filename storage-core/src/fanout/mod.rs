//! One event, one job for each of its targets.
//!
//! Publishing stores a single job and pages of targets. Dispatching turns one page into delivery
//! jobs per transaction. `codec` and `groups` hold every stored layout and derived name.

pub(crate) mod codec;
pub(crate) mod delivery;
pub(crate) mod dispatch;
pub(crate) mod event;
mod groups;
