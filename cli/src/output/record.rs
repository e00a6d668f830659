//! What jobs and dead letters look like, in a listing and alone.

use anyhow::Result;
use storage_core::{Cursor, DeadLetter, Job, QueuedJob, Timestamp};

use super::listing::{OptionalCell, Row};
use super::table::Table;
use super::text::{moment, preview, relative};
use super::{Output, blocker, json, workflows};
use crate::content::Content;

/// A job, a dead letter, or a record of history.
pub(crate) trait Record: Row {
    fn job(&self) -> &Job;

    /// The fields that it has beyond its job's.
    fn own_fields(&self, now: Timestamp) -> Vec<(&'static str, String)>;

    /// Every field, one a line.
    fn print_fields(&self, out: &mut Output, now: Timestamp) -> Result<()> {
        let content = Content::of(self.job());
        let mut table = job_rows(self.own_fields(now), &content, now)?;
        table.row([&b"payload"[..], content.payload()])?;
        table.print(out)
    }
}

impl Row for QueuedJob {
    const COLUMNS: &[&str] = &[
        "ID", "NAME", "VERSION", "STATE", "ATTEMPTS", "CREATED", "DUE", "PAYLOAD",
    ];

    fn cells(&self, now: Timestamp) -> Vec<String> {
        let job = &self.job;
        vec![
            job.id.to_string(),
            job.kind.name().to_string(),
            job.kind.version().to_string(),
            self.state.to_string(),
            job.attempts.to_string(),
            relative(job.created_at, now),
            due(job, |time| relative(time, now)),
            preview(Content::of(job).payload()),
        ]
    }

    fn optional_cells(&self, now: Timestamp) -> Vec<OptionalCell> {
        let mut cells = vec![("BLOCKED BY", self.blocked_by.as_ref().map(blocker::brief))];
        cells.extend(job_cells(&self.job, now));
        cells
    }

    fn print_json(&self, out: &mut Output, cursor: Cursor) -> Result<()> {
        let content = Content::of(&self.job);
        out.json(&json::QueuedJob::new(self, cursor, (&content).into()))
    }
}

impl Record for QueuedJob {
    fn job(&self) -> &Job {
        &self.job
    }

    fn own_fields(&self, now: Timestamp) -> Vec<(&'static str, String)> {
        let mut fields = vec![
            ("id", self.job.id.to_string()),
            ("state", self.state.to_string()),
        ];
        fields.extend(self.blocked_by.as_ref().map(blocker::field));
        fields.extend(self.lease_end.map(|end| ("lease ends", moment(end, now))));
        fields.extend(self.worker.map(|worker| ("worker", worker.to_string())));
        fields
    }
}

impl Row for DeadLetter {
    const COLUMNS: &[&str] = &["ID", "NAME", "VERSION", "ATTEMPTS", "DIED", "REASON"];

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

    fn optional_cells(&self, now: Timestamp) -> Vec<OptionalCell> {
        job_cells(&self.job, now)
    }

    fn print_json(&self, out: &mut Output, cursor: Cursor) -> Result<()> {
        let content = Content::of(&self.job);
        out.json(&json::DeadLetter::new(self, cursor, (&content).into()))
    }
}

impl Record for DeadLetter {
    fn job(&self) -> &Job {
        &self.job
    }

    fn own_fields(&self, now: Timestamp) -> Vec<(&'static str, String)> {
        vec![
            ("id", self.id.to_string()),
            ("job id", self.job.id.to_string()),
            ("died", moment(self.died_at, now)),
            ("reason", self.reason.to_string()),
        ]
    }
}

/// What only some jobs have.
pub(super) fn job_cells(job: &Job, now: Timestamp) -> Vec<OptionalCell> {
    let member = job.member();
    vec![
        ("WORKFLOW", member.map(|it| preview(it.workflow))),
        ("STEP", member.map(|it| preview(it.step))),
        ("EXPIRES", job.expires_at().map(|it| relative(it, now))),
        ("COALESCING KEY", job.coalescing_key().map(preview)),
    ]
}

/// A stopped job is stored as due at the last time that there is.
fn due(job: &Job, show: impl FnOnce(Timestamp) -> String) -> String {
    if job.due == Timestamp::MAX && job.attempts > 0 {
        "never".to_owned()
    } else {
        show(job.due)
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
    let (job, member) = (content.job, content.job.member());
    let mut fields = vec![
        ("name", job.kind.name().to_string()),
        ("schema version", job.kind.version().to_string()),
        ("priority", job.priority.to_string()),
        ("created", moment(job.created_at, now)),
        ("due", due(job, |time| moment(time, now))),
        ("attempts", job.attempts.to_string()),
        ("lapses", job.lapses.to_string()),
    ];
    let optional = [
        ("group", job.group.as_ref().map(ToString::to_string)),
        ("ordering key", content.ordering_key().map(str::to_owned)),
        ("coalescing key", job.coalescing_key().map(str::to_owned)),
        ("expires", job.expires_at().map(|it| moment(it, now))),
        ("workflow", member.map(|it| it.workflow.to_owned())),
        ("step", member.map(|it| it.step.to_owned())),
        (
            "jobs before",
            member.and_then(|it| it.before).map(workflows::counts),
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
