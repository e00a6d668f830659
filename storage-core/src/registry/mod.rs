//! The list of workers, which each keeps up to date for itself. Only people and dashboards read
//! it: no lease rests on it.

pub(crate) mod identity;
pub(crate) mod info;
pub(crate) mod stored;
