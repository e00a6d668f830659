//! What workers say of themselves.

use std::time::Duration;

use crate::{JobId, Kind, Name, Names, Timestamp, WorkerIdentity};

/// How often a worker writes its entry.
pub(crate) const HEARTBEAT: Duration = Duration::from_secs(10);

/// A worker that has been silent this long is gone.
pub(crate) const SILENCE: Duration = Duration::from_secs(30);

/// An entry names at most this many of its worker's jobs.
pub(crate) const LISTED_JOBS: usize = 100;

/// A worker, as it last described itself. It does so every 10 s.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WorkerInfo {
    /// Who and where it is.
    pub identity: WorkerIdentity,
    /// What it gave as its [`version`](crate::worker::WorkerBuilder::version).
    pub version: String,
    /// The kinds of its exact routes, sorted.
    pub kinds: Vec<Kind>,
    /// The prefixes and names that it takes in every version.
    pub names: Vec<Names>,
    /// Whether it turns events into their deliveries.
    pub dispatches_fanout: bool,
    /// The schedules that it keeps.
    pub schedules: Vec<ListedSchedule>,
    /// How many handler calls it runs at once, at most.
    pub concurrency: usize,
    /// The length of its leases.
    pub lease: Duration,
    /// How many jobs its handlers were running.
    pub running: usize,
    /// How many jobs it had leased, with those that had yet to start.
    pub held: usize,
    /// The first 100 of those, in the order of their claims.
    pub jobs: Vec<JobId>,
    /// When it first listed itself.
    pub started_at: Timestamp,
    /// When it last did.
    pub last_seen_at: Timestamp,
    /// False once it has been silent for 30 s. It has probably crashed, or cannot write.
    pub is_live: bool,
}

impl WorkerInfo {
    /// Whether it has a handler for `kind`.
    pub fn handles(&self, kind: &Kind) -> bool {
        let is_matched = self.names.iter().any(|names| names.matches(kind.name()));
        is_matched || self.kinds.binary_search(kind).is_ok()
    }
}

/// A schedule, as a worker that keeps it describes it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct ListedSchedule {
    /// Its name.
    pub name: Name,
    /// When it ticks, such as `every 5m` or `0 9 * * * in Europe/Paris`.
    pub ticks: String,
    /// The kind of its job.
    pub kind: Kind,
}

/// A schedule that a listed worker keeps.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ScheduleInfo {
    /// As the worker that started last describes it.
    pub schedule: ListedSchedule,
    /// When a worker next has to put its job. `None` if that tick was cancelled, or is paused.
    pub next_tick: Option<Timestamp>,
    /// How many live workers keep it. With none, it does not tick.
    pub live_workers: usize,
}
