//! The pages. Each reads what it needs and fills its template in `templates/pages`.

mod confirm;
mod dead;
mod download;
mod groups;
mod history;
mod job;
mod jobs;
mod overview;
mod policies;
mod search;
mod task;
mod wait;
mod workers;
mod workflows;

use askama::Template;

pub(crate) use self::download::download;
use crate::http::{Link, Problem, Visit};
use crate::view::{Pace, Placeholder, text};

pub(crate) enum Page {
    Drawn { title: String, body: String },
    Elsewhere(Link),
}

impl Page {
    fn new(title: impl Into<String>, template: &impl Template) -> Result<Self, Problem> {
        Ok(Self::Drawn {
            title: title.into(),
            body: template.render()?,
        })
    }
}

type Show = fn(&Visit<'_>) -> Result<Page, Problem>;

pub(crate) struct Route {
    pub(crate) path: &'static str,
    /// The path of the entry that it marks in the navigation.
    pub(crate) section: &'static str,
    pub(crate) pace: Pace,
    pub(crate) show: Show,
}

const fn route(path: &'static str, section: &'static str, pace: Pace, show: Show) -> Route {
    Route {
        path,
        section,
        pace,
        show,
    }
}

/// The first is the front page.
pub(crate) static ROUTES: &[Route] = &[
    route("overview", "overview", Pace::Live, overview::show),
    route("jobs", "jobs", Pace::Live, jobs::show),
    route("job", "jobs", Pace::Live, job::show),
    route("dead", "dead", Pace::Live, dead::letters),
    route("errors", "dead", Pace::Live, dead::errors),
    route("history", "history", Pace::Live, history::show),
    route("workflows", "workflows", Pace::Live, workflows::list),
    route("workflow", "workflows", Pace::Live, workflows::one),
    route("groups", "groups", Pace::Live, groups::show),
    route("policies", "policies", Pace::Live, policies::list),
    route("policy", "policies", Pace::Still, policies::edit),
    route("schedules", "schedules", Pace::Live, workers::schedules),
    route("workers", "workers", Pace::Live, workers::list),
    route("search", "", Pace::Still, search::show),
    route("confirm", "", Pace::Still, confirm::show),
    route("task", "", Pace::Still, task::show),
];

#[derive(Template)]
#[template(path = "pages/problem.html")]
struct ProblemPage<'a> {
    problem: &'a Problem,
}

/// The body of the page that is shown in place of another.
pub(crate) fn problem(problem: &Problem) -> askama::Result<String> {
    match problem {
        Problem::Lacking(error) => Placeholder::Lacking(error.clone()).render(),
        _ => ProblemPage { problem }.render(),
    }
}
