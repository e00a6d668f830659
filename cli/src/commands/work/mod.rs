//! `outbox work`

mod forwarder;
mod handler;
mod job_input;
mod process;
mod result_file;
mod shutdown;
mod system;
mod trouble;

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use storage_core::worker::{Backoff, Report, Route, Until, Worker};
use storage_core::{AnyStore, JobId};

use self::handler::Handler;
use crate::output::stderr;

/// The worker's own timeout and its drain outlast `--timeout` by this much. The handler keeps
/// `--timeout` itself, because the worker would charge every timeout to the job.
const MARGIN: Duration = Duration::from_secs(30);

/// Run a command for each job with a name
#[derive(Debug, clap::Args)]
#[command(after_help = "\
COMMAND is started directly, with no shell. It gets the payload on standard input, and
OUTBOX_JOB_ID, OUTBOX_JOB_NAME, OUTBOX_SCHEMA_VERSION, OUTBOX_ATTEMPT and OUTBOX_HEADERS in its
environment. A fan-out delivery adds OUTBOX_DELIVERY_ID, OUTBOX_EVENT_ID, OUTBOX_TARGET_ID and
OUTBOX_TARGET_SNAPSHOT. A job of a workflow adds OUTBOX_WORKFLOW and OUTBOX_STEP. To leave a result
for `outbox wait` or `outbox workflow results`, it writes the file that OUTBOX_RESULT_FILE names.

Exit 0 is done, 65 makes a dead letter, and anything else is retried. The end of its standard
error is recorded. SIGINT, SIGTERM, SIGHUP or SIGQUIT lets running commands finish; a second
signal, not counting SIGHUP, kills them and hands their jobs back.

Examples:
  outbox work email.send --concurrency 4 -- ./send-email
  outbox work thumbnail.make --until-empty -- sh -c 'cat > \"$OUTBOX_JOB_ID.txt\"'")]
pub(crate) struct Work {
    /// The name of the jobs to run
    name: String,

    /// The one schema version to run; other versions stay in the queue
    #[arg(long, value_name = "N", default_value_t = 1)]
    schema_version: u32,

    /// How many commands run at once
    #[arg(long, value_name = "N", default_value_t = 1)]
    concurrency: usize,

    /// How many jobs to reserve at a time, up to 1000
    #[arg(long, value_name = "N", default_value_t = 1)]
    batch: usize,

    /// How long this worker's jobs stay hidden if it crashes
    #[arg(long, value_name = "DURATION", value_parser = storage_core::parse_duration)]
    #[arg(default_value = "5m")]
    lease: Duration,

    /// How long a command may run before its process group is ended
    #[arg(long, value_name = "DURATION", value_parser = storage_core::parse_duration)]
    #[arg(default_value = "30s")]
    timeout: Duration,

    /// How many failed attempts make a dead letter
    #[arg(long, value_name = "N", default_value_t = 30)]
    max_attempts: u32,

    /// The longest wait after the first failure; it doubles with each
    #[arg(long, value_name = "DURATION", value_parser = storage_core::parse_duration)]
    #[arg(default_value = "1s")]
    backoff: Duration,

    /// Where the doubling stops [default: 1h, or --backoff if that is longer]
    #[arg(long, value_name = "DURATION", value_parser = storage_core::parse_duration)]
    max_backoff: Option<Duration>,

    /// Stop a job with an ordering key instead of making a dead letter, so that none overtakes it
    #[arg(long)]
    hold_key: bool,

    /// Exit when the queue has no job of this kind, waiting for retries and leases
    #[arg(long)]
    until_empty: bool,

    /// Exit when no job of this kind is available, or running here
    #[arg(long, conflicts_with = "until_empty")]
    once: bool,

    /// The program to run, and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Work {
    pub(super) fn run(self, store: AnyStore) -> Result<()> {
        let until = match (self.until_empty, self.once) {
            (true, _) => Until::Empty,
            (_, true) => Until::Idle,
            _ => Until::Drained,
        };
        ensure!(
            !self.timeout.is_zero(),
            "the timeout is 0; give a longer one"
        );
        stderr::start_queue().context("cannot start a thread for standard error")?;
        let cap = self.backoff.max(Duration::from_secs(3600));
        let handler = Arc::new(Handler::new(self.command, self.timeout)?);
        let mut route = Route::raw((self.name, self.schema_version));
        if self.hold_key {
            route = route.hold_key();
        }
        let worker = Worker::builder(store)
            .handle(route, {
                let handler = Arc::clone(&handler);
                move |_, attempt| handler.run(&attempt)
            })
            .dispatch_fanout()
            .concurrency(self.concurrency)
            .batch(self.batch)
            .lease(self.lease)
            .timeout(self.timeout.saturating_add(MARGIN))
            .drain_timeout(self.timeout.saturating_add(MARGIN))
            .max_attempts(self.max_attempts)
            .backoff(Backoff::new(self.backoff, self.max_backoff.unwrap_or(cap)))
            .until(until)
            .build()?;
        handler.serve(worker.control())?;

        let (report, handled) = (worker.run(), handler.finish());
        conclude(&report?).and(handled)
    }
}

fn conclude(report: &Report) -> Result<()> {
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
