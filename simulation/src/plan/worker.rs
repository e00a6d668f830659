//! A worker's settings.

use std::time::Duration;

use storage_core::worker::{BatchLimits, Until};

use super::{FOR_EVER, ms};

/// The kind of the deliveries of a published event.
pub(crate) const DELIVERY: &str = "fanout.hook.placed";

/// The kind of a schedule's jobs.
pub(crate) const TICK: &str = "tick";

/// A kind that no worker has a route for.
pub(crate) const UNHANDLED: &str = "unhandled";

#[derive(Clone, Debug)]
pub(crate) struct WorkerPlan {
    pub(crate) routes: Vec<RoutePlan>,
    pub(crate) housekeeping: Vec<Housekeeping>,
    pub(crate) concurrency: usize,
    pub(crate) batch: usize,
    /// In place of `batch`.
    pub(crate) has_auto_batch: bool,
    /// How many more handlers it has, for kinds that never get a job.
    pub(crate) idle_kinds: usize,
    pub(crate) lease: Duration,
    pub(crate) poll: Duration,
    pub(crate) grace: Duration,
    pub(crate) max_lapses: u32,
    pub(crate) until: Until,
    pub(crate) is_listed: bool,
    pub(crate) starts_at: Duration,
    /// How long after a crash or an exit a new process takes over.
    pub(crate) restarts_after: Option<Duration>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Housekeeping {
    Dispatch,
    Schedule(Duration),
    Retain(Duration),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct RoutePlan {
    pub(crate) kind: &'static str,
    pub(crate) style: Style,
    pub(crate) batch: Option<BatchLimits>,
    pub(crate) timeout: Duration,
    pub(crate) max_attempts: u32,
    pub(crate) concurrency: usize,
    pub(crate) holds_key: bool,
    /// It takes its name in any version, or a prefix with `*`, so the worker has to find the kinds
    /// in the queue.
    pub(crate) is_by_name: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Style {
    Blocking,
    Async,
    Transactional,
}

impl WorkerPlan {
    /// A worker that never polls, so that a missing wake-up shows.
    pub(crate) fn new(routes: impl IntoIterator<Item = RoutePlan>) -> Self {
        Self {
            routes: routes.into_iter().collect(),
            housekeeping: Vec::new(),
            concurrency: 1,
            batch: 1,
            has_auto_batch: false,
            idle_kinds: 0,
            lease: ms(300_000),
            poll: FOR_EVER,
            grace: ms(30_000),
            max_lapses: 5,
            until: Until::Drained,
            is_listed: false,
            starts_at: Duration::ZERO,
            restarts_after: None,
        }
    }

    pub(crate) fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    pub(crate) fn route(&self, kind: &str) -> Option<&RoutePlan> {
        self.routes.iter().find(|route| route.takes(kind))
    }
}

impl RoutePlan {
    pub(crate) fn new(kind: &'static str, style: Style) -> Self {
        Self {
            kind,
            style,
            batch: None,
            timeout: ms(30_000),
            max_attempts: 3,
            concurrency: usize::MAX,
            holds_key: false,
            is_by_name: false,
        }
    }

    pub(crate) fn takes(&self, kind: &str) -> bool {
        match self.kind.strip_suffix('*') {
            Some(prefix) => kind.starts_with(prefix),
            None => kind == self.kind,
        }
    }

    pub(crate) fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }
}
