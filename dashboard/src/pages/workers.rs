//! The listed workers, and their schedules.

use askama::Template;
use storage_core::{Outbox, ScheduleInfo, WorkerInfo};

use super::Page;
use crate::http::{Link, Problem, Visit};
use crate::view::{Badge, Pager, text};

/// Of a worker's kinds, and of its jobs.
const MOST_LINKED: usize = 12;

#[derive(Template)]
#[template(path = "pages/workers.html")]
struct Workers<'a> {
    visit: &'a Visit<'a>,
    workers: &'a [WorkerInfo],
    pager: Pager,
}

pub(super) fn list(visit: &Visit<'_>) -> Result<Page, Problem> {
    let workers = visit.store.workers()?;
    let (workers, pager) = Pager::slice(visit, &workers)?;
    let page = Workers {
        visit,
        workers,
        pager,
    };
    Page::new("Workers", &page)
}

#[derive(Template)]
#[template(path = "pages/schedules.html")]
struct Schedules<'a> {
    visit: &'a Visit<'a>,
    schedules: &'a [ScheduleInfo],
    pager: Pager,
}

pub(super) fn schedules(visit: &Visit<'_>) -> Result<Page, Problem> {
    let schedules = visit.store.schedules()?;
    let (schedules, pager) = Pager::slice(visit, &schedules)?;
    let page = Schedules {
        visit,
        schedules,
        pager,
    };
    Page::new("Schedules", &page)
}
