//! The jobs in the queue.

use askama::Template;

use super::Page;
use crate::http::{Link, Params, Problem, Visit};
use crate::reading::{JobQuery, Listed};
use crate::view::{Badge, Fields, Pager, Shown, text};

const STATES: [&str; 5] = ["available", "processing", "scheduled", "blocked", "stopped"];

#[derive(Template)]
#[template(path = "pages/jobs.html")]
struct Jobs<'a> {
    visit: &'a Visit<'a>,
    filter: Params,
    listed: Shown<Listed>,
}

pub(super) fn show(visit: &Visit<'_>) -> Result<Page, Problem> {
    let page = Jobs {
        visit,
        filter: visit.params.only(JobQuery::FIELDS),
        listed: visit.list(JobQuery::parse(&visit.params)?)?,
    };
    Page::new("Jobs", &page)
}
