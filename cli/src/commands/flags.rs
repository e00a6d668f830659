//! Flags that several commands share.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use jiff::SignedDuration;
use jiff::fmt::temporal::Pieces;
use storage_core::{DeadFilter, JobFilter, Key, Name, Priority, Timestamp, When};

// What a job and an event can both be put with.
#[derive(Debug, clap::Args)]
pub(super) struct Options {
    /// The payload's schema version
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub(super) schema_version: u32,

    /// Hold it back this long, such as 5m or "1h 30m"
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    delay: Option<Duration>,

    /// Hold it back until then, such as 2030-01-31T09:00:00Z or 2030-01-31T10:00+01:00
    #[arg(long, value_name = "TIME", value_parser = time, conflicts_with = "delay")]
    at: Option<Timestamp>,

    /// Run everything with this key one at a time, in the order of the puts
    #[arg(long, value_name = "KEY")]
    pub(super) ordering_key: Option<String>,

    /// Which due job goes first
    #[arg(long, default_value_t)]
    #[arg(value_parser = PossibleValuesParser::new(Priority::ALL.map(Priority::as_str))
        .try_map(|name| name.parse::<Priority>()))]
    pub(super) priority: Priority,

    /// Attach a header; may be repeated
    #[arg(long = "header", value_name = "NAME=VALUE", value_parser = header)]
    pub(super) headers: Vec<(String, String)>,
}

impl Options {
    pub(super) fn due(&self) -> When {
        self.at
            .map_or(When::After(self.delay.unwrap_or_default()), When::At)
    }
}

// What jobs and dead letters can both be chosen by.
#[derive(Debug, clap::Args)]
pub(super) struct Filter {
    /// Only jobs with this name
    #[arg(long)]
    name: Option<Name>,

    /// Only this schema version of that name
    #[arg(long, value_name = "N", requires = "name")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    schema_version: Option<u32>,

    /// Only this group
    #[arg(long)]
    group: Option<Key>,

    /// Only this ordering key
    #[arg(long, value_name = "KEY")]
    ordering_key: Option<Key>,
}

impl Filter {
    pub(super) fn jobs(self) -> JobFilter {
        let mut filter = JobFilter::all();
        (filter.name, filter.version) = (self.name, self.schema_version);
        (filter.group, filter.ordering_key) = (self.group, self.ordering_key);
        filter
    }

    pub(super) fn dead_letters(self) -> DeadFilter {
        let mut filter = DeadFilter::all();
        (filter.name, filter.version) = (self.name, self.schema_version);
        (filter.group, filter.ordering_key) = (self.group, self.ordering_key);
        filter
    }
}

/// A time without an offset is refused: the zone of a server is seldom the one that was meant.
pub(super) fn time(text: &str) -> Result<Timestamp, String> {
    instant(text).map_err(|problem| {
        format!(
            "{problem}; give a time with its offset, in the years 1970 to 9999 in UTC, such as \
             2030-01-31T09:00:00Z"
        )
    })
}

/// Works from the pieces, because the range of `jiff::Timestamp` ends a day before ours.
fn instant(text: &str) -> Result<Timestamp> {
    let pieces = Pieces::parse(text)?;
    let time = pieces.time().context("it has no time of day")?;
    let offset = pieces.to_numeric_offset().context("it has no offset")?;
    let epoch = jiff::civil::date(1970, 1, 1).at(0, 0, 0, 0);
    let local = pieces.date().to_datetime(time).duration_since(epoch);
    let utc = local - SignedDuration::from_secs(offset.seconds().into());
    ensure!(!utc.is_negative(), "it is before {}", Timestamp::MIN);
    let time = Timestamp::from_millis(utc.as_millis().try_into()?).ok();
    time.with_context(|| format!("it is after {}", Timestamp::MAX))
}

fn header(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').context("write it as NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}
