//! `outbox list`

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use storage_core::{AnyStore, InspectExt, JobFilter, JobState, QueuedJob, ReadTransaction};

use super::flags::Filter;
use super::paging::{Fetch, Listing};

/// List the jobs in the queue, newest first
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  outbox list --name email.send --state scheduled
  outbox list --group acme --all --json")]
pub(crate) struct List {
    #[command(flatten)]
    filter: Filter,

    /// Only this state
    #[arg(long)]
    #[arg(value_parser = PossibleValuesParser::new(["available", "scheduled", "blocked", "processing"])
        .try_map(|name| name.parse::<JobState>()))]
    state: Option<JobState>,

    #[command(flatten)]
    listing: Listing,
}

impl List {
    pub(super) fn run(self, store: &AnyStore) -> Result<()> {
        let mut filter = self.filter.jobs();
        filter.state = self.state;
        self.listing.print(store, fetch(filter))
    }
}

pub(super) fn fetch(filter: JobFilter) -> impl Fetch<QueuedJob> {
    move |tx: &mut dyn ReadTransaction, paging| tx.jobs(filter.clone(), paging)
}
