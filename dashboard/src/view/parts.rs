//! The small parts: badges, times, and what stands in for missing data.

use std::fmt;
use std::sync::Arc;

use askama::Template;
use storage_core::{Error, ErrorKind, Limit, Timestamp};

use super::text;

/// A colour with a meaning, the gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tone {
    Bad,
    Warning,
    Active,
    Good,
    Plain,
}

impl Tone {
    /// Of a state of a job, an attempt, a worker, a step or a workflow.
    pub(super) fn of(state: &str) -> Self {
        match state {
            "dead" | "stopped" | "stuck" | "failed" | "gone" | "lapse" => Self::Bad,
            "blocked" | "expired" | "retry" => Self::Warning,
            "processing" | "running" => Self::Active,
            "done" | "live" => Self::Good,
            _ => Self::Plain,
        }
    }
}

/// As a CSS class.
impl fmt::Display for Tone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Bad => "bad",
            Self::Warning => "warning",
            Self::Active => "active",
            Self::Good => "good",
            Self::Plain => "plain",
        })
    }
}

#[derive(Clone, Copy, Debug, Template)]
#[template(
    ext = "html",
    source = r#"<span class="badge {{ tone }}">{{ label }}</span>"#
)]
pub(crate) struct Badge {
    pub(crate) tone: Tone,
    pub(crate) label: &'static str,
}

impl Badge {
    pub(crate) fn of(state: &'static str) -> Self {
        Self {
            tone: Tone::of(state),
            label: state,
        }
    }

    pub(crate) fn of_limit(limit: &Limit) -> Self {
        let label = match limit {
            Limit::Pause => "name paused",
            Limit::Concurrency => "concurrency limit",
            Limit::Rate => "rate limit",
            Limit::GroupPause => "group paused",
            Limit::GroupConcurrency => "group concurrency limit",
            Limit::GroupRate => "group rate limit",
            other => other.as_str(),
        };
        let tone = Tone::Warning;
        Self { tone, label }
    }
}

/// `5m ago` or `in 5m`, with the time itself as its tooltip.
#[derive(Debug, Template)]
#[template(
    ext = "html",
    source = r#"<time datetime="{{ time }}" title="{{ time }}">{{ self.relative() }}</time>"#
)]
pub(crate) struct Moment {
    time: Timestamp,
    now: Timestamp,
}

impl Moment {
    pub(crate) fn new(time: Timestamp, now: Timestamp) -> Self {
        Self { time, now }
    }

    pub(crate) fn relative(&self) -> String {
        let (ahead, ago) = (self.time.since(self.now), self.now.since(self.time));
        match (ahead.as_secs(), ago.as_secs()) {
            (0, 0) => "just now".to_owned(),
            (0, _) => format!("{} ago", text::age(&ago)),
            _ => format!("in {}", text::age(&ahead)),
        }
    }
}

/// An answer, or what a page draws in its place.
pub(crate) type Shown<T> = Result<Arc<T>, Placeholder>;

#[derive(Clone, Debug, Template)]
#[template(path = "parts/placeholder.html")]
pub(crate) enum Placeholder {
    #[template(block = "loading")]
    Loading,
    #[template(block = "lacking")]
    Lacking(Error),
}

impl Placeholder {
    fn explanation(&self) -> String {
        match self {
            Self::Lacking(error) if error.kind() == ErrorKind::NotMigrated => {
                "This needs format 2 of the outbox's tables. Run “outbox migrate”, or call \
                 “migrate” on the store."
                    .to_owned()
            }
            Self::Lacking(error) => text::sentence(error),
            Self::Loading => String::new(),
        }
    }
}
