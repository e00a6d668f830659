//! Pausing and resuming a name, or one of its groups.

use storage_core::{AnyStore, Key, Name, Outbox, Owner, Pause, Transactor, When};

use super::form::allow_only;
use super::{Action, Effect};
use crate::http::{Flash, Params, Problem};
use crate::view::text::{self, quoted};

enum Verb {
    Pause(Option<When>),
    Resume,
    /// With no group, it is about the jobs that have none.
    ResumeGroup,
}

struct Change {
    verb: Verb,
    name: Name,
    group: Option<Key>,
}

pub(super) fn parse(name: &str, form: &Params) -> Result<Box<dyn Action>, Problem> {
    let group: Option<Key> = form.get("group")?;
    let end: &[&str] = if name == "pause" { &["until"] } else { &[] };
    allow_only(form, &[&["name", "group"], end])?;
    let verb = match name {
        "pause" => Verb::Pause(form.when("until")?),
        "resume" if group.is_none() => Verb::Resume,
        _ => Verb::ResumeGroup,
    };
    let name = form.require("name")?;
    Ok(Box::new(Change { verb, name, group }))
}

impl Action for Change {
    fn perform(self: Box<Self>, store: &AnyStore, _: &Params) -> Result<Effect, Problem> {
        let Self { verb, name, group } = *self;
        let what = match &group {
            Some(group) => format!("the group {} of {}", quoted(group), quoted(&name)),
            None => quoted(&name),
        };
        let has_resumed = match verb {
            Verb::Pause(until) => return pause(store, (&name, group, until), &what),
            Verb::Resume => store.resume(name.as_str())?,
            Verb::ResumeGroup => {
                store.resume_group(name.as_str(), group.as_ref().map_or("", Key::as_str))?
            }
        };
        Ok(Effect::Done(if has_resumed {
            Flash::done(format!("Resumed {what}."))
        } else {
            Flash::short(format!("Nothing was changed: {what} was not paused."))
        }))
    }
}

fn pause(
    store: &AnyStore,
    (name, group, until): (&Name, Option<Key>, Option<When>),
    what: &str,
) -> Result<Effect, Problem> {
    let mut pause = group.iter().fold(Pause::new(name.as_str()), Pause::group);
    let mut length = "until it is resumed".to_owned();
    if let Some(until) = until {
        let now = store.read_as(Owner::Call, |tx| tx.now())?;
        let end = until.resolve(now);
        // The store would take that for a resume.
        if end <= now {
            return Err(Problem::invalid(
                "that pause is over already; give a later end",
            ));
        }
        (pause, length) = (
            pause.until(until),
            format!("for {}", text::age(&end.since(now))),
        );
    }
    Ok(Effect::Done(if store.set_pause(pause)? {
        Flash::done(format!("Paused {what} {length}. Running jobs may finish."))
    } else {
        Flash::short(format!("Nothing was changed: {what} was paused already."))
    }))
}
