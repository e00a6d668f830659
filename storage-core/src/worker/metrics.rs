//! A worker's events as counters and histograms.

use std::time::Duration;

use metrics::{Label, counter, histogram};

use super::observer::{Observer, Outcome};
use crate::{Error, Job, JobId, Kind, Verdict};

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
