//! `outbox cancel`

use anyhow::{Result, bail, ensure};
use clap::ArgGroup;
use storage_core::{AnyStore, Cancelled, JobFilter, JobId, JobState, Key, Name, Outbox, QueuedJob};

use super::show::not_in_queue;
use super::sweep::{Sweep, count_for_terminal};
use super::{consent, list, paging};
use crate::exit::Usage;
use crate::output::{self, say, text};

const CANCEL: Sweep = Sweep {
    doing: "cancelling",
    done: "cancelled",
    noun: "job",
};

/// Remove a job from the queue, or all that match and are not running
#[derive(Debug, clap::Args)]
#[command(group(ArgGroup::new("which").required(true).multiple(true).args(["id", "name", "group"])))]
#[command(after_help = "\
Examples:
  outbox cancel \"$id\"
  outbox cancel \"$id\" --force
  outbox cancel --name email.send --group acme --yes")]
pub(crate) struct Cancel {
    /// The job's id
    #[arg(conflicts_with_all = ["name", "group", "json"])]
    id: Option<JobId>,

    /// With an id, remove it even if it is running; its worker finds out when it next extends the
    /// lease
    #[arg(long, conflicts_with_all = ["name", "group"])]
    force: bool,

    /// Only jobs with this name; may be repeated, for any of them
    #[arg(long)]
    name: Vec<Name>,

    /// Only this group; may be repeated, for any of them
    #[arg(long)]
    group: Vec<Key>,

    /// Do not ask; needed with a filter, unless on a terminal
    #[arg(long, short)]
    yes: bool,

    /// With a filter, print {"cancelled"}
    #[arg(long)]
    json: bool,
}

impl Cancel {
    pub(super) fn run(self, store: &AnyStore) -> Result<()> {
        let Some(id) = self.id else {
            return self.cancel_matching(store);
        };
        match store.cancel(id, self.force)? {
            Cancelled::Removed => say(format!("cancelled {id}")),
            Cancelled::Running => bail!("job {id} is running; add --force to remove it anyway"),
            _ => bail!(not_in_queue(store, id)),
        }
    }

    fn cancel_matching(&self, store: &AnyStore) -> Result<()> {
        ensure!(
            self.yes || consent::can_ask(),
            Usage("a cancel cannot be undone, and there is no terminal to ask on; add --yes")
        );
        // This fixes the cutoff, so a job that is put while the question is open is kept.
        let batches = self.filters().map(|filter| store.cancel_all(filter));
        let batches = batches.collect::<Result<Vec<_>, _>>()?;
        let is_taken = |queued: &QueuedJob| queued.state != JobState::Processing;
        let expected = count_for_terminal(store, self.filters().map(list::fetch), is_taken)?;
        if let Some(jobs @ 1..) = expected.filter(|_| !self.yes) {
            let question = format!("Cancel {} for good?", text::count(jobs, CANCEL.noun));
            ensure!(consent::ask(&question)?, "nothing was cancelled");
        }
        CANCEL.run(batches.into_iter().flatten(), expected, self.json)?;

        if let running @ 1.. = self.count_running(store)? {
            let jobs = text::count(running, "running job");
            output::note(format!(
                "note: {jobs} left; `outbox cancel ID --force` removes one"
            ));
        }
        Ok(())
    }

    /// One for each name with each group. No job matches two of them.
    fn filters(&self) -> impl Iterator<Item = JobFilter> {
        each_or_any(&self.name).into_iter().flat_map(|name| {
            each_or_any(&self.group).into_iter().map(move |group| {
                let mut filter = JobFilter::all();
                (filter.name, filter.group) = (name.clone(), group);
                filter
            })
        })
    }

    fn count_running(&self, store: &AnyStore) -> Result<u64> {
        let mut running = 0;
        for filter in self.filters() {
            let fetch = list::fetch(filter.state(JobState::Processing));
            paging::walk(store, None, usize::MAX, fetch, |_, _, _| {
                running += 1;
                Ok(())
            })?;
        }
        Ok(running)
    }
}

/// Each of `values` once, or if there are none, the `None` that matches any.
fn each_or_any<T: Clone + Ord>(values: &[T]) -> Vec<Option<T>> {
    let mut each = Vec::from_iter(values.iter().cloned().map(Some));
    each.extend(values.is_empty().then_some(None));
    each.sort();
    each.dedup();
    each
}
