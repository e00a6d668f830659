//! One line of a workflow's file.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use storage_core::__private::parse_duration;
use storage_core::{Name, NewJob, When, limits};

use crate::input::{at_most, json_line, time};

pub(super) const FORM: &str =
    r#"give one {"step":"...","name":"...","payload":...,"after":["..."]} a line"#;

/// Unknown fields are refused, because a misspelt `after` would start a step early.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields<'a> {
    step: String,
    name: String,
    #[serde(borrow, default, deserialize_with = "json_line::as_written")]
    payload: &'a str,
    payload_base64: Option<String>,
    after: Option<Vec<String>>,
    even_after_failure: Option<bool>,
    schema_version: Option<u32>,
    priority: Option<String>,
    group: Option<String>,
    ordering_key: Option<String>,
    headers: Option<BTreeMap<String, String>>,
    delay: Option<String>,
    due_at: Option<String>,
}

/// A valid job, and what its line says of its step.
pub(super) struct Line {
    pub(super) job: NewJob,
    pub(super) step: Name,
    pub(super) after: Vec<Name>,
    pub(super) even_after_failure: Option<bool>,
}

impl Line {
    pub(super) fn parse(line: &[u8]) -> Result<Self> {
        let fields: Fields<'_> = json_line::parse(line, FORM)?;
        let after = fields.after.iter().flatten().map(Name::new);
        Ok(Self {
            step: Name::new(&fields.step).context("in `step`")?,
            after: after.collect::<Result<_, _>>().context("in `after`")?,
            even_after_failure: fields.even_after_failure,
            job: fields.into_job()?,
        })
    }
}

impl Fields<'_> {
    fn into_job(self) -> Result<NewJob> {
        let kind = (&self.name, self.schema_version.unwrap_or(1));
        let mut job = NewJob::new(kind, self.payload()?).due(self.due()?);
        if let Some(priority) = &self.priority {
            job = job.priority(priority.parse()?);
        }
        job = self.group.iter().fold(job, NewJob::group);
        job = self.ordering_key.iter().fold(job, NewJob::ordering_key);

        let headers = self.headers.unwrap_or_default();
        let bytes = headers.iter().map(|(name, value)| name.len() + value.len());
        at_most(
            "the set of headers",
            bytes.sum(),
            limits::MARKED_HEADER_BYTES,
            "bytes",
        )?;
        for (name, value) in headers {
            job = job.header(name, value);
        }
        job.check()?;
        Ok(job)
    }

    fn payload(&self) -> Result<Vec<u8>> {
        if let Some(encoded) = &self.payload_base64 {
            ensure!(
                self.payload.is_empty(),
                "`payload` and `payload_base64` cannot go together; keep one"
            );
            let decoded = STANDARD.decode(encoded);
            return decoded.context("`payload_base64` is not standard, padded base64");
        }
        if !self.payload.starts_with('"') {
            return Ok(self.payload.into());
        }
        let text = serde_json::from_str(self.payload).ok();
        text.map(String::into_bytes).context(
            "`payload` has half of a surrogate pair, which is not text; give bytes as `payload_base64`",
        )
    }

    fn due(&self) -> Result<When> {
        match (&self.delay, &self.due_at) {
            (Some(_), Some(_)) => bail!("`delay` and `due_at` cannot go together; keep one"),
            (Some(delay), None) => parse_duration(delay)
                .map(When::After)
                .map_err(|problem| anyhow!("in `delay`: {problem}; give one such as \"5m\"")),
            (None, Some(at)) => time(at)
                .map(When::At)
                .map_err(|problem| anyhow!("in `due_at`: {problem}")),
            (None, None) => Ok(When::NOW),
        }
    }
}
