//! The entries of one action in the application's log.

use crate::Visitor;
use crate::http::{Params, Problem};
use crate::view::text;

pub(super) struct Log {
    visitor: String,
    action: String,
    /// Encoded as a query, so that no field can break the line.
    fields: String,
}

impl Log {
    pub(super) fn new(visitor: &Visitor, form: &Params) -> Self {
        let fields = form.clone().with("action", "").with("back", "");
        Self {
            visitor: text::line(&visitor.name, 200),
            action: form.text("action").to_owned(),
            fields: fields.with("confirmed", "").to_string(),
        }
    }

    pub(super) fn began(&self) {
        let (visitor, action, fields) = (&self.visitor, &self.action, &self.fields);
        tracing::info!(visitor, action, fields, "a dashboard action began");
    }

    pub(super) fn goes_on(&self, done: u64) {
        let (visitor, action, fields) = (&self.visitor, &self.action, &self.fields);
        tracing::info!(visitor, action, fields, done, "a dashboard action goes on");
    }

    pub(super) fn ended(&self, result: &str) {
        let (visitor, action, fields) = (&self.visitor, &self.action, &self.fields);
        tracing::info!(visitor, action, fields, result, "a dashboard action ended");
    }

    pub(super) fn failed(&self, problem: &Problem) {
        let (visitor, action, fields) = (&self.visitor, &self.action, &self.fields);
        let error = problem.to_string();
        tracing::warn!(visitor, action, fields, error, "a dashboard action failed");
    }
}
