//! Stats, by kind and by group.

use serde::Serialize;
use storage_core::{self as core, Limit, PauseScope, Timestamp};

use super::Text;

#[derive(Serialize)]
pub(crate) struct Stats<'a> {
    observed_at: Text<Timestamp>,
    #[serde(flatten)]
    counts: Counts,
    stopped: u64,
    paused_names: Vec<&'a str>,
    pauses: Vec<Pause<'a>>,
    held: Vec<Held<'a>>,
    kinds: Vec<KindStats<'a>>,
}

#[derive(Serialize)]
struct Held<'a> {
    name: &'a str,
    limit: Text<Limit>,
    jobs: u64,
}

#[derive(Serialize)]
struct KindStats<'a> {
    name: &'a str,
    schema_version: u32,
    #[serde(flatten)]
    counts: Counts,
    stopped: u64,
    paused: bool,
    live_workers: Option<usize>,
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
            stopped: own.stopped,
            paused: own.paused,
            live_workers: (stats.live_workers.as_ref()).and_then(|live| live.get(kind).copied()),
            wait: Wait::new(own.oldest_available, own.held_by, stats.observed_at),
        });
        let held = stats.held.iter().map(|((name, limit), &jobs)| Held {
            name: name.as_str(),
            limit: Text(*limit),
            jobs,
        });
        Self {
            observed_at: Text(stats.observed_at),
            counts: stats.counts.into(),
            stopped: stats.kinds.values().map(|own| own.stopped).sum(),
            paused_names: stats.paused.iter().map(AsRef::as_ref).collect(),
            pauses: pauses.iter().map(Pause::from).collect(),
            held: held.collect(),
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
