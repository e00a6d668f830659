//! What a job's record looks like, in a listing and alone.

use std::time::Duration;

use anyhow::Result;
use storage_core::{Attempt, AttemptLog, Cursor, Job, JobRecord, JobStatus, Progress, Timestamp};

use super::listing::{OptionalCell, Row};
use super::record::{Record, job_cells, job_rows};
use super::table::Table;
use super::text::{moment, or_dash, preview, relative};
use super::{Output, blocker, json};
use crate::content::Content;

impl Row for JobRecord {
    const COLUMNS: &[&str] = &[
        "ID",
        "NAME",
        "VERSION",
        "OUTCOME",
        "ATTEMPTS",
        "FINISHED",
        "RAN FOR",
        "RESULT OR REASON",
    ];

    fn cells(&self, now: Timestamp) -> Vec<String> {
        let reason = match &self.status {
            JobStatus::Ended { reason, .. } => reason.as_ref().map(|it| it.as_str().as_bytes()),
            JobStatus::Queued { .. } => None,
        };
        let last = self.attempt_log.attempts.last();
        vec![
            self.job.id.to_string(),
            self.job.kind.name().to_string(),
            self.job.kind.version().to_string(),
            or_dash(self.outcome()),
            self.job.attempts.to_string(),
            or_dash(self.finished_at().map(|time| relative(time, now))),
            or_dash(last.map(ran_for)),
            or_dash(self.result.as_deref().or(reason).map(preview)),
        ]
    }

    fn optional_cells(&self, now: Timestamp) -> Vec<OptionalCell> {
        job_cells(&self.job, now)
    }

    fn print_json(&self, out: &mut Output, cursor: Cursor) -> Result<()> {
        print_json(out, self, Some(cursor))
    }
}

impl Record for JobRecord {
    fn job(&self) -> &Job {
        &self.job
    }

    fn own_fields(&self, now: Timestamp) -> Vec<(&'static str, String)> {
        let mut fields = vec![("id", self.job.id.to_string())];
        match &self.status {
            JobStatus::Queued {
                state,
                lease_end,
                worker,
                blocked_by,
                ..
            } => {
                fields.push(("state", state.to_string()));
                fields.extend(blocked_by.as_ref().map(blocker::field));
                fields.extend(lease_end.map(|end| ("lease ends", moment(end, now))));
                fields.extend(worker.map(|worker| ("worker", worker.to_string())));
            }
            JobStatus::Ended {
                outcome,
                finished_at,
                reason,
                dead_letter,
                ..
            } => {
                fields.push(("outcome", outcome.to_string()));
                fields.push(("finished", moment(*finished_at, now)));
                fields.extend(reason.as_ref().map(|it| ("reason", it.to_string())));
                fields.extend(dead_letter.map(|it| ("dead letter", it.to_string())));
            }
        }
        fields.extend(self.started_at().map(|it| ("started", moment(it, now))));
        fields.extend(self.progress.as_ref().map(|it| ("progress", progress(it))));
        fields
    }

    fn print_fields(&self, out: &mut Output, now: Timestamp) -> Result<()> {
        let content = Content::of(&self.job);
        let mut table = job_rows(self.own_fields(now), &content, now)?;
        if self.has_payload {
            table.row([&b"payload"[..], content.payload()])?;
        }
        if let Some(result) = &self.result {
            table.row([&b"result"[..], result])?;
        }
        table.print(out)?;
        print_attempts(out, &self.attempt_log)
    }
}

pub(crate) fn print_json(
    out: &mut Output,
    record: &JobRecord,
    cursor: Option<Cursor>,
) -> Result<()> {
    out.json(&json::JobRecord::new(
        record,
        cursor,
        &Content::of(&record.job),
    ))
}

fn print_attempts(out: &mut Output, log: &AttemptLog) -> Result<()> {
    if log.attempts.is_empty() {
        return Ok(());
    }
    let mut table = Table::new();
    table.row(["RUN", "STARTED", "RAN FOR", "WORKER", "VERDICT", "ERROR"])?;
    for (number, attempt) in log.numbered() {
        let worker = attempt.worker.as_ref();
        table.row([
            number.to_string(),
            attempt.started_at.to_string(),
            ran_for(attempt),
            or_dash(worker.map(|it| format!("{} ({}, pid {})", it.id, it.host, it.pid))),
            attempt.verdict.to_string(),
            or_dash(attempt.error.as_ref()),
        ])?;
    }
    out.line("")?;
    table.print(out)
}

fn ran_for(attempt: &Attempt) -> String {
    let millis = u64::try_from(attempt.duration.as_millis()).unwrap_or(u64::MAX);
    humantime::format_duration(Duration::from_millis(millis)).to_string()
}

fn progress(progress: &Progress) -> String {
    let steps = match progress.total {
        0 => progress.count.to_string(),
        total => format!("{} of {total}", progress.count),
    };
    match progress.text.as_str() {
        "" => steps,
        text => format!("{steps}: {text}"),
    }
}
