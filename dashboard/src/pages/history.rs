//! The jobs that have ended.

use askama::Template;
use storage_core::{HistoryFilter, JobOutcome, Outbox};

use super::Page;
use crate::http::{Link, Params, Problem, Visit};
use crate::reading::{Listed, PageOf, Query, keeps_history};
use crate::view::{Badge, Pager, text};

const FIELDS: &[&str] = &["name", "group", "outcome", "since", "before"];

#[derive(Template)]
#[template(path = "pages/history.html")]
struct History<'a> {
    visit: &'a Visit<'a>,
    filter: Params,
    listed: Listed,
    /// It is empty because no policy asks for it.
    is_off: bool,
}

pub(super) fn show(visit: &Visit<'_>) -> Result<Page, Problem> {
    let (params, mut filter) = (&visit.params, HistoryFilter::all());
    filter.name = params.get("name")?;
    filter.group = params.get("group")?;
    filter.outcome = params.get("outcome")?;
    filter.since = params.time("since")?;
    filter.before = params.time("before")?;
    let name = filter.name.clone();
    // Every filter of the history has an index, so this needs no cache.
    let query = PageOf {
        source: filter,
        after: params.get("after")?,
        privacy: visit.app.privacy.clone(),
    };
    let listed = query.read(visit.store)?;

    let page = History {
        visit,
        filter: params.only(FIELDS),
        is_off: listed.rows.is_empty() && !keeps_history(&visit.store.policies()?, name.as_ref()),
        listed,
    };
    Page::new("History", &page)
}
