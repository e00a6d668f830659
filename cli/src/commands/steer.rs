//! `outbox cancel` and `run-now`

use anyhow::{Result, bail};
use storage_core::{AnyStore, Cancelled, JobId, Outbox, RanNow};

use super::show::not_in_queue;
use crate::output::say;

/// Remove a job from the queue
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  outbox cancel \"$id\"
  outbox cancel \"$id\" --force")]
pub(crate) struct Cancel {
    /// The job's id
    id: JobId,

    /// Remove it even if it is running; its worker finds out when it next extends the lease
    #[arg(long)]
    force: bool,
}

impl Cancel {
    pub(super) fn run(self, store: &AnyStore) -> Result<()> {
        let Self { id, force } = self;
        match store.cancel(id, force)? {
            Cancelled::Removed => say(format!("cancelled {id}")),
            Cancelled::Running => bail!("job {id} is running; add --force to remove it anyway"),
            _ => bail!(not_in_queue(store, id)),
        }
    }
}

/// Make a scheduled job due; it still waits for older jobs of its ordering key
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  outbox run-now \"$id\"")]
pub(crate) struct RunNow {
    /// The job's id
    id: JobId,
}

impl RunNow {
    pub(super) fn run(self, store: &AnyStore) -> Result<()> {
        let Self { id } = self;
        match store.run_now(id)? {
            RanNow::Due => say(format!("{id} is due")),
            RanNow::Running => bail!("job {id} is running already"),
            _ => bail!(not_in_queue(store, id)),
        }
    }
}
