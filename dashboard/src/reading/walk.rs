//! Going through a listing a page at a time, for what the store cannot filter or count itself.

use std::ops::ControlFlow;
use std::time::Duration;

use storage_core::{AnyStore, Cursor, Job, Page, Paging, Result, Timestamp, limits};

/// A walk stops after this many rows, or this many bytes of payloads.
const MOST_ROWS: u64 = 1_000_000;
const MOST_BYTES: usize = 1 << 30;
/// What one page may hold of payloads, beyond its last row.
const PAGE_BYTES: usize = 8 << 20;

/// A listing with a filter, of which the store applies one part and `keeps` the rest.
pub(crate) trait Source {
    type Item;

    fn fetch(&self, store: &AnyStore, paging: Paging) -> Result<Page<Self::Item>>;

    fn keeps(&self, _item: &Self::Item) -> bool {
        true
    }

    fn job(item: &Self::Item) -> &Job;

    fn page(
        &self,
        store: &AnyStore,
        rows: usize,
        after: Option<Cursor>,
    ) -> Result<Page<Self::Item>> {
        let paging = Paging::limit(rows).byte_budget(PAGE_BYTES).after(after);
        let mut page = self.fetch(store, paging)?;
        // A row with a damaged id can be listed again and again.
        page.next = page.next.filter(|next| Some(*next) != after);
        Ok(page)
    }
}

/// Where the rows from `time` and earlier begin.
pub(crate) fn through(time: Timestamp) -> Cursor {
    Cursor::before(time.saturating_add(Duration::from_millis(1)))
}

pub(crate) struct Walked {
    /// How many rows it has looked at, kept or not.
    pub(crate) rows: u64,
    /// Where it would go on, if it stopped before the end.
    pub(crate) rest: Option<Cursor>,
}

/// Visits the items that `source` keeps, newest first. Its first page has `first_page` rows.
pub(crate) fn walk<S: Source>(
    store: &AnyStore,
    source: &S,
    (mut after, first_page): (Option<Cursor>, usize),
    mut visit: impl FnMut(&S::Item) -> ControlFlow<()>,
) -> Result<Walked> {
    let (mut rows, mut bytes, mut size) = (0, 0, first_page);
    loop {
        let page = source.page(store, size, after)?;
        for (index, (item, cursor)) in page.with_cursors().enumerate() {
            (rows, bytes) = (rows + 1, bytes + S::job(item).payload.len());
            if source.keeps(item) && visit(item).is_break() {
                let is_last = index + 1 == page.rows.len() && page.next.is_none();
                let rest = (!is_last).then_some(cursor);
                return Ok(Walked { rows, rest });
            }
        }
        (after, size) = (page.next, limits::PAGE_ROWS);
        if after.is_none() || rows >= MOST_ROWS || bytes >= MOST_BYTES {
            return Ok(Walked { rows, rest: after });
        }
    }
}
