//! `outbox forget`

use anyhow::{Result, ensure};
use storage_core::{AnyStore, Key, Outbox};

use crate::output::say;

/// Forget one unique key, so that the next put with it makes a new job
#[derive(Debug, clap::Args)]
#[command(after_help = "\
The key's job stays where it is, whether it is queued or dead.

Examples:
  outbox forget --key report-2030-01")]
pub(crate) struct Forget {
    /// The key that a job was put with
    #[arg(long)]
    key: Key,
}

impl Forget {
    pub(super) fn run(self, store: &AnyStore) -> Result<()> {
        let Self { key } = self;
        ensure!(
            store.forget_key(key.as_str())?,
            "the key {key:?} is not known; it was never put, or is forgotten already"
        );
        say(format!("forgot {key}"))
    }
}
