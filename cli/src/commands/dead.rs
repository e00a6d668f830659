//! `outbox dead`

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ArgGroup;
use storage_core::__private::parse_duration;
use storage_core::{
    AnyStore, DeadFilter, DeadLetter, DeadLetterId, InspectExt, JobId, Key, Outbox, Owner,
    ReadTransaction, Transactor,
};

use super::consent;
use super::flags::Filter;
use super::paging::{Fetch, Listing};
use super::show::View;
use super::sweep::{Sweep, count_for_terminal};
use crate::exit::Usage;
use crate::output::{self, text};

pub(super) const REPLAY: Sweep = Sweep {
    doing: "replaying",
    done: "replayed",
    noun: "dead letter",
};
const PURGE: Sweep = Sweep {
    doing: "purging",
    done: "purged",
    ..REPLAY
};

/// List, show, replay or purge the jobs that failed for good
#[derive(Debug, clap::Subcommand)]
#[command(after_help = "\
Examples:
  outbox dead list
  outbox dead replay --name email.send
  outbox dead purge --older-than 30d --yes")]
pub(crate) enum Dead {
    /// List dead letters, newest first
    #[command(after_help = "\
Examples:
  outbox dead list --name email.send
  outbox dead list --all --json")]
    List {
        #[command(flatten)]
        filter: AgedFilter,
        #[command(flatten)]
        listing: Listing,
    },

    /// Show everything about one dead letter
    #[command(after_help = "\
Examples:
  outbox dead show \"$id\"
  outbox dead show --key report-2030-01")]
    Show {
        /// The dead letter's id, or its job's
        #[arg(required_unless_present = "key")]
        id: Option<DeadLetterId>,
        /// Find it by the key that its job was put with
        #[arg(long, conflicts_with = "id")]
        key: Option<Key>,
        #[command(flatten)]
        view: View,
    },

    /// Put dead letters' jobs back in the queue, due now and with no attempts
    #[command(after_help = "\
Examples:
  outbox dead replay \"$id\"
  outbox dead replay --key report-2030-01
  outbox dead replay --name email.send --group acme
  outbox dead replay --all")]
    Replay(Choice),

    /// Delete dead letters for good
    #[command(after_help = "\
Examples:
  outbox dead purge \"$id\"
  outbox dead purge --name email.send
  outbox dead purge --older-than 30d --yes")]
    Purge {
        #[command(flatten)]
        choice: Choice,
        /// Do not ask; needed with a filter or --all, unless on a terminal
        #[arg(long, short)]
        yes: bool,
    },
}

#[derive(Debug, clap::Args)]
pub(crate) struct AgedFilter {
    #[command(flatten)]
    filter: Filter,

    /// Only those that died at least this long ago, such as 30d
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    older_than: Option<Duration>,
}

const FILTERS: [&str; 5] = ["name", "group", "ordering_key", "older_than", "all"];

// Which dead letters to replay or purge. Choosing none is a mistake, and never means all.
#[derive(Debug, clap::Args)]
#[command(group(ArgGroup::new("which").required(true).multiple(true).args(["ids", "key"]).args(FILTERS)))]
pub(crate) struct Choice {
    /// Ids of dead letters, or of their jobs
    #[arg(value_name = "ID", conflicts_with_all = FILTERS, conflicts_with = "schema_version")]
    ids: Vec<DeadLetterId>,

    /// The one whose job was put with this key
    #[arg(long, conflicts_with_all = FILTERS, conflicts_with_all = ["ids", "schema_version"])]
    key: Option<Key>,

    #[command(flatten)]
    filter: AgedFilter,

    /// All that match, or with no filter, every dead letter
    #[arg(long)]
    all: bool,

    /// Print the count as a JSON object
    #[arg(long)]
    json: bool,
}

