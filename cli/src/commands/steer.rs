//! `outbox run-now`, `reschedule` and `release`

use std::time::Duration;

use anyhow::{Result, bail};
use clap::ArgGroup;
use storage_core::__private::parse_duration;
use storage_core::{
    AnyStore, Blocker, JobId, Outbox, QueuedJob, RanNow, Released, Rescheduled, Timestamp, When,
};

use super::flags;
use super::show::not_in_queue;
use crate::output::{self, blocker, say};

const WHY_ENDED: &str = "it has expired, or has a successor, or its workflow was cancelled";

/// Make a scheduled or stopped job due; it still waits for older jobs of its ordering key
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  outbox run-now \"$id\"")]
pub(crate) struct RunNow {
    /// The job's id
    id: JobId,
}

impl RunNow {
    pub(super) fn run(self, store: &AnyStore) -> Result<()> {
        let Self { id } = self;
        // The store would answer that such a job is due.
        refuse_if_waiting_for_steps(store.job(id)?.as_ref())?;
        match store.run_now(id)? {
            RanNow::Due => say(format!("{id} is due")),
            RanNow::Running => bail!("job {id} is running already"),
            _ => bail!(not_in_queue(store, id)),
        }
    }
}

/// Move a job to an earlier or a later due time; it keeps its id and its place in its ordering key
#[derive(Debug, clap::Args)]
#[command(group(ArgGroup::new("when").required(true).args(["delay", "at"])))]
#[command(after_help = "\
Examples:
  outbox reschedule \"$id\" --delay 5m
  outbox reschedule \"$id\" --at 2030-01-31T09:00:00Z")]
pub(crate) struct Reschedule {
    /// The job's id
    id: JobId,

    /// Make it due this long from now
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    delay: Option<Duration>,

    /// Make it due at this time
    #[arg(long, value_name = "TIME", value_parser = flags::time)]
    at: Option<Timestamp>,
}

impl Reschedule {
    pub(super) fn run(self, store: &AnyStore) -> Result<()> {
        let (id, when) = (self.id, flags::when(self.delay, self.at));
        let queued = store.job(id)?;
        refuse_if_waiting_for_steps(queued.as_ref())?;
        let due = match store.reschedule(id, when.unwrap_or(When::NOW))? {
            Rescheduled::Due(due) => due,
            Rescheduled::Running => {
                bail!("job {id} is running; if its worker is gone, `outbox release` it first")
            }
            Rescheduled::WaitsForSteps => bail!("job {id} waits for earlier steps of its workflow"),
            Rescheduled::Ended => bail!("job {id} had lost its worker, and has ended: {WHY_ENDED}"),
            _ => bail!(not_in_queue(store, id)),
        };
        let expiry = queued.and_then(|it| it.job.expires_at());
        if let Some(expiry) = expiry.filter(|&expiry| expiry <= due) {
            output::note(format!(
                "note: it expires at {expiry}, so it will not start"
            ));
        }
        say(format!("{id} is due at {due}"))
    }
}

fn refuse_if_waiting_for_steps(queued: Option<&QueuedJob>) -> Result<()> {
    if let Some(QueuedJob {
        job, blocked_by, ..
    }) = queued
        && let Some(steps @ Blocker::Steps(_)) = blocked_by
        && let Some(member) = job.member()
    {
        bail!(
            "job {} was left as it is, since it {} of the workflow {:?}; see `outbox workflow show`",
            job.id,
            blocker::explain(steps),
            member.workflow
        );
    }
    Ok(())
}

/// End a job's lease now, as when its worker is gone; the job gets its attempt back
#[derive(Debug, clap::Args)]
#[command(after_help = "\
A worker that still runs the job finds out when it next extends the lease, so until then the job may
run twice at once.

Examples:
  outbox release \"$id\"")]
pub(crate) struct Release {
    /// The job's id
    id: JobId,
}

impl Release {
    pub(super) fn run(self, store: &AnyStore) -> Result<()> {
        let Self { id } = self;
        match store.release(id)? {
            Released::Available => say(format!("released {id}")),
            Released::Ended => say(format!("released {id}, which ended it: {WHY_ENDED}")),
            Released::NotRunning => bail!("job {id} is not running, so it has no lease to end"),
            _ => bail!(not_in_queue(store, id)),
        }
    }
}
