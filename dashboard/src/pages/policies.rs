//! The policies and the pauses, and the forms that change them.

use askama::Template;
use storage_core::__private::unless_lacking;
use storage_core::{GroupLimits, Key, Name, Names, Outbox, PauseScope, Paused, Policy, Timestamp};

use super::Page;
use crate::actions::SETTINGS;
use crate::http::{Link, Params, Problem, Visit};
use crate::reading::SurveyOf;
use crate::view::{Fields, Pager, Placeholder, text};

const MOST_PAUSES: usize = 200;

#[derive(Template)]
#[template(path = "pages/policies.html")]
struct Policies<'a> {
    visit: &'a Visit<'a>,
    policies: Result<(&'a [Policy], Pager), Placeholder>,
    pauses: Vec<PauseRow>,
    more_pauses: usize,
    /// Pauses of whole names come with the counts, which may still be loading.
    loading: Option<Placeholder>,
}

struct PauseRow {
    name: Name,
    scope: PauseScope,
    until: Option<Timestamp>,
}

impl PauseRow {
    fn group(&self) -> &str {
        match &self.scope {
            PauseScope::Group(Some(group)) => group.as_str(),
            _ => "",
        }
    }

    fn is_whole(&self) -> bool {
        self.scope == PauseScope::Name
    }

    fn action(&self) -> &'static str {
        if self.is_whole() {
            "resume"
        } else {
            "resume_group"
        }
    }
}

pub(super) fn list(visit: &Visit<'_>) -> Result<Page, Problem> {
    let stored = visit.store.policies().map_err(Problem::from);
    let policies = match &stored {
        Ok(policies) => Ok(Pager::slice(visit, policies)?),
        Err(Problem::Lacking(error)) => Err(Placeholder::Lacking(error.clone())),
        Err(problem) => return Err(problem.clone()),
    };

    let row = |pause: Paused| PauseRow {
        name: pause.name,
        scope: pause.scope,
        until: pause.until,
    };
    let timed = unless_lacking(visit.store.pauses())?.unwrap_or_default();
    let mut pauses = Vec::from_iter(timed.into_iter().map(row));
    let survey = visit.read(SurveyOf)?;
    if let Ok(survey) = &survey {
        let has_end = |name: &Name| {
            (survey.pauses.iter()).any(|it| it.name == *name && it.scope == PauseScope::Name)
        };
        let endless = survey.stats.paused.iter().filter(|name| !has_end(name));
        pauses.extend(endless.map(|name| PauseRow {
            name: name.clone(),
            scope: PauseScope::Name,
            until: None,
        }));
    }
    pauses.sort_by_key(|it| (!it.is_whole(), it.name.clone()));
    let more_pauses = pauses.len().saturating_sub(MOST_PAUSES);
    pauses.truncate(MOST_PAUSES);
    let page = Policies {
        visit,
        policies,
        pauses,
        more_pauses,
        loading: survey.err(),
    };
    Page::new("Policies", &page)
}

#[derive(Template)]
#[template(path = "pages/policy.html")]
struct Edit<'a> {
    visit: &'a Visit<'a>,
    names: Option<Names>,
    exists: bool,
    values: Params,
    overrides: &'a [(&'a Key, Params)],
    pager: Pager,
}

pub(super) fn edit(visit: &Visit<'_>) -> Result<Page, Problem> {
    let names: Option<Names> = visit.params.get("names")?;
    let policies = visit.store.policies()?;
    let policy = policies.iter().find(|it| Some(&it.names) == names.as_ref());
    let overrides = policy.into_iter().flat_map(|it| &it.overrides);
    let overrides = Vec::from_iter(overrides.map(|(group, limits)| (group, group_values(limits))));
    let (overrides, pager) = Pager::slice(visit, &overrides)?;
    let title = match &names {
        Some(names) => format!("Policy of {names}"),
        None => "New policy".to_owned(),
    };
    let page = Edit {
        visit,
        names,
        exists: policy.is_some(),
        values: policy.map(values).unwrap_or_default(),
        overrides,
        pager,
    };
    Page::new(title, &page)
}

fn written(value: Option<impl ToString>) -> String {
    value.map(|it| it.to_string()).unwrap_or_default()
}

fn group_values(limits: &GroupLimits) -> Params {
    Params::default()
        .with("group_concurrency", written(limits.concurrency))
        .with("group_rate", written(limits.rate))
}

/// The settings, as their form has them.
fn values(policy: &Policy) -> Params {
    group_values(&policy.each_group)
        .with("concurrency", written(policy.concurrency))
        .with("rate", written(policy.rate))
        .with("burst", written(policy.burst))
        .with("fair", written(policy.fair))
        .with("history", written(policy.history.as_ref().map(text::exact)))
        .with("history_payload", written(policy.history_payload))
}

/// By these the action tells which of `values` were edited.
fn shown_as(values: &Params) -> Fields {
    let add = |fields: Fields, name| fields.with(&format!("was_{name}"), values.text(name));
    SETTINGS.into_iter().fold(Fields::default(), add)
}
