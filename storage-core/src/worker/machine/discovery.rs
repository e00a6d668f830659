//! When a worker looks in the queue for the kinds that its routes by name or prefix take.

use std::time::Instant;

use crate::Kind;

#[derive(Debug, Default)]
pub(super) struct Discovery {
    /// When a poll must next look. `None` if every route is exact.
    pub(super) due: Option<Instant>,
    /// What the last poll found, while a round keeps the worker from changing its kinds.
    pub(super) found: Option<Vec<Kind>>,
    /// Some kinds were left out the last time, and that was reported.
    pub(super) is_over_limit: bool,
}
