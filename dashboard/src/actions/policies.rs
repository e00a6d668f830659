//! Changing and clearing policies.

use std::ops::ControlFlow::Continue;
use std::time::Duration;

use storage_core::{
    AnyStore, HistoryFilter, Key, Name, Names, Outbox, PolicyChange, Result, limits,
};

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
        return Ok(Box::new(Clear(names)));
    }
    let group: Option<Key> = form.get("group")?;
    let mut set = Set {
        change: group
            .iter()
            .fold(PolicyChange::new(&names), PolicyChange::group),
        names,
        edited: Vec::new(),
        shorter_history: None,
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
    // With none of its own, it may have had a longer one from a prefix.
    let old_age = form.duration("was_history")?.unwrap_or(Duration::MAX);
    set.shorter_history = form.duration("history")?.filter(|age| *age < old_age);
    Ok(Box::new(set))
}

struct Set {
    names: Names,
    change: PolicyChange,
    edited: Vec<String>,
    shorter_history: Option<Duration>,
}

impl Action for Set {
    fn needs_consent(&self) -> bool {
        self.shorter_history.is_some()
    }

    fn question(&self, visit: &Visit<'_>) -> Result<Result<Question, Placeholder>, Problem> {
        let age = self.shorter_history.unwrap_or(Duration::MAX);
        let count = visit.read(OlderRecords(self.names.clone(), age))?;
        Ok(count.map(|count| {
            let records = text::count(count.rows, "older record");
            let bound = if count.is_lower_bound {
                "at least"
            } else {
                "up to"
            };
            let loss = match count.rows {
                0 if !count.is_lower_bound => String::new(),
                _ => format!(", and delete {bound} {records}"),
            };
            let consequence = "Workers delete each record of these names once it is older, unless \
                               a more exact policy keeps it.";
            let button = format!("Keep the history for {}{loss}", text::exact(&age));
            Question::new(button, consequence)
        }))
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
        let consequence = "Its limits end at once, and its history records nothing more.";
        Ok(Ok(Question::new(button, consequence)))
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
