//! What jobs and dead letters look like, in a listing and alone.

use anyhow::Result;
use storage_core::{Cursor, DeadLetter, Job, QueuedJob, Timestamp};

use super::table::Table;
use super::text::{moment, preview, relative};
use super::{Output, json};
use crate::content::Content;

/// A job, a dead letter, or a record of history.
pub(crate) trait Record {
    const COLUMNS: &[&str];

    fn job(&self) -> &Job;

    /// One value for each of the columns.
    fn cells(&self, now: Timestamp) -> Vec<String>;

    /// The fields that it has beyond its job's.
    fn own_fields(&self, now: Timestamp) -> Vec<(&'static str, String)>;

    fn print_json(&self, out: &mut Output, cursor: Cursor) -> Result<()>;

    /// Every field, one a line.
    fn print_fields(&self, out: &mut Output, now: Timestamp) -> Result<()> {
        let content = Content::of(self.job());
        let mut table = job_rows(self.own_fields(now), &content, now)?;
        table.row([&b"payload"[..], content.payload()])?;
        table.print(out)
    }
}

impl Record for QueuedJob {
    const COLUMNS: &[&str] = &[
        "ID", "NAME", "VERSION", "STATE", "ATTEMPTS", "CREATED", "DUE", "PAYLOAD",
    ];

    fn job(&self) -> &Job {
        &self.job
    }

    fn cells(&self, now: Timestamp) -> Vec<String> {
        let job = &self.job;
        vec![
            job.id.to_string(),
            job.kind.name().to_string(),
            job.kind.version().to_string(),
            self.state.to_string(),
            job.attempts.to_string(),
            relative(job.created_at, now),
            relative(job.due, now),
            preview(Content::of(job).payload()),
        ]
    }

    fn own_fields(&self, now: Timestamp) -> Vec<(&'static str, String)> {
        let mut fields = vec![
            ("id", self.job.id.to_string()),
            ("state", self.state.to_string()),
        ];
        fields.extend(self.lease_end.map(|end| ("lease ends", moment(end, now))));
        fields.extend(self.worker.map(|worker| ("worker", worker.to_string())));
        fields
    }

    fn print_json(&self, out: &mut Output, cursor: Cursor) -> Result<()> {
        let content = Content::of(&self.job);
        out.json(&json::QueuedJob::new(self, cursor, (&content).into()))
    }
}

impl Record for DeadLetter {
    const COLUMNS: &[&str] = &["ID", "NAME", "VERSION", "ATTEMPTS", "DIED", "REASON"];

    fn job(&self) -> &Job {
        &self.job
    }

    fn cells(&self, now: Timestamp) -> Vec<String> {
        vec![
            self.id.to_string(),
            self.job.kind.name().to_string(),
            self.job.kind.version().to_string(),
            self.job.attempts.to_string(),
            relative(self.died_at, now),
            preview(self.reason.as_str()),
        ]
    }

    fn own_fields(&self, now: Timestamp) -> Vec<(&'static str, String)> {
        vec![
            ("id", self.id.to_string()),
            ("job id", self.job.id.to_string()),
            ("died", moment(self.died_at, now)),
            ("reason", self.reason.to_string()),
        ]
    }

    fn print_json(&self, out: &mut Output, cursor: Cursor) -> Result<()> {
        let content = Content::of(&self.job);
        out.json(&json::DeadLetter::new(self, cursor, (&content).into()))
    }
}

/// A row for each of `own_fields`, and for each field of the job but its payload.
pub(super) fn job_rows(
    own_fields: Vec<(&'static str, String)>,
    content: &Content<'_>,
    now: Timestamp,
) -> Result<Table> {
    let mut table = Table::new();
    for (name, value) in own_fields.into_iter().chain(fields(content, now)) {
        table.row([name, &value])?;
    }
    if let Some(delivery) = &content.delivery {
        table.row([&b"snapshot"[..], &delivery.target.snapshot])?;
    }
    Ok(table)
}

fn fields(content: &Content<'_>, now: Timestamp) -> Vec<(&'static str, String)> {
    let job = content.job;
    let mut fields = vec![
        ("name", job.kind.name().to_string()),
        ("schema version", job.kind.version().to_string()),
        ("priority", job.priority.to_string()),
        ("created", moment(job.created_at, now)),
        ("due", moment(job.due, now)),
        ("attempts", job.attempts.to_string()),
        ("lapses", job.lapses.to_string()),
    ];
    let optional = [
        ("group", job.group.as_ref().map(ToString::to_string)),
        (
            "ordering key",
            job.ordering_key.as_ref().map(ToString::to_string),
        ),
        (
            "last error",
            job.last_error.as_ref().map(ToString::to_string),
        ),
    ];
    fields.extend(
        optional
            .into_iter()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    fields.extend(
        job.headers
            .iter()
            .map(|(name, value)| ("header", format!("{name}={value}"))),
    );
    if let Some(delivery) = &content.delivery {
        fields.extend([
            ("delivery id", delivery.id.to_string()),
            ("event id", delivery.event.id.clone()),
            ("target id", delivery.target.id.clone()),
        ]);
    }
    fields
}
