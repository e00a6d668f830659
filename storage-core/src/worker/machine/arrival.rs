//! A job between its claim and the end of that claim's round.

use crate::worker::context::Context;
use crate::worker::kinds::KindIndex;
use crate::{Job, Lease, LeaseTtl, LeasedJob, Timestamp, Token};

#[derive(Debug)]
pub(crate) struct Arrival {
    pub(super) kind: KindIndex,
    pub(super) attempt: Context,
    pub(super) token: Token,
    /// A claim may span several cycles of fairness. This counts them, so that kinds start in turn.
    pub(super) cycle: usize,
}

impl Arrival {
    pub(super) fn new(kind: KindIndex, leased: LeasedJob, ttl: LeaseTtl, cycle: usize) -> Self {
        let claimed_at = leased.lease_end.checked_sub(ttl.get());
        Self {
            kind,
            token: leased.token,
            attempt: Context::new(leased.job, claimed_at.unwrap_or(Timestamp::MIN), ttl.get()),
            cycle,
        }
    }

    pub(super) fn job(&self) -> &Job {
        self.attempt.job()
    }

    pub(super) fn lease(&self) -> Lease {
        Lease::new(self.attempt.id(), self.token)
    }
}
