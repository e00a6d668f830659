//! The question that comes before a destructive action, or one by filter.

use askama::Template;

use super::Page;
use crate::actions::{self, Question, STEP_FIELDS};
use crate::http::{Link, Params, Problem, Visit};
use crate::view::{Fields, Placeholder, text};

const MOST_LISTED: usize = 16;

#[derive(Template)]
#[template(path = "pages/confirm.html")]
struct Confirm<'a> {
    question: Result<Question, Placeholder>,
    about: Vec<(String, String)>,
    /// The filter leaves nothing out.
    is_about_all: bool,
    form: &'a Params,
    back: Link,
}

pub(super) fn show(visit: &Visit<'_>) -> Result<Page, Problem> {
    if !visit.may_act() {
        return Err(Problem::Forbidden("this dashboard is read-only for you"));
    }
    let form = &visit.params;
    let question = actions::parse(form)?.question(visit)?;

    let is_listed =
        |name: &str| !STEP_FIELDS.contains(&name) && name != "scope" && !name.starts_with("was_");
    let listed = form.fields().iter().filter(|(name, _)| is_listed(name));
    let show = |(name, value): &(String, String)| {
        (
            text::line(&name.replace('_', " "), 40),
            text::line(value, 300),
        )
    };
    let mut about = Vec::from_iter(listed.map(show));
    if about.len() > MOST_LISTED {
        let more = about.split_off(MOST_LISTED).len();
        about.push(("and".to_owned(), format!("{more} more")));
    }
    let title = question
        .as_ref()
        .map_or("Counting", |it| &it.title)
        .to_owned();
    let page = Confirm {
        is_about_all: form.has("scope") && about.iter().all(|(name, _)| name == "when"),
        question,
        about,
        form,
        back: actions::back(form),
    };
    Page::new(title, &page)
}
