//! `outbox prune`

use std::time::Duration;

use anyhow::Result;
use storage_core::__private::parse_duration;
use storage_core::{AnyStore, Outbox};

use super::sweep::Sweep;

const PRUNE: Sweep = Sweep {
    doing: "pruning",
    done: "pruned",
    noun: "key",
};

/// Forget old unique keys and event ids, unless their jobs are queued or dead
#[derive(Debug, clap::Args)]
#[command(after_help = "\
A put that repeats a forgotten key makes a new job.

Examples:
  outbox prune --older-than 30d")]
pub(crate) struct Prune {
    /// Only keys first put at least this long ago
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    older_than: Duration,

    /// Print {"pruned"}
    #[arg(long)]
    json: bool,
}

impl Prune {
    pub(super) fn run(self, store: &AnyStore) -> Result<()> {
        PRUNE.run(store.prune_keys(self.older_than)?, None, self.json)
    }
}
