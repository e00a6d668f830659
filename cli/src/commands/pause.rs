//! `outbox pause` and `resume`

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use storage_core::__private::parse_duration;
use storage_core::{AnyStore, Outbox};

use crate::output::say;

/// Stop every worker from starting jobs with a name; running ones finish
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  outbox pause email.send
  outbox pause webhook.post --group acme --for 30s")]
pub(crate) struct Pause {
    /// The name, in every schema version; not a prefix
    name: String,

    /// Pause only this group's jobs
    #[arg(long)]
    group: Option<storage_core::Key>,

    /// End the pause after this long, such as 30s or "1h 30m"
    #[arg(long = "for", value_name = "DURATION", value_parser = length)]
    #[arg(allow_hyphen_values = true)]
    length: Option<Duration>,
}

impl Pause {
    pub(super) fn run(self, store: &AnyStore) -> Result<()> {
        let group = self.group.as_ref().map(AsRef::as_ref);
        let jobs = describe(&self.name, group);
        let mut pause = storage_core::Pause::new(self.name);
        pause = group.into_iter().fold(pause, storage_core::Pause::group);
        pause = (self.length.into_iter()).fold(pause, storage_core::Pause::until);
        say(match (store.set_pause(pause)?, self.length) {
            (false, _) => format!("{jobs} was paused already"),
            (true, None) => format!("paused {jobs}"),
            (true, Some(length)) => {
                format!("paused {jobs} for {}", humantime::format_duration(length))
            }
        })
    }
}

/// The store counts in milliseconds, and to it a pause of none is a resume.
fn length(text: &str) -> Result<Duration> {
    let length = parse_duration(text)
        .map_err(|problem| anyhow!("{problem}; give a duration such as 30s or \"1h 30m\""))?;
    ensure!(
        length.as_millis() > 0,
        "give 1ms or more; `outbox resume` ends a pause"
    );
    Ok(length)
}

/// Undo a pause
#[derive(Debug, clap::Args)]
#[command(after_help = "\
The pause of a name and those of its groups are separate: ending one leaves the others.

Examples:
  outbox resume email.send
  outbox resume webhook.post --group acme")]
pub(crate) struct Resume {
    /// The name that was paused
    name: String,

    /// The group that was paused; "" is the jobs with no group, which a handler can pause
    #[arg(long)]
    group: Option<String>,
}

impl Resume {
    pub(super) fn run(self, store: &AnyStore) -> Result<()> {
        let was_paused = match &self.group {
            Some(group) => store.resume_group(&self.name, group)?,
            None => store.resume(&self.name)?,
        };
        let jobs = describe(&self.name, self.group.as_deref());
        say(if was_paused {
            format!("resumed {jobs}")
        } else {
            format!("{jobs} was not paused")
        })
    }
}

fn describe(name: &str, group: Option<&str>) -> String {
    match group {
        None => name.to_owned(),
        Some("") => format!("{name} with no group"),
        Some(group) => format!("{name} in the group {group}"),
    }
}
