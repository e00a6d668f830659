//! The objects that `--json` prints. Fields may be added, but never renamed or removed.

mod history;
mod jobs;
mod policies;
mod stats;
mod workers;
mod workflows;

use std::fmt::Display;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Serialize, Serializer};

pub(crate) use self::history::JobRecord;
pub(crate) use self::jobs::{DeadLetter, QueuedJob, Receipt};
pub(crate) use self::policies::Policy;
pub(crate) use self::stats::{GroupStats, Stats};
pub(crate) use self::workers::{Schedule, Worker};
pub(crate) use self::workflows::{StepResult, Workflow, WorkflowReceipt, WorkflowRow};

/// A value as a JSON string.
struct Text<T>(T);

impl<T: Display> Serialize for Text<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

/// One field, `name` if the bytes are UTF-8 and `name_base64` if not. With no bytes, `name` is null.
struct Bytes<'a>(&'static str, Option<&'a [u8]>);

impl Serialize for Bytes<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(name, Some(bytes)) = self else {
            return serializer.collect_map([(self.0, ())]);
        };
        match str::from_utf8(bytes) {
            Ok(text) => serializer.collect_map([(name, text)]),
            Err(_) => serializer.collect_map([(format!("{name}_base64"), STANDARD.encode(bytes))]),
        }
    }
}
