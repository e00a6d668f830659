//! How a job reaches its command: as standard input and as variables.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::process::Command;

use storage_core::Job;
use storage_core::worker::HandlerResult;

use super::system;
use crate::content::Content;

/// A file and not a pipe: if the worker died while it filled a pipe, the command would take the
/// first part of the payload for all of it.
pub(super) fn payload_file(payload: &[u8]) -> io::Result<File> {
    let mut file = tempfile::tempfile()?;
    file.write_all(payload)?;
    file.rewind()?;
    Ok(file)
}

pub(super) fn set_environment(
    command: &mut Command,
    content: &Content<'_>,
    attempt: u32,
) -> HandlerResult {
    let (job, delivery) = (content.job, content.delivery.as_ref());
    let headers: BTreeMap<_, _> = job.headers.iter().collect();
    command.envs([
        ("OUTBOX_JOB_ID", job.id.to_string()),
        ("OUTBOX_JOB_NAME", job.kind.name().to_string()),
        ("OUTBOX_SCHEMA_VERSION", job.kind.version().to_string()),
        ("OUTBOX_ATTEMPT", attempt.to_string()),
        ("OUTBOX_HEADERS", serde_json::to_string(&headers)?),
    ]);

    let id = delivery.map(|delivery| delivery.id.to_string());
    for (name, value) in [
        ("OUTBOX_DELIVERY_ID", id.as_ref().map(String::as_bytes)),
        ("OUTBOX_EVENT_ID", delivery.map(|it| it.event.id.as_bytes())),
        (
            "OUTBOX_TARGET_ID",
            delivery.map(|it| it.target.id.as_bytes()),
        ),
        (
            "OUTBOX_TARGET_SNAPSHOT",
            delivery.map(|it| &*it.target.snapshot),
        ),
    ] {
        match value {
            Some(value) => command.env(name, system::variable(value)?),
            // This worker may itself have been started for a delivery.
            None => command.env_remove(name),
        };
    }
    for (name, value) in optional_variables(job) {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    Ok(())
}

/// What only some jobs have.
fn optional_variables(job: &Job) -> [(&'static str, Option<String>); 8] {
    let member = job.member();
    let before = member.and_then(|it| it.before);
    [
        (
            "OUTBOX_COALESCING_KEY",
            job.coalescing_key().map(Into::into),
        ),
        (
            "OUTBOX_EXPIRES_AT",
            job.expires_at().map(|it| it.to_string()),
        ),
        ("OUTBOX_WORKFLOW", member.map(|it| it.workflow.into())),
        ("OUTBOX_STEP", member.map(|it| it.step.into())),
        ("OUTBOX_BEFORE_TOTAL", before.map(|it| it.total.to_string())),
        ("OUTBOX_BEFORE_DONE", before.map(|it| it.done.to_string())),
        ("OUTBOX_BEFORE_DEAD", before.map(|it| it.dead.to_string())),
        (
            "OUTBOX_BEFORE_CANCELLED",
            before.map(|it| it.cancelled.to_string()),
        ),
    ]
}
