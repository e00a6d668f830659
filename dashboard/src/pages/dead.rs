//! The dead letters: one by one, and grouped by kind and error.

use askama::Template;

use super::Page;
use crate::http::{Link, Params, Problem, Visit};
use crate::reading::{DeadQuery, ErrorGroup, ErrorGroups, ErrorsOf, Listed};
use crate::view::{Fields, Pager, Placeholder, Shown, text};

#[derive(Template)]
#[template(path = "pages/dead.html")]
struct Letters<'a> {
    visit: &'a Visit<'a>,
    filter: Params,
    listed: Shown<Listed>,
}

pub(super) fn letters(visit: &Visit<'_>) -> Result<Page, Problem> {
    let page = Letters {
        visit,
        filter: visit.params.only(DeadQuery::FIELDS),
        listed: visit.list(DeadQuery::parse(&visit.params)?)?,
    };
    Page::new("Dead letters", &page)
}

#[derive(Template)]
#[template(path = "pages/errors.html")]
struct Errors<'a> {
    visit: &'a Visit<'a>,
    filter: Params,
    found: Result<(&'a ErrorGroups, &'a [ErrorGroup], Pager), &'a Placeholder>,
}

impl Errors<'_> {
    /// The filter that finds the letters of `group`.
    fn filter_of(&self, group: &ErrorGroup) -> Params {
        (self.filter.clone())
            .with("name", group.kind.name())
            .with("version", group.kind.version())
            .with("pattern", &group.pattern)
    }
}

pub(super) fn errors(visit: &Visit<'_>) -> Result<Page, Problem> {
    let shown = visit.read(ErrorsOf(DeadQuery::parse(&visit.params)?))?;
    let found = match shown.as_deref() {
        Ok(all) => {
            let (groups, pager) = Pager::slice(visit, &all.groups)?;
            Ok((all, groups, pager))
        }
        Err(placeholder) => Err(placeholder),
    };
    let page = Errors {
        visit,
        filter: visit.params.only(DeadQuery::FIELDS),
        found,
    };
    Page::new("Dead letters", &page)
}
