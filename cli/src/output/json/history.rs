//! All that is known of one job.

use serde::Serialize;
use storage_core::{
    self as core, AttemptVerdict, Cursor, DeadLetterId, JobId, JobOutcome, JobState, JobStatus,
    Timestamp, WorkerId,
};

use super::jobs::{Blocked, Job};
use super::{Bytes, Text};
use crate::content::Content;

#[derive(Serialize)]
pub(crate) struct JobRecord<'a> {
    id: Text<JobId>,
    outcome: Option<Text<JobOutcome>>,
    #[serde(flatten)]
    status: Status<'a>,
    started_at: Option<Text<Timestamp>>,
    finished_at: Option<Text<Timestamp>>,
    cursor: Option<Text<Cursor>>,
    #[serde(flatten)]
    job: Job<'a>,
    progress: Option<Progress<'a>>,
    #[serde(flatten)]
    result: Bytes<'a>,
    attempt_log: Vec<Attempt<'a>>,
    attempts_omitted: u32,
}

#[derive(Default, Serialize)]
struct Status<'a> {
    state: Option<Text<JobState>>,
    #[serde(flatten)]
    blocked: Blocked<'a>,
    lease_ends_at: Option<Text<Timestamp>>,
    worker: Option<Text<WorkerId>>,
    reason: Option<&'a str>,
    dead_letter_id: Option<Text<DeadLetterId>>,
}

#[derive(Serialize)]
struct Progress<'a> {
    count: u64,
    total: u64,
    text: &'a str,
}

#[derive(Serialize)]
struct Attempt<'a> {
    started_at: Text<Timestamp>,
    duration_ms: u64,
    worker: Option<Text<WorkerId>>,
    host: Option<&'a str>,
    pid: Option<u32>,
    verdict: Text<AttemptVerdict>,
    error: Option<&'a str>,
}

impl<'a> JobRecord<'a> {
    pub(crate) fn new(
        record: &'a core::JobRecord,
        cursor: Option<Cursor>,
        content: &'a Content<'a>,
    ) -> Self {
        let (mut job, log) = (Job::from(content), &record.attempt_log);
        job.payload.1 = job.payload.1.filter(|_| record.has_payload);
        Self {
            id: Text(record.job.id),
            outcome: record.outcome().map(Text),
            status: Status::from(&record.status),
            started_at: record.started_at().map(Text),
            finished_at: record.finished_at().map(Text),
            cursor: cursor.map(Text),
            job,
            progress: record.progress.as_ref().map(|progress| Progress {
                count: progress.count,
                total: progress.total,
                text: &progress.text,
            }),
            result: Bytes("result", record.result.as_deref()),
            attempt_log: log.attempts.iter().map(Attempt::from).collect(),
            attempts_omitted: log.omitted,
        }
    }
}

impl<'a> From<&'a JobStatus> for Status<'a> {
    fn from(status: &'a JobStatus) -> Self {
        match status {
            JobStatus::Queued {
                state,
                lease_end,
                worker,
                blocked_by,
                ..
            } => Self {
                state: Some(Text(*state)),
                blocked: blocked_by.as_ref().into(),
                lease_ends_at: lease_end.map(Text),
                worker: worker.map(Text),
                ..Self::default()
            },
            JobStatus::Ended {
                reason,
                dead_letter,
                ..
            } => Self {
                reason: reason.as_ref().map(AsRef::as_ref),
                dead_letter_id: dead_letter.map(Text),
                ..Self::default()
            },
        }
    }
}

impl<'a> From<&'a core::Attempt> for Attempt<'a> {
    fn from(attempt: &'a core::Attempt) -> Self {
        let worker = attempt.worker.as_ref();
        Self {
            started_at: Text(attempt.started_at),
            duration_ms: u64::try_from(attempt.duration.as_millis()).unwrap_or(u64::MAX),
            worker: worker.map(|it| Text(it.id)),
            host: worker.map(|it| &*it.host),
            pid: worker.map(|it| it.pid),
            verdict: Text(attempt.verdict),
            error: attempt.error.as_ref().map(AsRef::as_ref),
        }
    }
}
