//! A worker's settings, checked and fixed for its run.

use std::fmt;
use std::time::Duration;

use super::backoff::Backoff;
use crate::{
    ErrorText, Job, Kind, LeaseTtl, ListedSchedule, Names, Timestamp, Verdict, When, WorkerIdentity,
};

/// When a run ends by itself. Either of the last two first waits for the housekeeping that is due,
/// such as the dispatch of events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Until {
    /// Never; only a drain ends it.
    #[default]
    Drained,
    /// When no job of its kinds is available, and none is running here.
    Idle,
    /// When the queue has no job of its kinds at all. It waits for retries and others' leases, and
    /// so for ever if one of the worker's own schedules makes such jobs.
    Empty,
}

/// When a batch handler is called: as soon as any of these is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BatchLimits {
    /// The most jobs in a call, 1 to 1,000. The handler reserves this many itself.
    pub jobs: usize,
    /// The most payload bytes in a call, unless one job alone has more.
    pub bytes: usize,
    /// How long the first job waits for others. It does not wait for those that its own ordering
    /// key holds back.
    pub wait: Duration,
}

impl BatchLimits {
    /// Joins the parts.
    pub fn new(jobs: usize, bytes: usize, wait: Duration) -> Self {
        Self { jobs, bytes, wait }
    }
}

impl Default for BatchLimits {
    /// 100 jobs, 4 MiB or 25 ms.
    fn default() -> Self {
        Self::new(100, 4 << 20, Duration::from_millis(25))
    }
}

/// How many jobs a worker reserves at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BatchSize {
    Fixed(usize),
    Auto,
}

/// How one kind's attempts are judged.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Policy {
    pub(crate) timeout: Duration,
    pub(crate) max_attempts: u32,
    pub(crate) backoff: Backoff,
    pub(crate) on_death: OnDeath,
}

/// What becomes of a job with an ordering key that fails for good.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum OnDeath {
    #[default]
    FreeKey,
    HoldKey,
}

impl Policy {
    const NEVER: When = When::At(Timestamp::MAX);

    pub(crate) fn holds_key_of(&self, job: &Job) -> bool {
        self.on_death == OnDeath::HoldKey && job.ordering_key.is_some()
    }

    /// The verdict on a `job` that has failed for good.
    pub(crate) fn fatal(&self, job: &Job, reason: ErrorText) -> Verdict {
        match self.holds_key_of(job) {
            true => Verdict::Retry(Self::NEVER, reason),
            false => Verdict::Dead(reason),
        }
    }

    /// Whether `verdict` is one by which `job` holds its key.
    pub(crate) fn stops(&self, job: &Job, verdict: &Verdict) -> bool {
        matches!(verdict, Verdict::Retry(Self::NEVER, _)) && self.holds_key_of(job)
    }
}

/// Where a handler runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Execution {
    /// On a thread, which nothing can stop from outside.
    Thread,
    /// On a thread, in the write transaction that also finishes its job.
    Transaction,
    /// As an async task, which is dropped when it is cancelled.
    #[cfg_attr(
        not(feature = "tokio"),
        allow(dead_code, reason = "only tokio has tasks")
    )]
    Task,
}

/// The jobs that a route takes. Of several that match a kind, the last in this order is the most
/// specific, since a prefix sorts before all that start with it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Selector {
    Prefix(Names),
    /// Every version of one name.
    Name(Names),
    Kind(Kind),
}

impl Selector {
    pub(crate) fn matches(&self, kind: &Kind) -> bool {
        match self {
            Self::Prefix(names) | Self::Name(names) => names.matches(kind.name()),
            Self::Kind(own) => own == kind,
        }
    }

    pub(crate) fn kind(&self) -> Option<&Kind> {
        match self {
            Self::Prefix(_) | Self::Name(_) => None,
            Self::Kind(kind) => Some(kind),
        }
    }

    pub(crate) fn names(&self) -> Option<&Names> {
        match self {
            Self::Prefix(names) | Self::Name(names) => Some(names),
            Self::Kind(_) => None,
        }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Prefix(names) | Self::Name(names) => names.fmt(f),
            Self::Kind(kind) => kind.fmt(f),
        }
    }
}

/// A position in [`Settings::routes`].
pub(crate) type RouteIndex = usize;

/// How the jobs of one route run.
#[derive(Debug)]
pub(crate) struct RouteSettings {
    pub(crate) selector: Selector,
    pub(crate) execution: Execution,
    pub(crate) policy: Policy,
    pub(crate) concurrency: usize,
    /// Present for a batch handler.
    pub(crate) batch: Option<BatchLimits>,
}

/// What a worker's entry in the list of workers says, besides its other settings.
#[derive(Debug, Default)]
pub(crate) struct Listing {
    pub(crate) version: String,
    pub(crate) dispatches_fanout: bool,
    pub(crate) schedules: Vec<ListedSchedule>,
}

#[derive(Debug)]
pub(crate) struct Settings {
    pub(crate) identity: WorkerIdentity,
    /// `None` if it does not list itself.
    pub(crate) listing: Option<Listing>,
    /// Sorted by selector.
    pub(crate) routes: Vec<RouteSettings>,
    pub(crate) concurrency: usize,
    pub(crate) batch: BatchSize,
    pub(crate) lease: LeaseTtl,
    pub(crate) poll: Duration,
    pub(crate) grace: Duration,
    pub(crate) max_lapses: u32,
    pub(crate) drain_timeout: Duration,
    pub(crate) until: Until,
    /// The markers of its schedules whose jobs it also handles. Each stands for a job to come.
    pub(crate) own_markers: Vec<Kind>,
    /// Without observers, nobody needs to hear of each claim and outcome.
    pub(crate) has_observers: bool,
}

impl Settings {
    /// Its routes by name or prefix. They sort first, so their positions are those in `routes`.
    pub(crate) fn inexact_routes(&self) -> &[RouteSettings] {
        let count = self
            .routes
            .partition_point(|it| it.selector.kind().is_none());
        &self.routes[..count]
    }

    /// What its routes take in any version.
    pub(crate) fn names(&self) -> impl Iterator<Item = &Names> {
        self.inexact_routes()
            .iter()
            .filter_map(|route| route.selector.names())
    }
}
