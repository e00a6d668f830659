//! Walking through a listing of any length, in little memory and with no long transaction.

use anyhow::{Result, ensure};
use storage_core::limits::PAGE_ROWS;
use storage_core::{AnyStore, Cursor, Owner, Page, Paging, ReadTransaction, Timestamp, Transactor};

use super::flags;
use crate::output::listing::{Row, Rows};
use crate::output::{self, Output};

const DEFAULT_ROWS: usize = 10;
/// What is read at a time. The bytes count only payloads; the rows bound headers and errors.
const STEP_BYTES: usize = 4 << 20;
const STEP_ROWS: usize = 250;

/// Reads one page of a listing.
pub(super) trait Fetch<R>:
    Fn(&mut dyn ReadTransaction, Paging) -> storage_core::Result<Page<R>>
{
}

impl<R, F: Fn(&mut dyn ReadTransaction, Paging) -> storage_core::Result<Page<R>>> Fetch<R> for F {}

// How much of a listing to print, and how.
#[derive(Debug, clap::Args)]
pub(crate) struct Listing {
    /// Print at most N, up to 1000 [default: 10]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,

    /// Print all that match
    #[arg(long, conflicts_with = "limit")]
    all: bool,

    /// Go on after the row with this cursor
    #[arg(long)]
    cursor: Option<Cursor>,

    /// Start with the newest from before this time
    #[arg(long, value_name = "TIME", value_parser = flags::time, conflicts_with = "cursor")]
    before: Option<Timestamp>,

    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

impl Listing {
    pub(super) fn print<R: Row>(&self, store: &AnyStore, fetch: impl Fetch<R>) -> Result<()> {
        let start = self.cursor.or(self.before.map(Cursor::before));
        let (limit, mut table, mut more) = (self.limit()?, Rows::new(), None);
        Output::with(|out| {
            more = walk(store, start, limit, fetch, |row, cursor, now| {
                if self.json {
                    row.print_json(out, cursor)
                } else {
                    table.add(out, row, now)
                }
            })?;
            if self.json { Ok(()) } else { table.print(out) }
        })?;
        if let Some(cursor) = more.filter(|_| !self.json) {
            output::note(format!("there are more: add --all, or --cursor {cursor}"));
        }
        Ok(())
    }

    fn limit(&self) -> Result<usize> {
        let limit = self.limit.filter(|&rows| rows > 0).unwrap_or(DEFAULT_ROWS);
        ensure!(
            limit <= PAGE_ROWS,
            "the page has {limit} rows; the limit is {PAGE_ROWS}, and --all has none"
        );
        Ok(if self.all { usize::MAX } else { limit })
    }
}

/// Visits up to `limit` rows, in their order and outside any transaction, with the store's time.
/// Returns where the rest begin.
pub(super) fn walk<R>(
    store: &AnyStore,
    mut after: Option<Cursor>,
    mut limit: usize,
    fetch: impl Fetch<R>,
    mut visit: impl FnMut(&R, Cursor, Timestamp) -> Result<()>,
) -> Result<Option<Cursor>> {
    loop {
        let paging = Paging::limit(STEP_ROWS.min(limit)).byte_budget(STEP_BYTES);
        let paging = paging.after(after);
        let (page, now) = store.read_as(Owner::Call, |tx| {
            anyhow::Ok((fetch(tx, paging)?, tx.now()?))
        })?;
        for (record, cursor) in page.with_cursors() {
            visit(record, cursor, now)?;
        }
        (after, limit) = (page.next, limit - page.rows.len());
        if after.is_none() || limit == 0 {
            return Ok(after);
        }
    }
}
