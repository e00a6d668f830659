//! `outbox history`

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use storage_core::{
    AnyStore, HistoryFilter, InspectExt, JobOutcome, Key, Name, Outbox, ReadTransaction, Timestamp,
};

use super::flags;
use super::paging::Listing;
use crate::output;

/// List the jobs that have ended, the last to end first
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Only names with a history are recorded: see `outbox policy set --history`.

Examples:
  outbox history --name email.send --outcome dead
  outbox history --group acme --all --json")]
pub(crate) struct History {
    /// Only jobs with this name
    #[arg(long)]
    name: Option<Name>,

    /// Only this group
    #[arg(long)]
    group: Option<Key>,

    /// Only this outcome
    #[arg(long)]
    #[arg(value_parser = PossibleValuesParser::new(JobOutcome::ALL.iter().map(|it| it.as_str()))
        .try_map(|name| name.parse::<JobOutcome>()))]
    outcome: Option<JobOutcome>,

    /// Only jobs that ended at or after this time
    #[arg(long, value_name = "TIME", value_parser = flags::time)]
    since: Option<Timestamp>,

    #[command(flatten)]
    listing: Listing,
}

impl History {
    pub(super) fn run(self, store: &AnyStore) -> Result<()> {
        let mut filter = HistoryFilter::all();
        (filter.name, filter.group) = (self.name, self.group);
        (filter.outcome, filter.since) = (self.outcome, self.since);
        let fetch = |tx: &mut dyn ReadTransaction, paging| tx.job_history(filter.clone(), paging);
        self.listing.print(store, fetch)?;

        if !is_recorded(store, filter.name.as_ref())? {
            let names = filter.name.as_ref().map_or("*", Name::as_str);
            output::note(format!(
                "nothing is being recorded; {}",
                how_to_record(names)
            ));
        }
        Ok(())
    }
}

/// Whether `name` has a history, or with none given, any name.
pub(super) fn is_recorded(store: &AnyStore, name: Option<&Name>) -> Result<bool> {
    let mut policies = store.policies()?.into_iter();
    Ok(policies.any(|it| it.history.is_some() && name.is_none_or(|name| it.names.matches(name))))
}

pub(super) fn how_to_record(names: &str) -> String {
    let names = names.replace('\'', r"'\''");
    format!("`outbox policy set '{names}' --history 7d` keeps a history")
}
