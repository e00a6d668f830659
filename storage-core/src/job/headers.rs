//! Text that travels with a job.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use super::marks::{self, Marks};
use super::text;
use crate::encoding::{Decoder, Encoder};
use crate::{Error, ErrorKind, Result, limits};

/// Names and values that travel with a job, such as its trace context: 64 KiB in all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Headers {
    entries: BTreeMap<String, String>,
    bytes: usize,
    /// Stored as one more header, which only [`to_bytes`](Self::to_bytes) shows.
    marks: Option<Arc<str>>,
}

impl Headers {
    /// No headers.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the header `name`, replacing its value if it has one. A value is any text.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Invalid`] if the name is empty, has a control character or is the reserved
    /// `~outbox.marks`, or if the headers would pass their limit. Nothing changes.
    pub fn insert(&mut self, name: impl Into<String>, value: impl Into<String>) -> Result<()> {
        let (name, value) = (name.into(), value.into());
        text::check("the header name", &name, limits::HEADER_BYTES)?;
        if name == marks::HEADER {
            let message = format!("the header name {name:?} is reserved; use another");
            return Err(Error::invalid(message));
        }
        let replaced = self.get(&name).map_or(0, |old| name.len() + old.len());
        let bytes = self.bytes - replaced + name.len() + value.len();
        limits::at_most("the set of headers", bytes, limits::HEADER_BYTES, "bytes")?;
        self.entries.insert(name, value);
        self.bytes = bytes;
        Ok(())
    }

    /// The value of the header `name`, which is compared exactly.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.entries.get(name).map(String::as_str)
    }

    /// Names and values, sorted by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.entries
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The frozen form that backends store. No headers make no bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut out = Vec::new();
        let mut marks = self.marks.as_deref();
        for (name, value) in self.iter() {
            if let Some(marks) = marks.take_if(|_| marks::HEADER < name) {
                out.bytes(marks::HEADER).bytes(marks);
            }
            out.bytes(name).bytes(value);
        }
        if let Some(marks) = marks {
            out.bytes(marks::HEADER).bytes(marks);
        }
        out
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote; `None` for anything else.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (mut input, mut headers, mut last) = (Decoder(bytes), Self::new(), None);
        while !input.is_empty() {
            let (name, value) = (input.text()?, input.text()?);
            // Names are written in order, so a repeat is damage and would drop a value unseen.
            if last.replace(name) >= Some(name) {
                return None;
            }
            if name == marks::HEADER {
                headers.marks = Some(value.into());
            } else {
                headers.insert(name, value).ok()?;
            }
        }
        Some(headers)
    }

    /// Whether the job has an expiry, a coalescing key or a workflow. A backend tells core what it
    /// does to such a job: see [`marked`](crate::backend::marked).
    pub fn has_marks(&self) -> bool {
        self.marks.is_some()
    }

    pub(crate) fn marks(&self) -> Marks<'_> {
        self.marks.as_deref().map(Marks::parse).unwrap_or_default()
    }

    /// These headers with `marks` in place of their own.
    pub(crate) fn with_marks(&self, marks: Marks<'_>) -> Self {
        Self {
            entries: self.entries.clone(),
            bytes: self.bytes,
            marks: (marks != Marks::default()).then(|| marks.to_string().into()),
        }
    }

    /// Release 1 reads the marks as a header, and so within the limit of all headers.
    pub(crate) fn check_room_for_marks(&self) -> Result<()> {
        let what = "the set of headers of a job with an expiry, a coalescing key or a workflow";
        limits::at_most(what, self.bytes, limits::MARKED_HEADER_BYTES, "bytes")
    }

    /// Adds what the put hook gives, where the caller set nothing and there is room.
    pub(crate) fn apply_put_hook(&mut self) {
        let Some(hook) = PUT_HOOK.get() else { return };
        let mut added = Self::new();
        hook(&mut added);
        for (name, value) in added.entries {
            if self.get(&name).is_none()
                && let Err(error) = self.insert(name, value)
            {
                tracing::warn!(%error, "a header from the put hook was left out");
            }
        }
    }
}

type PutHook = Box<dyn Fn(&mut Headers) + Send + Sync>;

static PUT_HOOK: OnceLock<PutHook> = OnceLock::new();

/// Calls `hook` for every job and event that this process puts, inside the caller's span, so that
/// it can add a `traceparent`. Headers that the caller set win.
///
/// Like a tracing subscriber it is set once, for the whole process. Its counterpart in the worker
/// is [`on_span`](crate::worker::WorkerBuilder::on_span).
///
/// # Errors
///
/// [`ErrorKind::Misuse`] if a hook is already set.
pub fn set_put_hook(hook: impl Fn(&mut Headers) + Send + Sync + 'static) -> Result<()> {
    PUT_HOOK.set(Box::new(hook)).map_err(|_| {
        Error::new(
            ErrorKind::Misuse,
            "a put hook is already set; set it once, at start-up",
        )
    })
}
