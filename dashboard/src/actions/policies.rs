//! Changing and clearing policies.

use std::ops::ControlFlow::Continue;
use std::time::Duration;

use storage_core::{
    AnyStore, HistoryFilter, Key, Name, Names, Outbox, PolicyChange, Result, limits,
};

use super::form::allow_only;
use super::{Action, Count, Effect, Question};
use crate::http::{Flash, Params, Problem, Visit};
use crate::reading::{Query, walk};
use crate::view::Placeholder;
use crate::view::text::{self, quoted};

/// The form's fields. Each comes with the value that it was shown with, as `was_` and its name.
pub(crate) const SETTINGS: [&str; 8] = [
    "concurrency",
    "rate",
    "burst",
    "group_concurrency",
    "group_rate",
    "fair",
    "history",
    "history_payload",
];

pub(super) fn parse(name: &str, form: &Params) -> Result<Box<dyn Action>, Problem> {
    let names: Names = form.require("names")?;
    if name == "clear_policy" {
        allow_only(form, &[&["names"]])?;
        return Ok(Box::new(Clear(names)));
    }
    let shown = SETTINGS.map(|field| format!("was_{field}"));
    let shown = shown.each_ref().map(String::as_str);
    allow_only(form, &[&["names", "group"], &SETTINGS, &shown])?;
    let group: Option<Key> = form.get("group")?;
    let mut set = Set {
        change: group
            .iter()
            .fold(PolicyChange::new(&names), PolicyChange::group),
        names,
        edited: Vec::new(),
        history: None,
    };
    // Only what was edited is sent, so that two operators do not undo each other.
    for field in SETTINGS {
        if form.text(field) == form.text(&format!("was_{field}")) {
            continue;
        }
        set.edited.push(field.replace('_', " "));
        set.change = match field {
            "concurrency" => set.change.concurrency(form.get(field)?),
            "rate" => set.change.rate(form.get(field)?),
            "burst" => set.change.burst(form.get(field)?),
            "group_concurrency" => set.change.group_concurrency(form.get(field)?),
            "group_rate" => set.change.group_rate(form.get(field)?),
            "fair" => set.change.fair(form.get(field)?),
            "history" => set.change.history(form.duration(field)?),
            _ => set.change.history_payload(form.get(field)?),
        };
    }
    // Even an age that looks longer may replace one that the form never saw.
    if form.text("history") != form.text("was_history") {
        let age = form.duration("history")?;
        set.history = Some(age.map_or(NewHistory::Inherited, NewHistory::Own));
    }
    Ok(Box::new(set))
}

struct Set {
    names: Names,
    change: PolicyChange,
    edited: Vec<String>,
    /// A change by which records may be lost.
    history: Option<NewHistory>,
}

#[derive(Clone, Copy)]
enum NewHistory {
    Own(Duration),
    Inherited,
}

/// What will become of the records of `names`.
fn warn_of_loss(
    visit: &Visit<'_>,
    names: &Names,
    history: NewHistory,
) -> Result<Result<Option<String>, Placeholder>, Problem> {
    let age = match history {
        NewHistory::Own(age) => Some(age),
        NewHistory::Inherited => inherited_age(visit.store, names)?,
    };
    let Some(age) = age else {
        return Ok(Ok(None));
    };
    let count = visit.count(OlderRecords(names.clone(), age))?;
    Ok(count.map(|count| {
        let (age, records) = (text::exact(&age), text::count(count.rows, "older record"));
        match (count.rows, count.is_lower_bound) {
            (0, false) => None,
            (_, false) => Some(format!(
                "Records will be kept for {age}, so workers delete up to {records}."
            )),
            (_, true) => Some(format!(
                "Records will be kept for {age}, so workers delete {records} or more."
            )),
        }
    }))
}

fn inherited_age(store: &AnyStore, names: &Names) -> Result<Option<Duration>> {
    let policies = store.policies()?.into_iter();
    let wider = policies.filter(|it| {
        it.names != *names && it.names.is_prefix() && names.text().starts_with(it.names.text())
    });
    let ages = wider.filter_map(|it| Some((it.names.text().len(), it.history?)));
    Ok(ages.max().map(|(_, age)| age))
}

impl Action for Set {
    fn needs_consent(&self) -> bool {
        self.history.is_some()
    }

    fn question(&self, visit: &Visit<'_>) -> Result<Result<Question, Placeholder>, Problem> {
        let Some(history) = self.history else {
            return Err(Problem::invalid("that action needs no confirmation"));
        };
        let question = match history {
            NewHistory::Own(age) => Question::new(
                format!("Keep the history for {}", text::exact(&age)),
                "The new age applies to the records that there are.",
            ),
            NewHistory::Inherited => Question::new(
                "Unset the history".to_owned(),
                "That of a shorter prefix takes over. If there is none, nothing more is recorded.",
            ),
        };
        Ok(warn_of_loss(visit, &self.names, history)?.map(|it| question.warn(it)))
    }

    fn perform(self: Box<Self>, store: &AnyStore, _: &Params) -> Result<Effect, Problem> {
        let (names, edited) = (quoted(&self.names), self.edited.join(", "));
        Ok(Effect::Done(
            if !edited.is_empty() && store.set_policy(self.change)? {
                Flash::done(format!("Changed the policy of {names}: {edited}."))
            } else {
                Flash::short(format!("Nothing was changed in the policy of {names}."))
            },
        ))
    }
}

#[derive(Debug)]
struct OlderRecords(Names, Duration);

impl Query for OlderRecords {
    type Answer = Count;

    fn read(self, store: &AnyStore) -> Result<Count> {
        let (Self(names, age), mut count) = (self, Count::none_now(store)?);
        let Some(time) = count.at.checked_sub(age) else {
            return Ok(count);
        };
        let mut filter = HistoryFilter::all().before(time);
        if !names.is_prefix() {
            filter = filter.name(Name::new(names.text())?);
        }
        let walked = walk(store, &filter, (None, limits::PAGE_ROWS), |record| {
            count.rows += u64::from(names.matches(record.job.kind.name()));
            Continue(())
        })?;
        count.is_lower_bound = walked.rest.is_some();
        Ok(count)
    }
}

struct Clear(Names);

impl Action for Clear {
    fn needs_consent(&self) -> bool {
        true
    }

    fn question(&self, visit: &Visit<'_>) -> Result<Result<Question, Placeholder>, Problem> {
        let policies = visit.store.policies()?;
        let Some(policy) = policies.iter().find(|it| it.names == self.0) else {
            return Ok(Ok(Question::needless("There is no such policy".to_owned())));
        };
        let button = match policy.overrides.len() {
            0 => "Clear 1 policy".to_owned(),
            overrides => format!("Clear 1 policy and {}", text::count(overrides, "override")),
        };
        let consequence = "Its settings end at once. Those of a shorter prefix take over, if any.";
        let question = Question::new(button, consequence);
        if policy.history.is_none() {
            return Ok(Ok(question));
        }
        Ok(warn_of_loss(visit, &self.0, NewHistory::Inherited)?.map(|it| question.warn(it)))
    }

    fn perform(self: Box<Self>, store: &AnyStore, _: &Params) -> Result<Effect, Problem> {
        let names = quoted(&self.0);
        Ok(Effect::Done(if store.clear_policy(&self.0)? {
            Flash::done(format!("Cleared the policy of {names}."))
        } else {
            Flash::short(format!("Nothing was changed: {names} has no policy."))
        }))
    }
}
