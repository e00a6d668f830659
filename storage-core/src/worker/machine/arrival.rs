//! A job between its claim and the end of that claim's round.

use crate::worker::context::Context;
use crate::worker::settings::KindIndex;
use crate::{Job, Lease, LeasedJob, Timestamp, Token};

#[derive(Debug)]
pub(crate) struct Arrival {
    pub(super) kind: KindIndex,
    pub(super) attempt: Context,
    pub(super) token: Token,
    pub(super) lease_end: Timestamp,
    /// A claim may span several cycles of fairness. This counts them, so that kinds start in turn.
    pub(super) cycle: usize,
}

impl Arrival {
    pub(super) fn new(kind: KindIndex, leased: LeasedJob, cycle: usize) -> Self {
        Self {
            kind,
            token: leased.token,
            lease_end: leased.lease_end,
            attempt: Context::new(leased.job),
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
