//! The flags of `put` for coalescing and expiry.
//!
//! What each needs is checked here, because clap drops a requirement that another flag excludes.

use std::time::Duration;

use anyhow::{Result, ensure};
use storage_core::__private::parse_duration;
use storage_core::{NewJob, OnWaiting, Timestamp, When};

use super::flags;
use crate::exit::Usage;

#[derive(Debug, clap::Args)]
pub(super) struct Coalescing {
    /// Merge it into the job with this name and KEY, if one is waiting
    #[arg(long, value_name = "KEY")]
    coalesce: Option<String>,

    /// What to do to that job: keep it, update its content, or replace its due time too
    /// [default: replace]
    #[arg(long, value_name = "MODE")]
    on_waiting: Option<Mode>,

    /// Have that job due at most this long after its first put, however often it is replaced
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    max_wait: Option<Duration>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Mode {
    Keep,
    Update,
    Replace,
}

impl Coalescing {
    pub(super) fn has_key(&self) -> bool {
        self.coalesce.is_some()
    }

    fn mode(&self) -> OnWaiting {
        match self.on_waiting {
            Some(Mode::Keep) => OnWaiting::Keep,
            Some(Mode::Update) => OnWaiting::Update,
            Some(Mode::Replace) | None => OnWaiting::Replace,
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        ensure!(
            self.on_waiting.is_none() || self.has_key(),
            Usage("--on-waiting needs --coalesce; give the key to merge by")
        );
        ensure!(
            self.max_wait.is_none() || self.has_key(),
            Usage("--max-wait needs --coalesce; give the key to merge by")
        );
        ensure!(
            self.max_wait.is_none() || self.mode() == OnWaiting::Replace,
            Usage(
                "--max-wait cannot go with --on-waiting keep or update, which never move a due \
                 time; leave one out"
            )
        );
        Ok(())
    }

    pub(super) fn apply(&self, mut job: NewJob) -> NewJob {
        if let Some(key) = &self.coalesce {
            job = job.coalesce(key, self.mode());
        }
        self.max_wait.into_iter().fold(job, NewJob::max_wait)
    }
}

#[derive(Debug, clap::Args)]
pub(super) struct Expiry {
    /// Never start it once this long has passed; it becomes a dead letter
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    expires_in: Option<Duration>,

    /// Never start it from this time on; it becomes a dead letter
    #[arg(long, value_name = "TIME", value_parser = flags::time, conflicts_with = "expires_in")]
    expires_at: Option<Timestamp>,

    /// Leave no dead letter when it expires
    #[arg(long)]
    drop_expired: bool,
}

impl Expiry {
    fn when(&self) -> Option<When> {
        flags::when(self.expires_in, self.expires_at)
    }

    /// The flag that sets the expiry, for a message.
    pub(super) fn flag(&self) -> &'static str {
        match self.expires_at {
            Some(_) => "--expires-at",
            None => "--expires-in",
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        ensure!(
            !self.drop_expired || self.when().is_some(),
            Usage("--drop-expired needs --expires-in or --expires-at; give one")
        );
        Ok(())
    }

    pub(super) fn apply(&self, job: NewJob) -> NewJob {
        match self.when() {
            Some(when) if self.drop_expired => job.expires(when).drop_when_expired(),
            Some(when) => job.expires(when),
            None => job,
        }
    }
}
