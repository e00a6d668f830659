//! `outbox show`

use anyhow::{Context, Result};
use storage_core::{AnyStore, JobFilter, JobId, Key, Outbox, Owner, Paging, Transactor};

use super::find::fate;
use super::list;
use super::paging::Fetch;
use crate::content::Content;
use crate::output::Output;
use crate::output::record::Record;

/// Show everything about one job in the queue
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  outbox show \"$id\"
  outbox show --key report-2030-01 --payload > request.json")]
pub(crate) struct Show {
    /// The job's id
    #[arg(required_unless_present = "key")]
    id: Option<JobId>,

    /// Find the job by the key that it was put with
    #[arg(long, conflicts_with = "id")]
    key: Option<Key>,

    #[command(flatten)]
    view: View,
}

impl Show {
    pub(super) fn run(self, store: &AnyStore) -> Result<()> {
        let missing = || match self.id {
            Some(id) => not_in_queue(store, id),
            None => format!("the queue has no job with that key; {MAY_HAVE_ENDED}"),
        };
        let mut filter = JobFilter::all();
        (filter.id, filter.unique_key) = (self.id, self.key);
        self.view.print(store, list::fetch(filter), missing)
    }
}

const MAY_HAVE_ENDED: &str = "it may be done, cancelled, or in `outbox dead list`";

/// Says what became of the job, if that is known.
pub(super) fn not_in_queue(store: &AnyStore, id: JobId) -> String {
    match store.find_job(id) {
        Ok(Some(record)) if record.outcome().is_some() => {
            format!("the queue has no job {id}; it {}", fate(&record))
        }
        _ => format!("the queue has no job {id}; {MAY_HAVE_ENDED}"),
    }
}

// How to print one job or dead letter.
#[derive(Debug, clap::Args)]
pub(crate) struct View {
    /// Print one JSON object, as in a listing
    #[arg(long)]
    json: bool,

    /// Print only the payload, byte for byte unless on a terminal
    #[arg(long, conflicts_with = "json")]
    payload: bool,
}

impl View {
    pub(super) fn print<R: Record>(
        &self,
        store: &AnyStore,
        fetch: impl Fetch<R>,
        missing: impl FnOnce() -> String,
    ) -> Result<()> {
        let (page, now) = store.read_as(Owner::Call, |tx| {
            anyhow::Ok((fetch(tx, Paging::limit(1))?, tx.now()?))
        })?;
        let (record, cursor) = page.with_cursors().next().with_context(missing)?;
        Output::with(|out| {
            if self.json {
                record.print_json(out, cursor)
            } else if self.payload {
                out.stored_bytes(Content::of(record.job()).payload())
            } else {
                record.print_fields(out, now)
            }
        })
    }
}
