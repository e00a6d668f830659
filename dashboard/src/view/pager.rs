//! Links to the other pages of a list.

use askama::Template;
use storage_core::Cursor;

use super::text;
use crate::http::{Link, Problem, Visit};

const ROWS: usize = 100;

#[derive(Debug, Template)]
#[template(path = "parts/pager.html")]
pub(crate) struct Pager {
    place: String,
    earlier: Option<(&'static str, Link)>,
    later: Option<(&'static str, Link)>,
}

impl Pager {
    /// For a listing of the store, which only goes from the newest to the oldest.
    pub(crate) fn by_cursor(visit: &Visit<'_>, next: &Option<Cursor>) -> Self {
        let newest = ("Newest", visit.here().with("after", ""));
        Self {
            place: String::new(),
            earlier: visit.params.has("after").then_some(newest),
            later: next.map(|next| ("Older", visit.here().with("after", next))),
        }
    }

    /// For a list that was read whole. It returns the part of `items` that the URL asks for.
    pub(crate) fn slice<'a, T>(
        visit: &Visit<'_>,
        items: &'a [T],
    ) -> Result<(&'a [T], Self), Problem> {
        let last_page = items.len().saturating_sub(1) / ROWS * ROWS;
        let from = visit.params.get("from")?.unwrap_or(0).min(last_page);
        let to = items.len().min(from + ROWS);
        let page = |label, from: usize| (label, visit.here().with("from", from));
        let [first, last, all] = [from + 1, to, items.len()].map(text::number);
        let pager = Self {
            place: format!("{first}–{last} of {all}"),
            earlier: (from > 0).then(|| page("Previous", from.saturating_sub(ROWS))),
            later: (to < items.len()).then(|| page("Next", to)),
        };
        Ok((&items[from..to], pager))
    }
}
