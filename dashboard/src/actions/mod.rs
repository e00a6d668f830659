//! All that changes the outbox. A form names an action; some are asked about first, and those that
//! can be long run as tasks.

mod cascade;
mod form;
mod jobs;
mod keys;
mod letters;
mod log;
mod pauses;
mod policies;
mod question;
mod schedules;
mod tasks;
mod workflows;

use std::sync::Arc;

use storage_core::AnyStore;

pub(crate) use self::form::{STEP_FIELDS, back};
use self::log::Log;
pub(crate) use self::policies::SETTINGS;
pub(crate) use self::question::{Count, Question};
use self::tasks::Work;
pub(crate) use self::tasks::{Progress, Tasks};
use crate::Visitor;
use crate::app::App;
use crate::http::{Flash, Link, Params, Problem, Visit};
use crate::view::{Placeholder, text};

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

pub(crate) fn take(app: &Arc<App>, visitor: &Visitor, form: &Params) -> Result<Outcome, Problem> {
    let outcome = |flash, next| Ok(Outcome { flash, next });
    // The buttons of a toolbar share one form, and its time is for one of them.
    let form = &match form.text("action") {
        "reschedule" => form.clone(),
        _ => form.clone().with("when", ""),
    };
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
