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
use storage_core::AnyStore;
use storage_core::worker::{Route, Worker};

use self::handler::Handler;
#[cfg(feature = "relay")]
pub(super) use self::shutdown::obey_signals;
use super::worker_flags::{MARGIN, WorkerFlags, conclude};
use crate::output::stderr;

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

    #[command(flatten)]
    worker: WorkerFlags,

    /// The program to run, and its arguments
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

impl Work {
    pub(super) fn run(self, store: AnyStore) -> Result<()> {
        let flags = self.worker;
        ensure!(
            !flags.timeout.is_zero(),
            "the timeout is 0; give a longer one"
        );
        stderr::start_queue().context("cannot start a thread for standard error")?;
        let handler = Arc::new(Handler::new(self.command, flags.timeout)?);
        let route = flags.route(Route::raw((self.name, self.schema_version)));
        let worker = Worker::builder(store).dispatch_fanout().handle(route, {
            let handler = Arc::clone(&handler);
            move |_, attempt| handler.run(&attempt)
        });
        let worker = flags.apply(worker, Duration::from_secs(3600));
        // The handler keeps `--timeout` itself, because the worker would charge every one to the job.
        let worker = worker
            .timeout(flags.timeout.saturating_add(MARGIN))
            .build()?;
        handler.serve(worker.control())?;

        let (report, handled) = (worker.run(), handler.finish());
        conclude(&report?).and(handled)
    }
}