impl Dead {
    pub(super) fn run(self, store: &AnyStore) -> Result<()> {
        match self {
            Self::List { filter, listing } => listing.print(store, fetch(filter.into())),
            Self::Show { id, key, view } => {
                let id = match key {
                    Some(key) => resolve_key(store, &key)?,
                    None => id.context(Usage("give an id, or --key"))?,
                };
                let letter = DeadFilter::one(resolve(store, id)?);
                view.print(store, fetch(letter), || no_such(&[id]))
            }
            Self::Replay(choice) if choice.is_filter() => replay_matching(store, choice),
            Self::Replay(choice) => {
                choice.each_id(store, REPLAY, |id| Ok(store.replay(id)?.is_some()))
            }
            Self::Purge { choice, yes } if choice.is_filter() => purge_matching(store, choice, yes),
            Self::Purge { choice, .. } => choice.each_id(store, PURGE, |id| store.purge(id)),
        }
    }
}

impl From<AgedFilter> for DeadFilter {
    fn from(AgedFilter { filter, older_than }: AgedFilter) -> Self {
        let filter = filter.dead_letters();
        older_than.into_iter().fold(filter, Self::older_than)
    }
}

impl Choice {
    fn is_filter(&self) -> bool {
        self.ids.is_empty() && self.key.is_none()
    }

    /// An unknown id does not stop the others, but fails the command.
    fn each_id(
        mut self,
        store: &AnyStore,
        sweep: Sweep,
        take: impl Fn(DeadLetterId) -> storage_core::Result<bool>,
    ) -> Result<()> {
        if let Some(key) = &self.key {
            self.ids.push(resolve_key(store, key)?);
        }
        let mut missing = Vec::new();
        let batches = self.ids.iter().map(|&id| {
            let found = take(resolve(store, id)?)?;
            missing.extend((!found).then_some(id));
            Ok(usize::from(found))
        });
        let swept = sweep.run(batches, Some(self.ids.len() as u64), self.json);
        output::conclude(swept, (!missing.is_empty()).then(|| no_such(&missing)))
    }
}

/// The dead letter of the job `id`, if that is a dead job's id, and otherwise `id` itself.
fn resolve(store: &AnyStore, id: DeadLetterId) -> storage_core::Result<DeadLetterId> {
    let job = JobId::from_u128(id.as_u128());
    let letter = store.read_as(Owner::Call, |tx| tx.dead_letter_of(job))?;
    Ok(letter.map_or(id, |letter| letter.id))
}

fn resolve_key(store: &AnyStore, key: &Key) -> Result<DeadLetterId> {
    let letter = store.dead_letter_by_key(key.as_str())?;
    letter.map(|letter| letter.id).with_context(|| {
        format!(
            "no dead letter has the key {key:?}; its job may be queued or done, or the key forgotten"
        )
    })
}

fn replay_matching(store: &AnyStore, choice: Choice) -> Result<()> {
    let filter = DeadFilter::from(choice.filter);
    let batches = store.replay_all(filter.clone())?;
    REPLAY.run(batches, count(store, filter)?, choice.json)
}

fn purge_matching(store: &AnyStore, choice: Choice, yes: bool) -> Result<()> {
    ensure!(
        yes || consent::can_ask(),
        Usage("a purge cannot be undone, and there is no terminal to ask on; add --yes")
    );
    let filter = DeadFilter::from(choice.filter);
    // This fixes the cutoff, so a job that dies while the question is open is kept.
    let batches = store.purge_all(filter.clone())?;
    let expected = count(store, filter)?;
    if let Some(letters @ 1..) = expected.filter(|_| !yes) {
        let question = format!("Delete {} for good?", text::count(letters, PURGE.noun));
        ensure!(consent::ask(&question)?, "nothing was purged");
    }
    PURGE.run(batches, expected, choice.json)
}

fn count(store: &AnyStore, filter: DeadFilter) -> Result<Option<u64>> {
    count_for_terminal(store, [fetch(filter)], |_| true)
}

fn fetch(filter: DeadFilter) -> impl Fetch<DeadLetter> {
    move |tx: &mut dyn ReadTransaction, paging| tx.dead_letters(filter.clone(), paging)
}

fn no_such(ids: &[DeadLetterId]) -> String {
    let ids: Vec<_> = ids.iter().map(ToString::to_string).collect();
    format!(
        "there is no dead letter {}; give an id from `outbox dead list`, or that of a dead job",
        ids.join(" or ")
    )
}
