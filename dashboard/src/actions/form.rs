//! The fields that the forms of all actions have in common.

use std::fmt::Display;
use std::str::FromStr;

use crate::http::{Link, Params, Problem};
use crate::view::text::quoted;

/// They lead a form through its steps, and say nothing of what it is about.
pub(crate) const STEP_FIELDS: [&str; 5] = ["action", "back", "confirmed", "counted", "counted_at"];

/// The most ids that one form may name.
pub(super) const MOST_SELECTED: usize = 100;

pub(crate) fn back(form: &Params) -> Link {
    Link::parse(form.text("back")).unwrap_or(Link::to("overview"))
}

/// A field that was passed over would look like a part of the filter, and narrow nothing.
pub(super) fn allow_only(form: &Params, lists: &[&[&str]]) -> Result<(), Problem> {
    let allowed = [&lists.concat()[..], &STEP_FIELDS].concat();
    match form
        .fields()
        .iter()
        .find(|it| !allowed.contains(&it.0.as_str()))
    {
        Some((name, _)) => Err(Problem::invalid(format!(
            "the field {} does not go with this action; leave it blank",
            quoted(name)
        ))),
        None => Ok(()),
    }
}

/// The rows that a form names by id, or `None` if it is about all that match its filter.
pub(super) fn selection<T>(form: &Params) -> Result<Option<Vec<T>>, Problem>
where
    T: FromStr<Err: Display> + Ord,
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
