//! Asking for an extra run of a schedule.

use storage_core::{AnyStore, Name, Outbox};

use super::form::allow_only;
use super::{Action, Effect};
use crate::http::{Flash, Params, Problem};
use crate::view::text::quoted;

struct Run(Name);

pub(super) fn parse(form: &Params) -> Result<Box<dyn Action>, Problem> {
    allow_only(form, &[&["name"]])?;
    Ok(Box::new(Run(form.require("name")?)))
}

impl Action for Run {
    fn perform(self: Box<Self>, store: &AnyStore, _: &Params) -> Result<Effect, Problem> {
        store.run_schedule(self.0.as_str())?;
        let text = format!("Asked the workers for an extra run of {}.", quoted(&self.0));
        Ok(Effect::Done(Flash::done(text)))
    }
}
