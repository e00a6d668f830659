//! A worker's events as counters and histograms, and an outbox's state as gauges.

use std::collections::BTreeSet;
use std::time::Duration;

use metrics::{Label, counter, gauge, histogram};

use super::observer::{Observer, Outcome};
use crate::{Error, Job, JobId, Kind, Limit, Name, Stats, Verdict};

/// An [`Observer`] that reports through the `metrics` facade.
///
/// | Name | Type | Labels |
/// |---|---|---|
/// | `outbox_claimed_total` | counter | `name`, `schema_version` |
/// | `outbox_wait_seconds` | histogram, from due to claimed | the same |
/// | `outbox_outcomes_total` | counter | the same, and `outcome`: `done`, `retry`, `defer`, `release` or `dead` |
/// | `outbox_run_seconds` | histogram of handler time | the same as outcomes |
/// | `outbox_leases_lost_total` | counter | `name`, `schema_version` |
/// | `outbox_store_errors_total` | counter | `kind`, an [`ErrorKind`](crate::ErrorKind) |
///
/// [`Gauges`] has what no single worker can know.
#[derive(Clone, Copy, Debug, Default)]
pub struct Metrics;

fn labels(kind: &Kind) -> Vec<Label> {
    vec![
        Label::new("name", kind.name().to_string()),
        Label::new("schema_version", kind.version().to_string()),
    ]
}

impl Observer for Metrics {
    fn claimed(&self, job: &Job, waited: Duration) {
        counter!("outbox_claimed_total", labels(&job.kind)).increment(1);
        histogram!("outbox_wait_seconds", labels(&job.kind)).record(waited);
    }

    fn settled(&self, outcome: &Outcome<'_>) {
        let verdict = match outcome.verdict {
            Verdict::Done => "done",
            Verdict::Retry(..) => "retry",
            Verdict::Defer(_) => "defer",
            Verdict::Release => "release",
            Verdict::Dead(_) => "dead",
        };
        let mut labels = labels(outcome.kind);
        labels.push(Label::new("outcome", verdict));
        if let Some(ran_for) = outcome.ran_for {
            histogram!("outbox_run_seconds", labels.clone()).record(ran_for);
        }
        counter!("outbox_outcomes_total", labels).increment(1);
    }

    fn lease_lost(&self, _job: JobId, kind: &Kind) {
        counter!("outbox_leases_lost_total", labels(kind)).increment(1);
    }

    fn store_error(&self, error: &Error) {
        counter!("outbox_store_errors_total", "kind" => format!("{:?}", error.kind())).increment(1);
    }
}

/// Reports [`Stats`] through the `metrics` facade.
///
/// | Gauge | Labels |
/// |---|---|
/// | `outbox_live_workers` | `name`, `schema_version` |
/// | `outbox_held_jobs` | `name`, and `limit`, a [`Limit`] |
///
/// Stats count the whole queue, so take them in one process, as often as the gauges are read.
///
/// ```
/// use storage_core::prelude::*;
/// use storage_core::worker::Gauges;
/// # let store = storage_memory::MemoryStore::new();
///
/// let mut gauges = Gauges::new();
/// gauges.update(&store.stats()?);
/// # Ok::<(), storage_core::Error>(())
/// ```
#[derive(Debug, Default)]
pub struct Gauges {
    /// What the last update set. A gauge keeps its value, so each must be set to 0 once it is gone.
    kinds: BTreeSet<Kind>,
    holds: BTreeSet<(Name, Limit)>,
}

impl Gauges {
    /// Gauges that have not been set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets each gauge to what `stats` says.
    pub fn update(&mut self, stats: &Stats) {
        let live = stats.live_workers.clone().unwrap_or_default();
        let kinds = BTreeSet::from_iter(live.keys().cloned());
        for kind in self.kinds.union(&kinds) {
            let workers = live.get(kind).copied().unwrap_or(0);
            gauge!("outbox_live_workers", labels(kind)).set(workers as f64);
        }
        let holds = BTreeSet::from_iter(stats.held.keys().cloned());
        for hold @ (name, limit) in self.holds.union(&holds) {
            let jobs = stats.held.get(hold).copied().unwrap_or(0);
            gauge!("outbox_held_jobs", "name" => name.to_string(), "limit" => limit.as_str())
                .set(jobs as f64);
        }
        (self.kinds, self.holds) = (kinds, holds);
    }
}
