//! The parts of forms.

use std::fmt::Display;

use askama::Template;

use crate::http::Params;

/// Hidden inputs.
#[derive(Clone, Debug, Default, Template)]
#[template(
    ext = "html",
    source = r#"{% for (name, value) in params.fields() -%}
        <input type="hidden" name="{{ name }}" value="{{ value }}">
    {%- endfor %}"#
)]
pub(crate) struct Fields {
    params: Params,
}

impl Fields {
    pub(crate) fn with(self, name: &str, value: impl Display) -> Self {
        self.params.with(name, value).into()
    }
}

impl From<Params> for Fields {
    fn from(params: Params) -> Self {
        Self { params }
    }
}

/// One action in one click. It draws nothing for a visitor who may not act.
#[derive(Clone, Debug, Template)]
#[template(
    ext = "html",
    source = r#"{% if let Some(fields) = fields -%}
        <form method="post" action="actions" class="inline" data-key="{{ label }}">
        {{- fields }}<button>{{ label }}</button></form>
    {%- endif %}"#
)]
pub(crate) struct Button {
    label: &'static str,
    fields: Option<Fields>,
}

impl Button {
    pub(crate) fn new(label: &'static str, fields: Option<Fields>) -> Self {
        Self { label, fields }
    }

    /// Makes the action one about all that match `filter`.
    pub(crate) fn matching(self, filter: &Params) -> Self {
        let add = |button: Self, (name, value): &(String, String)| button.with(name, value);
        filter
            .fields()
            .iter()
            .fold(self.with("scope", "filter"), add)
    }

    pub(crate) fn with(mut self, name: &str, value: impl Display) -> Self {
        self.fields = self.fields.map(|fields| fields.with(name, value));
        self
    }
}
