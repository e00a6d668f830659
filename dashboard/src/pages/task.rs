//! The progress of a long action.

use askama::Template;

use super::Page;
use crate::actions::Progress;
use crate::http::{Problem, Visit};
use crate::view::text;

#[derive(Template)]
#[template(path = "pages/task.html")]
struct Task<'a> {
    visit: &'a Visit<'a>,
    task: Progress,
}

pub(super) fn show(visit: &Visit<'_>) -> Result<Page, Problem> {
    let id = visit.params.require("id")?;
    let task = visit.app.tasks.progress(id, visit.store)?.ok_or_else(|| {
        let why = "this server does not know that action. It may have restarted, or another \
                   replica may be running it. The log says how it ended";
        Problem::NotFound(why.to_owned())
    })?;
    if task.result.is_none() {
        visit.await_more();
    }
    Page::new(task.title(), &Task { visit, task })
}
