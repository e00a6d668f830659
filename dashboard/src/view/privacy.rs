//! What may be shown of a job. No page or download reads a payload except through here.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::Value;
use storage_core::{Delivery, ErrorText, Job, JobRecord, Key, Kind, Names};

use super::text;

const PREVIEW_CHARACTERS: usize = 80;

pub(crate) enum Payload<'a> {
    /// For a delivery this is its event's payload, without the snapshot that is stored with it.
    Bytes(Cow<'a, [u8]>),
    Withheld(&'static str),
}

#[derive(Clone, Debug)]
pub(crate) struct Privacy(Arc<[Names]>);

impl Privacy {
    pub(crate) fn new(hidden: Vec<Names>) -> Self {
        Self(hidden.into())
    }

    pub(crate) fn hides(&self, job: &Job) -> bool {
        // An event has the headers of its deliveries, whose names are not known yet.
        if job.kind == Kind::event() {
            return !self.0.is_empty();
        }
        self.0.iter().any(|names| names.matches(job.kind.name()))
    }

    pub(crate) fn payload_of<'a>(&self, record: &'a JobRecord) -> Payload<'a> {
        if !record.has_payload {
            return Payload::Withheld("The history of this name does not keep payloads.");
        }
        self.payload(&record.job)
    }

    pub(crate) fn result_of<'a>(&self, record: &'a JobRecord) -> Option<Payload<'a>> {
        let result = record.result.as_deref()?;
        if self.hides(&record.job) {
            return Some(Payload::Withheld(
                "This dashboard hides the results of this name.",
            ));
        }
        Some(Payload::Bytes(result.into()))
    }

    fn payload<'a>(&self, job: &'a Job) -> Payload<'a> {
        if job.kind == Kind::event() {
            return Payload::Withheld(
                "This is an event. Its payload is shown with its deliveries.",
            );
        }
        if self.hides(job) {
            return Payload::Withheld("This dashboard hides the payloads of this name.");
        }
        if let Ok(delivery) = Delivery::from_job(job) {
            return Payload::Bytes(delivery.event.payload.into());
        }
        if looks_like_delivery(&job.payload) {
            return Payload::Withheld(
                "It looks like a damaged or copied delivery, which may hold a secret.",
            );
        }
        Payload::Bytes(Cow::Borrowed(&job.payload))
    }

    pub(crate) fn error<'a>(&self, job: &Job, error: &'a ErrorText) -> &'a str {
        if self.hides(job) {
            return without_payload(error);
        }
        error.as_str()
    }

    /// The start of the payload, for a column of a table.
    pub(crate) fn preview(&self, job: &Job) -> String {
        let Payload::Bytes(bytes) = self.payload(job) else {
            return "(hidden)".to_owned();
        };
        let start = &bytes[..bytes.len().min(4 * (PREVIEW_CHARACTERS + 1))];
        match str::from_utf8(start) {
            Err(error) if error.error_len().is_some() => format!("({})", text::size(bytes.len())),
            _ => text::line(&String::from_utf8_lossy(start), PREVIEW_CHARACTERS),
        }
    }

    /// A delivery's snapshot, as JSON without its secrets.
    pub(crate) fn snapshot(&self, job: &Job, snapshot: &[u8]) -> Payload<'static> {
        if self.hides(job) {
            return Payload::Withheld("This dashboard hides the snapshots of this name.");
        }
        match serde_json::from_slice(snapshot) {
            Ok(mut object @ Value::Object(_)) => {
                hide_secrets(&mut object);
                Payload::Bytes(object.to_string().into_bytes().into())
            }
            _ => Payload::Withheld("It is no JSON object, so a secret could not be left out."),
        }
    }
}

/// A worker's error about a payload that it cannot decode goes on to quote it.
pub(crate) fn without_payload(error: &ErrorText) -> &str {
    const UNDECODABLE: &str = "the payload does not decode";
    if error.as_str().starts_with(UNDECODABLE) {
        return UNDECODABLE;
    }
    error.as_str()
}

/// A delivery begins with the byte 1, and then with its event's id and topic, each after its length.
fn looks_like_delivery(payload: &[u8]) -> bool {
    fn after_text(bytes: &[u8]) -> Option<&[u8]> {
        let (length, rest) = bytes.split_first_chunk()?;
        let (text, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        Key::new(str::from_utf8(text).ok()?).ok().map(|_| rest)
    }
    let after_id = payload.strip_prefix(&[1]).and_then(after_text);
    after_id.and_then(after_text).is_some()
}

/// The parser has bounded the depth.
fn hide_secrets(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(hide_secrets),
        Value::Object(fields) => {
            for (name, value) in fields {
                if name.to_lowercase().contains("secret") {
                    *value = "(hidden)".into();
                }
                hide_secrets(value);
            }
        }
        _ => {}
    }
}
