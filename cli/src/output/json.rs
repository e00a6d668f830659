//! The objects that `--json` prints. Fields may be added, but never renamed or removed.

use std::collections::BTreeMap;
use std::fmt::Display;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Serialize, Serializer};
use storage_core::{self as core, Cursor, DeadLetterId, DeliveryId, JobId, JobState, Timestamp};

use crate::content::Content;

/// A value as a JSON string.
struct Text<T>(T);

impl<T: Display> Serialize for Text<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

/// One field, `name` if the bytes are UTF-8 and `name_base64` if not.
struct Bytes<'a>(&'static str, &'a [u8]);

impl Serialize for Bytes<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(name, bytes) = self;
        match str::from_utf8(bytes) {
            Ok(text) => serializer.collect_map([(name, text)]),
            Err(_) => serializer.collect_map([(format!("{name}_base64"), STANDARD.encode(bytes))]),
        }
    }
}

#[derive(Serialize)]
pub(crate) struct Receipt {
    id: Text<JobId>,
    created: bool,
}

impl From<core::Receipt> for Receipt {
    fn from(receipt: core::Receipt) -> Self {
        Self {
            id: Text(receipt.id),
            created: receipt.created,
        }
    }
}

#[derive(Serialize)]
pub(crate) struct QueuedJob<'a> {
    id: Text<JobId>,
    state: Text<JobState>,
    lease_ends_at: Option<Text<Timestamp>>,
    cursor: Text<Cursor>,
    #[serde(flatten)]
    job: Job<'a>,
}

impl<'a> QueuedJob<'a> {
    pub(crate) fn new(queued: &'a core::QueuedJob, cursor: Cursor, job: Job<'a>) -> Self {
        Self {
            id: Text(queued.job.id),
            state: Text(queued.state),
            lease_ends_at: queued.lease_end.map(Text),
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
    created_at: Text<Timestamp>,
    due_at: Text<Timestamp>,
    attempts: u32,
    lapses: u32,
    last_error: Option<&'a str>,
    headers: BTreeMap<&'a str, &'a str>,
    delivery: Option<Delivery<'a>>,
    #[serde(flatten)]
    payload: Bytes<'a>,
}

impl<'a> From<&'a Content<'a>> for Job<'a> {
    fn from(content: &'a Content<'a>) -> Self {
        let job = content.job;
        Self {
            name: job.kind.name().as_str(),
            schema_version: job.kind.version(),
            priority: job.priority.as_str(),
            group: job.group.as_ref().map(AsRef::as_ref),
            ordering_key: job.ordering_key.as_ref().map(AsRef::as_ref),
            created_at: Text(job.created_at),
            due_at: Text(job.due),
            attempts: job.attempts,
            lapses: job.lapses,
            last_error: job.last_error.as_ref().map(AsRef::as_ref),
            headers: job.headers.iter().collect(),
            delivery: content.delivery.as_ref().map(Delivery::from),
            payload: Bytes("payload", content.payload()),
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
            snapshot: Bytes("snapshot", &delivery.target.snapshot),
        }
    }
}

#[derive(Serialize)]
pub(crate) struct Stats<'a> {
    observed_at: Text<Timestamp>,
    #[serde(flatten)]
    counts: Counts,
    paused_names: Vec<&'a str>,
    kinds: Vec<KindStats<'a>>,
}

#[derive(Serialize)]
struct KindStats<'a> {
    name: &'a str,
    schema_version: u32,
    #[serde(flatten)]
    counts: Counts,
    paused: bool,
    oldest_available_at: Option<Text<Timestamp>>,
    oldest_available_age_seconds: Option<f64>,
}

#[derive(Serialize)]
struct Counts {
    total: u64,
    available: u64,
    scheduled: u64,
    blocked: u64,
    processing: u64,
    dead: u64,
}

impl<'a> From<&'a core::Stats> for Stats<'a> {
    fn from(stats: &'a core::Stats) -> Self {
        let seconds_since = |due| stats.observed_at.since(due).as_millis() as f64 / 1000.0;
        let kinds = stats.kinds.iter().map(|(kind, own)| KindStats {
            name: kind.name().as_str(),
            schema_version: kind.version(),
            counts: own.counts.into(),
            paused: own.paused,
            oldest_available_at: own.oldest_available.map(Text),
            oldest_available_age_seconds: own.oldest_available.map(seconds_since),
        });
        Self {
            observed_at: Text(stats.observed_at),
            counts: stats.counts.into(),
            paused_names: stats.paused.iter().map(AsRef::as_ref).collect(),
            kinds: kinds.collect(),
        }
    }
}

impl From<core::Counts> for Counts {
    fn from(counts: core::Counts) -> Self {
        Self {
            total: counts.total(),
            available: counts.available,
            scheduled: counts.scheduled,
            blocked: counts.blocked,
            processing: counts.processing,
            dead: counts.dead,
        }
    }
}
