//! Flags that several commands share.

use std::time::Duration;

use anyhow::{Context, Result};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use storage_core::__private::parse_duration;
use storage_core::{DeadFilter, JobFilter, Key, Name, Priority, Timestamp, When};

pub(super) use crate::input::time;

// What a job and an event can both be put with.
#[derive(Debug, clap::Args)]
pub(super) struct Options {
    /// The payload's schema version
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub(super) schema_version: u32,

    /// Hold it back this long, such as 5m or "1h 30m"
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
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
        when(self.delay, self.at).unwrap_or(When::NOW)
    }

    /// The flag that sets the due time, for a message.
    pub(super) fn due_flag(&self) -> &'static str {
        if self.at.is_some() { "--at" } else { "--delay" }
    }
}

/// Whichever is given of two flags that exclude each other.
pub(super) fn when(after: Option<Duration>, at: Option<Timestamp>) -> Option<When> {
    at.map(When::At).or(after.map(When::After))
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

fn header(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').context("write it as NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}
