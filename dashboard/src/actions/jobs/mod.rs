//! Cancelling, hurrying, moving and releasing jobs.

mod matching;
mod selected;
mod verb;

use self::matching::Matching;
use self::selected::Selected;
use self::verb::Verb;
use super::Action;
use super::form::{allow_only, selection};
use crate::http::{Params, Problem, missing};
use crate::reading::JobQuery;

pub(super) fn parse(name: &str, form: &Params) -> Result<Box<dyn Action>, Problem> {
    let ids = selection(form)?;
    let (verb, own_fields): (_, &[&str]) = match name {
        "cancel" if form.has("force") && ids.is_some() => (Verb::CancelEvenIfRunning, &["force"]),
        "cancel" => (Verb::Cancel, &[]),
        "run_now" => (Verb::RunNow, &[]),
        "reschedule" => {
            let when = form.when("when")?.ok_or_else(|| missing("when"))?;
            (Verb::Reschedule(when), &["when"])
        }
        _ => (Verb::Release, &[]),
    };
    if let Some(ids) = ids {
        allow_only(form, &[own_fields, &["id"]])?;
        return Ok(Box::new(Selected(verb, ids)));
    }
    allow_only(form, &[own_fields, &["scope"], JobQuery::FIELDS])?;
    Ok(Box::new(Matching(verb, JobQuery::parse(form)?)))
}
