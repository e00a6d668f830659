//! `outbox relay`

mod http;
#[cfg(feature = "nats")]
mod nats;
#[cfg(feature = "nats")]
mod stall;

use anyhow::{Context, Result, ensure};
use clap::Arg;
use humantime::format_duration;
use relay::{Sending, Settings, Sink};
use storage_core::worker::{Route, Worker, WorkerBuilder};
use storage_core::{AnyStore, Names};

use super::work::obey_signals;
use super::worker_flags::{Batch, WorkerFlags, conclude};
use crate::database::Database;
use crate::exit::Usage;
use crate::output::stderr;

/// Pass jobs on to another system, with no code to write
#[derive(Debug, clap::Subcommand)]
#[command(after_help = "\
Examples:
  outbox relay http 'order.*' --url https://billing.example/hooks
  outbox relay http 'fanout.webhook.*'
  outbox relay nats 'order.*' --url nats://nats.example:4222")]
pub(crate) enum Relay {
    Http(http::Http),
    #[cfg(feature = "nats")]
    Nats(nats::Nats),
    /// Publish jobs to NATS JetStream; this build lacks the feature `nats`
    #[cfg(not(feature = "nats"))]
    Nats(super::lacking::Lacking),
}

impl Relay {
    pub(super) fn run(self, database: &Database) -> Result<()> {
        stderr::start_queue().context("cannot start a thread for standard error")?;
        let runtime = tokio::runtime::Runtime::new().context("cannot start the relay's threads")?;
        let entered = runtime.enter();
        let result = match self {
            Self::Http(command) => command.run(database),
            #[cfg(feature = "nats")]
            Self::Nats(command) => command.run(database, &runtime),
            #[cfg(not(feature = "nats"))]
            Self::Nats(command) => command.refuse("NATS", "nats"),
        };
        drop(entered);
        // A lookup of a name may hang, and nothing can cancel it.
        runtime.shutdown_background();
        result
    }
}

/// Which jobs a relay takes, and how.
#[derive(Debug, clap::Args)]
struct Jobs {
    /// The name of the jobs, or a prefix followed by `*`
    names: Names,

    /// Take only this schema version of the name [default: all]
    #[arg(long, value_name = "N")]
    schema_version: Option<u32>,

    #[command(flatten)]
    worker: WorkerFlags,
}

impl Jobs {
    /// A worker that sends them to `sink`.
    fn describe<S: Sink>(&self, store: AnyStore, sink: S) -> Result<WorkerBuilder<AnyStore>> {
        let route = match self.schema_version {
            None => Route::matching(&self.names),
            Some(version) => {
                let mistake = "a prefix takes every version; give one name with --schema-version";
                ensure!(!self.names.is_prefix(), Usage(mistake));
                Route::raw((self.names.text(), version))
            }
        };
        let mut settings = S::DEFAULTS;
        if let (Sending::Pipelined(_), Batch::Jobs(jobs)) = (settings.sending, self.worker.batch) {
            settings.sending = Sending::Pipelined(jobs);
        }
        let worker = relay::worker_with(store, self.worker.route(route), sink, settings);
        Ok(self.worker.apply(worker, S::DEFAULTS.max_backoff))
    }
}

fn run(worker: Worker) -> Result<()> {
    obey_signals(worker.control())?;
    conclude(&worker.run()?)
}

/// Gives one of a worker's flags the default that a sink has for it.
fn with_default(flag: Arg, defaults: Settings) -> Arg {
    let value = match flag.get_id().as_str() {
        "concurrency" => defaults.concurrency.to_string(),
        "batch" => match defaults.sending {
            Sending::Pipelined(jobs) => {
                let help = "The most jobs in a pipeline, up to 1000";
                return flag.help(help).default_value(jobs.to_string());
            }
            _ => "auto".to_owned(),
        },
        "lease" => format_duration(defaults.lease).to_string(),
        "timeout" => format_duration(defaults.timeout).to_string(),
        "max_attempts" => defaults.max_attempts.to_string(),
        "backoff" => format_duration(defaults.backoff).to_string(),
        "max_backoff" => {
            let cap = format_duration(defaults.max_backoff);
            return flag.help(format!(
                "Where the doubling stops [default: {cap}, or --backoff if that is longer]"
            ));
        }
        _ => return flag,
    };
    flag.default_value(value)
}
