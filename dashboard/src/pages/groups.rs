//! The groups with the most jobs.

use askama::Template;
use storage_core::__private::unless_lacking;
use storage_core::{GroupStats, Key, Name, Outbox, PauseScope, Paused, limits};

use super::Page;
use crate::http::{Link, Params, Problem, Visit};
use crate::reading::GroupsOf;
use crate::view::{Badge, Pager, Placeholder, text};

#[derive(Template)]
#[template(path = "pages/groups.html")]
struct Groups<'a> {
    visit: &'a Visit<'a>,
    name: Option<Name>,
    filter: Params,
    found: Result<(&'a [GroupStats], Pager), &'a Placeholder>,
    is_cut: bool,
    pauses: Vec<Paused>,
}

impl Groups<'_> {
    /// The names of which `group` is paused.
    fn paused_names(&self, group: &Key) -> Vec<&Name> {
        let scope = PauseScope::Group(Some(group.clone()));
        let pauses = self.pauses.iter().filter(|pause| pause.scope == scope);
        pauses.map(|pause| &pause.name).collect()
    }
}

pub(super) fn show(visit: &Visit<'_>) -> Result<Page, Problem> {
    let name: Option<Name> = visit.params.get("name")?;
    let shown = visit.read(GroupsOf(name.clone()))?;
    let found = match shown.as_deref() {
        Ok(groups) => Ok(Pager::slice(visit, groups)?),
        Err(placeholder) => Err(placeholder),
    };
    let mut pauses = unless_lacking(visit.store.pauses())?.unwrap_or_default();
    pauses.retain(|pause| name.as_ref().is_none_or(|name| *name == pause.name));
    let page = Groups {
        visit,
        name,
        filter: visit.params.only(&["name"]),
        found,
        is_cut: shown.as_ref().is_ok_and(|it| it.len() == limits::PAGE_ROWS),
        pauses,
    };
    Page::new("Groups", &page)
}
