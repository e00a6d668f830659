//! Limits and fairness.

pub(crate) mod claims;
pub(crate) mod drains;

use outbox::NewJob;

use crate::NAME;

fn job(group: impl std::fmt::Display) -> NewJob {
    NewJob::new(NAME, [b'x'; 100]).group(format!("tenant-{group}"))
}
