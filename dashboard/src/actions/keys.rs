//! Forgetting unique keys: one, or all that are old.

use std::time::Duration;

use storage_core::backend::{KeySpace, KeySweep};
use storage_core::{AnyStore, Key, Outbox, Owner, Result, Timestamp, Transactor, limits};

use super::form::allow_only;
use super::tasks::{Wording, Work};
use super::{Action, Count, Effect, Question};
use crate::http::{Flash, Params, Problem, Visit, missing};
use crate::reading::Query;
use crate::view::Placeholder;
use crate::view::text::quoted;

const CONSEQUENCE: &str = "A later put with a forgotten key makes a new job, which may repeat the \
                           work. No job is removed.";

pub(super) fn parse(name: &str, form: &Params) -> Result<Box<dyn Action>, Problem> {
    if name == "forget_key" {
        allow_only(form, &[&["key"]])?;
        return Ok(Box::new(Forget(form.require("key")?)));
    }
    allow_only(form, &[&["older_than"]])?;
    let age = form.duration("older_than")?;
    Ok(Box::new(Prune(age.ok_or_else(|| missing("older_than"))?)))
}

struct Forget(Key);

impl Action for Forget {
    fn needs_consent(&self) -> bool {
        true
    }

    fn question(&self, _: &Visit<'_>) -> Result<Result<Question, Placeholder>, Problem> {
        Ok(Ok(Question::new("Forget 1 key".to_owned(), CONSEQUENCE)))
    }

    fn perform(self: Box<Self>, store: &AnyStore, _: &Params) -> Result<Effect, Problem> {
        let key = quoted(&self.0);
        Ok(Effect::Done(if store.forget_key(self.0.as_str())? {
            Flash::done(format!("Forgot the key {key}."))
        } else {
            Flash::short(format!("Nothing was changed: the key {key} is not known."))
        }))
    }
}

#[derive(Clone, Copy, Debug)]
struct Prune(Duration);

impl Query for Prune {
    type Answer = Count;

    fn read(self, store: &AnyStore) -> Result<Count> {
        let mut count = Count::none_now(store)?;
        let Some(through) = count.at.checked_sub(self.0) else {
            return Ok(count);
        };
        for space in [KeySpace::Job, KeySpace::Event] {
            let sweep = KeySweep::new(space, through, limits::PAGE_ROWS);
            match store.read_as(Owner::Call, |tx| tx.count_keys(&sweep))? {
                Some(keys) => count.rows += keys,
                None => count.is_lower_bound = true,
            }
        }
        Ok(count)
    }
}

impl Action for Prune {
    fn needs_consent(&self) -> bool {
        true
    }

    fn question(&self, visit: &Visit<'_>) -> Result<Result<Question, Placeholder>, Problem> {
        let warning = "A key that is as old, and whose job ends meanwhile, goes too.".to_owned();
        let count = visit.count(*self)?;
        Ok(count
            .map(|count| Question::about("Forget", *count, "key", CONSEQUENCE).warn(Some(warning))))
    }

    fn perform(self: Box<Self>, store: &AnyStore, form: &Params) -> Result<Effect, Problem> {
        let cutoff = form.require::<Timestamp>("counted_at")?.checked_sub(self.0);
        let batches = store.prune_keys(self.0)?;
        Ok(Effect::Begun(Work {
            wording: Wording {
                doing: "Forgetting",
                done: "Forgot",
                noun: "key",
            },
            expected: form.get("counted")?,
            steps: Box::new(batches.up_to(cutoff.unwrap_or(Timestamp::MIN))?),
            gauge: None,
        }))
    }
}
