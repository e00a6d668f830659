//! All that changes the outbox. A form names an action; some are asked about first, and those that
//! can be long run as tasks.

mod jobs;
mod keys;
mod letters;
mod pauses;
mod policies;
mod schedules;
mod tasks;
mod workflows;

use std::sync::Arc;

use storage_core::{AnyStore, Owner, Result, Timestamp, Transactor};

pub(crate) use self::policies::SETTINGS;
use self::tasks::Work;
pub(crate) use self::tasks::{Progress, Tasks};
use crate::Visitor;
use crate::app::App;
use crate::http::{Flash, Link, Params, Problem, Visit};
use crate::view::{Placeholder, text};

/// The most ids that one form may name.
const MOST_SELECTED: usize = 100;

/// What a form asks for, checked.
pub(crate) trait Action {
    /// Whether it must be confirmed on a page of its own.
    fn needs_consent(&self) -> bool {
        false
    }

    /// It is asked only of an action that needs consent.
    fn question(&self, _visit: &Visit<'_>) -> Result<Result<Question, Placeholder>, Problem> {
        Err(Problem::invalid("that action needs no confirmation"))
    }

    fn perform(self: Box<Self>, store: &AnyStore, form: &Params) -> Result<Effect, Problem>;
}

pub(crate) struct Question {
    /// Such as `Cancel 12 jobs?`
    pub(crate) title: String,
    pub(crate) consequence: &'static str,
    /// `None` if there is nothing to do.
    pub(crate) button: Option<String>,
    /// How many it will touch, and the store's time when they were counted.
    pub(crate) count: Option<Count>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Count {
    pub(crate) rows: u64,
    /// The count gave up before the end.
    pub(crate) is_lower_bound: bool,
    pub(crate) at: Timestamp,
}

impl Count {
    fn none(at: Timestamp) -> Self {
        Self {
            rows: 0,
            is_lower_bound: false,
            at,
        }
    }

    fn none_now(store: &AnyStore) -> Result<Self> {
        store.read_as(Owner::Call, |tx| tx.now()).map(Self::none)
    }
}

impl Question {
    fn new(button: String, consequence: &'static str) -> Self {
        Self {
            title: format!("{button}?"),
            consequence,
            button: Some(button),
            count: None,
        }
    }

    fn about(verb: &str, count: Count, noun: &str, consequence: &'static str) -> Self {
        let rows = text::count(count.rows, noun);
        let question = match count {
            Count {
                is_lower_bound: true,
                ..
            } => Self::new(format!("{verb} {rows} or more"), consequence),
            Count { rows: 0, .. } => {
                Self::needless(format!("No {noun}s to {}", verb.to_lowercase()))
            }
            _ => Self::new(format!("{verb} {rows}"), consequence),
        };
        Self {
            count: Some(count),
            ..question
        }
    }

    fn needless(title: String) -> Self {
        Self {
            title,
            consequence: "Nothing that this action can change matches now.",
            button: None,
            count: None,
        }
    }
}

pub(crate) enum Effect {
    Done(Flash),
    Begun(Work),
}

pub(crate) fn parse(form: &Params) -> Result<Box<dyn Action>, Problem> {
    let name: String = form.require("action")?;
    match name.as_str() {
        "cancel" | "run_now" | "reschedule" | "release" => jobs::parse(&name, form),
        "replay" | "purge" => letters::parse(&name, form),
        "pause" | "resume" | "resume_group" => pauses::parse(&name, form),
        "set_policy" | "clear_policy" => policies::parse(&name, form),
        "cancel_workflow" | "replay_workflow" => workflows::parse(&name, form),
        "forget_key" | "prune_keys" => keys::parse(&name, form),
        "run_schedule" => schedules::parse(form),
        _ => Err(Problem::invalid(format!(
            "there is no action {}",
            text::quoted(name)
        ))),
    }
}

/// Where the visitor goes next, and what they are told there.
pub(crate) struct Outcome {
    pub(crate) flash: Option<Flash>,
    pub(crate) next: Link,
}

pub(crate) fn back(form: &Params) -> Link {
    Link::parse(form.text("back")).unwrap_or(Link::to("overview"))
}

pub(crate) fn take(app: &Arc<App>, visitor: &Visitor, form: &Params) -> Result<Outcome, Problem> {
    let outcome = |flash, next| Ok(Outcome { flash, next });
    let log = Log::new(visitor, form);
    if form.text("action") == "stop_task" {
        let flash = app.tasks.stop(form.require("id")?);
        log.ended(&flash.text);
        return outcome(Some(flash), back(form));
    }
    let action = parse(form)?;
    if action.needs_consent() && !form.has("confirmed") {
        return outcome(None, Link::to("confirm").query(form.clone()));
    }
    let effect = action.perform(&app.store, form);
    app.cache.clear();
    match effect.inspect_err(|problem| log.failed(problem))? {
        Effect::Done(flash) => {
            log.ended(&flash.text);
            outcome(Some(flash), back(form))
        }
        Effect::Begun(work) => {
            let progress = Tasks::start(app, work, log, back(form))?;
            match progress.result {
                Some(flash) => outcome(Some(flash), progress.back),
                None => outcome(None, Link::to("task").with("id", progress.id)),
            }
        }
    }
}

/// The entries of one action in the application's log.
struct Log {
    visitor: String,
    action: String,
    /// Encoded as a query, so that no field can break the line.
    fields: String,
}

impl Log {
    fn new(visitor: &Visitor, form: &Params) -> Self {
        let fields = form.clone().with("action", "").with("back", "");
        Self {
            visitor: text::line(&visitor.name, 200),
            action: form.text("action").to_owned(),
            fields: fields.with("confirmed", "").to_string(),
        }
    }

    fn began(&self) {
        let Self {
            visitor,
            action,
            fields,
        } = self;
        tracing::info!(visitor, action, fields, "a dashboard action began");
    }

    fn ended(&self, result: &str) {
        let Self {
            visitor,
            action,
            fields,
        } = self;
        tracing::info!(visitor, action, fields, result, "a dashboard action ended");
    }

    fn failed(&self, error: &Problem) {
        let Self {
            visitor,
            action,
            fields,
        } = self;
        let error = error.to_string();
        tracing::warn!(visitor, action, fields, error, "a dashboard action failed");
    }
}

/// The rows that a form names by id, or `None` if it is about all that match its filter.
fn selection<T>(form: &Params) -> Result<Option<Vec<T>>, Problem>
where
    T: std::str::FromStr<Err: std::fmt::Display> + Ord,
{
    let mut ids = form.all("id")?;
    ids.sort();
    ids.dedup();
    match (form.text("scope"), ids.len()) {
        ("filter", 0) => Ok(None),
        ("", 0) => Err(Problem::invalid(
            "nothing is selected; tick at least one row",
        )),
        ("", 1..=MOST_SELECTED) => Ok(Some(ids)),
        _ => Err(Problem::invalid(format!(
            "give either a filter, or up to {MOST_SELECTED} ids"
        ))),
    }
}
