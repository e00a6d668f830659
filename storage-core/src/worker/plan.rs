//! A worker's settings, checked and fixed for its run.

use std::time::{Duration, Instant};

use super::handler::Runner;
use super::{Backoff, BatchLimits, Observer};
use crate::sync::after;
use crate::{Job, Kind, LeaseTtl};

/// When a run ends by itself. Either of the last two first waits for due events to be dispatched,
/// if the worker dispatches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Until {
    /// Never; only a drain ends it.
    #[default]
    Drained,
    /// When no job of its kinds is available, and none is running here.
    Idle,
    /// When the queue has no job of its kinds at all. It waits for retries and others' leases.
    Empty,
}

/// How one kind's attempts are judged.
#[derive(Clone, Copy, Debug)]
pub(super) struct Policy {
    pub(super) timeout: Duration,
    pub(super) max_attempts: u32,
    pub(super) backoff: Backoff,
}

/// One kind, and all about how it runs. The engine names a lane by its index.
pub(super) struct Lane {
    pub(super) kind: Kind,
    pub(super) runner: Runner,
    pub(super) policy: Policy,
    pub(super) concurrency: usize,
    /// Present for a batch handler.
    pub(super) batch: Option<BatchLimits>,
}

pub(super) type SpanHook = Box<dyn Fn(&Job, &tracing::Span) + Send + Sync>;

pub(super) struct Plan {
    /// Sorted by kind.
    pub(super) lanes: Vec<Lane>,
    pub(super) concurrency: usize,
    pub(super) batch: usize,
    pub(super) lease: LeaseTtl,
    pub(super) poll: Duration,
    pub(super) grace: Duration,
    pub(super) max_lapses: u32,
    pub(super) drain_timeout: Duration,
    pub(super) until: Until,
    pub(super) has_chores: bool,
    pub(super) observers: Vec<Box<dyn Observer>>,
    pub(super) span_hook: Option<SpanHook>,
}

impl Plan {
    pub(super) fn lane_of(&self, kind: &Kind) -> Option<usize> {
        self.lanes.binary_search_by(|lane| lane.kind.cmp(kind)).ok()
    }

    /// When leases that were taken or extended at `began` may run out.
    pub(super) fn lease_end(&self, began: Instant) -> Instant {
        after(began, self.lease.get())
    }

    /// When to extend them.
    pub(super) fn extend_time(&self, began: Instant) -> Instant {
        after(began, self.lease.get() / 3)
    }

    pub(super) fn observe(&self, tell: impl Fn(&dyn Observer)) {
        self.observers.iter().for_each(|observer| tell(&**observer));
    }
}
