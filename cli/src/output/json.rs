//! The objects that `--json` prints. Fields may be added, but never renamed or removed.

use std::collections::BTreeMap;
use std::fmt::Display;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Serialize, Serializer};
use storage_core::{
    self as core, Cursor, DeadLetterId, DeliveryId, JobId, JobState, Limit, Names, PauseScope,
    Rate, Timestamp,
};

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
    pauses: Vec<Pause<'a>>,
    kinds: Vec<KindStats<'a>>,
}

#[derive(Serialize)]
struct KindStats<'a> {
    name: &'a str,
    schema_version: u32,
    #[serde(flatten)]
    counts: Counts,
    paused: bool,
    #[serde(flatten)]
    wait: Wait,
}

#[derive(Serialize)]
pub(crate) struct GroupStats<'a> {
    observed_at: Text<Timestamp>,
    group: Option<&'a str>,
    #[serde(flatten)]
    counts: Counts,
    #[serde(flatten)]
    wait: Wait,
}

/// How long available jobs have waited, and for what.
#[derive(Serialize)]
struct Wait {
    oldest_available_at: Option<Text<Timestamp>>,
    oldest_available_age_seconds: Option<f64>,
    held_by: Option<Text<Limit>>,
}

#[derive(Serialize)]
struct Pause<'a> {
    name: &'a str,
    /// Tells a pause of the whole name from one of its jobs with no group.
    scope: &'static str,
    group: Option<&'a str>,
    ends_at: Option<Text<Timestamp>>,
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

impl<'a> Stats<'a> {
    pub(crate) fn new(stats: &'a core::Stats, pauses: &'a [core::Paused]) -> Self {
        let kinds = stats.kinds.iter().map(|(kind, own)| KindStats {
            name: kind.name().as_str(),
            schema_version: kind.version(),
            counts: own.counts.into(),
            paused: own.paused,
            wait: Wait::new(own.oldest_available, own.held_by, stats.observed_at),
        });
        Self {
            observed_at: Text(stats.observed_at),
            counts: stats.counts.into(),
            paused_names: stats.paused.iter().map(AsRef::as_ref).collect(),
            pauses: pauses.iter().map(Pause::from).collect(),
            kinds: kinds.collect(),
        }
    }
}

impl<'a> GroupStats<'a> {
    pub(crate) fn new(own: &'a core::GroupStats, now: Timestamp) -> Self {
        Self {
            observed_at: Text(now),
            group: own.group.as_ref().map(AsRef::as_ref),
            counts: own.counts.into(),
            wait: Wait::new(own.oldest_available, own.held_by, now),
        }
    }
}

impl Wait {
    fn new(oldest: Option<Timestamp>, held_by: Option<Limit>, now: Timestamp) -> Self {
        let seconds_since = |due| now.since(due).as_millis() as f64 / 1000.0;
        Self {
            oldest_available_at: oldest.map(Text),
            oldest_available_age_seconds: oldest.map(seconds_since),
            held_by: held_by.map(Text),
        }
    }
}

impl<'a> From<&'a core::Paused> for Pause<'a> {
    fn from(pause: &'a core::Paused) -> Self {
        let (scope, group) = match &pause.scope {
            PauseScope::Group(group) => ("group", group.as_ref().map(AsRef::as_ref)),
            _ => ("name", None),
        };
        Self {
            name: pause.name.as_str(),
            scope,
            group,
            ends_at: pause.until.map(Text),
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

#[derive(Serialize)]
pub(crate) struct Policy<'a> {
    names: Text<&'a Names>,
    concurrency: Option<u32>,
    rate: Option<Text<Rate>>,
    burst: Option<u32>,
    #[serde(flatten)]
    each_group: GroupLimits,
    fair: Option<bool>,
    overrides: Vec<Override<'a>>,
}

#[derive(Serialize)]
struct Override<'a> {
    group: &'a str,
    #[serde(flatten)]
    limits: GroupLimits,
}

#[derive(Serialize)]
struct GroupLimits {
    group_concurrency: Option<u32>,
    group_rate: Option<Text<Rate>>,
}

impl<'a> From<&'a core::Policy> for Policy<'a> {
    fn from(policy: &'a core::Policy) -> Self {
        let overrides = policy.overrides.iter().map(|(group, &limits)| Override {
            group: group.as_str(),
            limits: limits.into(),
        });
        Self {
            names: Text(&policy.names),
            concurrency: policy.concurrency,
            rate: policy.rate.map(Text),
            burst: policy.burst,
            each_group: policy.each_group.into(),
            fair: policy.fair,
            overrides: overrides.collect(),
        }
    }
}

impl From<core::GroupLimits> for GroupLimits {
    fn from(limits: core::GroupLimits) -> Self {
        Self {
            group_concurrency: limits.concurrency,
            group_rate: limits.rate.map(Text),
        }
    }
}
