//! `outbox workers` and `schedule`

use anyhow::Result;
use storage_core::{AnyStore, Outbox, Owner, Timestamp, Transactor};

use crate::output::{Output, json, say, workers};

/// List the workers: where they run, what they take, and when they were last seen
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Each worker describes itself every 10 s, and is gone after 30 s of silence.

Examples:
  outbox workers
  outbox workers --json")]
pub(crate) struct Workers {
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

impl Workers {
    pub(super) fn run(self, store: &AnyStore) -> Result<()> {
        let (listed, now) = (store.workers()?, now(store)?);
        Output::with(|out| {
            if !self.json {
                return workers::print_workers(out, &listed, now);
            }
            (listed.iter()).try_for_each(|worker| out.json(&json::Worker::from(worker)))
        })
    }
}

/// List the workers' schedules, or ask for an extra run of one
#[derive(Debug, clap::Subcommand)]
#[command(after_help = "Examples:\n  outbox schedule list\n  outbox schedule run nightly-report")]
pub(crate) enum Schedule {
    /// List the schedules that workers keep, each with its next tick
    #[command(after_help = "Examples:\n  outbox schedule list\n  outbox schedule list --json")]
    List {
        /// Print one JSON object a line
        #[arg(long)]
        json: bool,
    },

    /// Have a worker put the schedule's job now; its ticks stay as they are
    #[command(after_help = "Examples:\n  outbox schedule run nightly-report")]
    Run {
        /// The schedule's name
        name: String,
    },
}

impl Schedule {
    pub(super) fn run(self, store: &AnyStore) -> Result<()> {
        match self {
            Self::List { json } => {
                let (schedules, now) = (store.schedules()?, now(store)?);
                Output::with(|out| {
                    if !json {
                        return workers::print_schedules(out, &schedules, now);
                    }
                    (schedules.iter()).try_for_each(|it| out.json(&json::Schedule::from(it)))
                })
            }
            Self::Run { name } => {
                store.run_schedule(&name)?;
                say(format!("asked for an extra run of {name}"))
            }
        }
    }
}

fn now(store: &AnyStore) -> storage_core::Result<Timestamp> {
    store.read_as(Owner::Call, |tx| tx.now())
}
