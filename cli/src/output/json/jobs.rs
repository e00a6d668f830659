//! Receipts, jobs and dead letters.

use std::collections::BTreeMap;

use serde::Serialize;
use storage_core::{
    self as core, Blocker, Cursor, DeadLetterId, DeliveryId, JobId, JobState, OnWaiting, Timestamp,
    WorkerId,
};

use super::workflows::Counts;
use super::{Bytes, Text};
use crate::content::Content;

#[derive(Serialize)]
pub(crate) struct Receipt {
    id: Text<JobId>,
    created: bool,
    /// Left out of a put that has no coalescing key.
    #[serde(skip_serializing_if = "Option::is_none")]
    coalesced: Option<Option<&'static str>>,
}

impl Receipt {
    pub(crate) fn new(receipt: core::Receipt, has_coalescing_key: bool) -> Self {
        Self {
            id: Text(receipt.id),
            created: receipt.created,
            coalesced: has_coalescing_key.then(|| receipt.coalesced.map(OnWaiting::as_str)),
        }
    }
}

/// Why a job is blocked.
#[derive(Default, Serialize)]
pub(super) struct Blocked<'a> {
    blocked_by: Option<&'static str>,
    awaited_steps: Option<Vec<&'a str>>,
}

impl<'a> From<Option<&'a Blocker>> for Blocked<'a> {
    fn from(blocker: Option<&'a Blocker>) -> Self {
        Self {
            blocked_by: blocker.map(Blocker::as_str),
            awaited_steps: match blocker {
                Some(Blocker::Steps(steps)) => Some(steps.iter().map(AsRef::as_ref).collect()),
                _ => None,
            },
        }
    }
}

#[derive(Serialize)]
pub(crate) struct QueuedJob<'a> {
    id: Text<JobId>,
    state: Text<JobState>,
    #[serde(flatten)]
    blocked: Blocked<'a>,
    lease_ends_at: Option<Text<Timestamp>>,
    worker: Option<Text<WorkerId>>,
    cursor: Text<Cursor>,
    #[serde(flatten)]
    job: Job<'a>,
}

impl<'a> QueuedJob<'a> {
    pub(crate) fn new(queued: &'a core::QueuedJob, cursor: Cursor, job: Job<'a>) -> Self {
        Self {
            id: Text(queued.job.id),
            state: Text(queued.state),
            blocked: queued.blocked_by.as_ref().into(),
            lease_ends_at: queued.lease_end.map(Text),
            worker: queued.worker.map(Text),
            cursor: Text(cursor),
            job,
        }
    }
}

#[derive(Serialize)]
pub(crate) struct DeadLetter<'a> {
    id: Text<DeadLetterId>,
    job_id: Text<JobId>,
    reason: &'a str,
    died_at: Text<Timestamp>,
    cursor: Text<Cursor>,
    #[serde(flatten)]
    job: Job<'a>,
}

impl<'a> DeadLetter<'a> {
    pub(crate) fn new(letter: &'a core::DeadLetter, cursor: Cursor, job: Job<'a>) -> Self {
        Self {
            id: Text(letter.id),
            job_id: Text(letter.job.id),
            reason: letter.reason.as_str(),
            died_at: Text(letter.died_at),
            cursor: Text(cursor),
            job,
        }
    }
}

/// The fields that jobs and dead letters share.
#[derive(Serialize)]
pub(crate) struct Job<'a> {
    name: &'a str,
    schema_version: u32,
    priority: &'static str,
    group: Option<&'a str>,
    ordering_key: Option<&'a str>,
    coalescing_key: Option<&'a str>,
    workflow: Option<&'a str>,
    step: Option<&'a str>,
    before: Option<Counts>,
    created_at: Text<Timestamp>,
    due_at: Text<Timestamp>,
    expires_at: Option<Text<Timestamp>>,
    attempts: u32,
    lapses: u32,
    last_error: Option<&'a str>,
    headers: BTreeMap<&'a str, &'a str>,
    delivery: Option<Delivery<'a>>,
    #[serde(flatten)]
    pub(super) payload: Bytes<'a>,
}

impl<'a> From<&'a Content<'a>> for Job<'a> {
    fn from(content: &'a Content<'a>) -> Self {
        let (job, member) = (content.job, content.job.member());
        Self {
            name: job.kind.name().as_str(),
            schema_version: job.kind.version(),
            priority: job.priority.as_str(),
            group: job.group.as_ref().map(AsRef::as_ref),
            ordering_key: content.ordering_key(),
            coalescing_key: job.coalescing_key(),
            workflow: member.map(|it| it.workflow),
            step: member.map(|it| it.step),
            before: member.and_then(|it| it.before).map(Counts::from),
            created_at: Text(job.created_at),
            due_at: Text(job.due),
            expires_at: job.expires_at().map(Text),
            attempts: job.attempts,
            lapses: job.lapses,
            last_error: job.last_error.as_ref().map(AsRef::as_ref),
            headers: job.headers.iter().collect(),
            delivery: content.delivery.as_ref().map(Delivery::from),
            payload: Bytes("payload", Some(content.payload())),
        }
    }
}

#[derive(Serialize)]
struct Delivery<'a> {
    id: Text<DeliveryId>,
    event_id: &'a str,
    topic: &'a str,
    occurred_at: Text<Timestamp>,
    target_kind: &'a str,
    target_id: &'a str,
    #[serde(flatten)]
    snapshot: Bytes<'a>,
}

impl<'a> From<&'a core::Delivery> for Delivery<'a> {
    fn from(delivery: &'a core::Delivery) -> Self {
        Self {
            id: Text(delivery.id),
            event_id: &delivery.event.id,
            topic: &delivery.event.topic,
            occurred_at: Text(delivery.event.occurred_at),
            target_kind: &delivery.target.kind,
            target_id: &delivery.target.id,
            snapshot: Bytes("snapshot", Some(&delivery.target.snapshot)),
        }
    }
}
