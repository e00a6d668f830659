//! What `work` and `relay` share: their worker's flags, and its last words.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, ensure};
use storage_core::__private::parse_duration;
use storage_core::worker::{Backoff, Report, Route, Until, WorkerBuilder};
use storage_core::{AnyStore, JobId};

/// Time enough for an attempt that has timed out to be ended, and its outcome to be saved.
pub(super) const MARGIN: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug)]
pub(super) enum Batch {
    Jobs(usize),
    Auto,
}

impl FromStr for Batch {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == "auto" {
            return Ok(Self::Auto);
        }
        let jobs = text
            .parse()
            .map_err(|_| "give a whole number up to 1000, or `auto`")?;
        Ok(Self::Jobs(jobs))
    }
}

#[derive(Debug, clap::Args)]
pub(super) struct WorkerFlags {
    /// How many jobs run at once
    #[arg(long, value_name = "N", default_value_t = 1)]
    concurrency: usize,

    /// How many jobs to reserve at a time, up to 1000; or `auto` for about 20 ms of work
    #[arg(long, value_name = "N", default_value = "1")]
    pub(super) batch: Batch,

    /// How long this worker's jobs stay hidden if it crashes
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    #[arg(default_value = "5m")]
    lease: Duration,

    /// How long one attempt may take
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    #[arg(default_value = "30s")]
    pub(super) timeout: Duration,

    /// How many failed attempts make a dead letter
    #[arg(long, value_name = "N", default_value_t = 30)]
    max_attempts: u32,

    /// The longest wait after the first failure; it doubles with each
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    #[arg(default_value = "1s")]
    backoff: Duration,

    /// Where the doubling stops [default: 1h, or --backoff if that is longer]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    max_backoff: Option<Duration>,

    /// Stop a job with an ordering key instead of making a dead letter, so that none overtakes it
    #[arg(long)]
    hold_key: bool,

    /// How long running jobs may take after a signal [default: 30s more than --timeout]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    drain_timeout: Option<Duration>,

    /// Exit when the queue has none of these jobs, waiting for retries and leases
    #[arg(long)]
    until_empty: bool,

    /// Exit when none of these jobs is available, or running here
    #[arg(long, conflicts_with = "until_empty")]
    pub(super) once: bool,
}

impl WorkerFlags {
    pub(super) fn route<I>(&self, route: Route<I>) -> Route<I> {
        if self.hold_key {
            route.hold_key()
        } else {
            route
        }
    }

    /// `max_backoff` is the command's default for that flag.
    pub(super) fn apply(
        &self,
        worker: WorkerBuilder<AnyStore>,
        max_backoff: Duration,
    ) -> WorkerBuilder<AnyStore> {
        let until = match (self.until_empty, self.once) {
            (true, _) => Until::Empty,
            (_, true) => Until::Idle,
            _ => Until::Drained,
        };
        let max_backoff = self.max_backoff.unwrap_or(max_backoff.max(self.backoff));
        let worker = match self.batch {
            Batch::Jobs(jobs) => worker.batch(jobs),
            Batch::Auto => worker.auto_batch(),
        };
        worker
            .concurrency(self.concurrency)
            .lease(self.lease)
            .timeout(self.timeout)
            .drain_timeout(
                self.drain_timeout
                    .unwrap_or(self.timeout.saturating_add(MARGIN)),
            )
            .max_attempts(self.max_attempts)
            .backoff(Backoff::new(self.backoff, max_backoff))
            .until(until)
    }
}

pub(super) fn conclude(report: &Report) -> Result<()> {
    let Report {
        done,
        retried,
        dead,
        lost,
        ..
    } = *report;
    tracing::info!(done, retried, dead, lost, "the worker has ended");
    let left = report.still_running.iter().chain(&report.unsaved);
    let left: Vec<_> = left.map(JobId::to_string).collect();
    ensure!(
        left.is_empty(),
        "the worker was stopped; these jobs come again, at the latest when their leases end: {}",
        left.join(" ")
    );
    Ok(())
}
