//! `outbox find` and `wait`

use std::time::Duration;

use anyhow::{Context, Result, bail};
use storage_core::__private::parse_duration;
use storage_core::{
    AnyStore, InspectExt, JobId, JobOutcome, JobRecord, JobStatus, Names, Outbox, Owner,
    Transactor, Waited,
};

use super::history::{how_to_record, is_recorded};
use crate::content::Content;
use crate::output::history::print_json;
use crate::output::record::Record;
use crate::output::{self, Output, blocker};

/// Show what became of any job, whether it is queued, dead or finished
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  outbox find \"$id\"
  outbox find \"$id\" --json")]
pub(crate) struct Find {
    /// The job's id
    id: JobId,

    /// Print one JSON object
    #[arg(long)]
    json: bool,

    /// Print only the payload, byte for byte unless on a terminal
    #[arg(long, conflicts_with = "json")]
    payload: bool,
}

impl Find {
    pub(super) fn run(self, store: &AnyStore) -> Result<()> {
        let id = self.id;
        let (record, now) =
            store.read_as(Owner::Call, |tx| anyhow::Ok((tx.find_job(id)?, tx.now()?)))?;
        let record = record.with_context(|| unknown(id))?;
        if self.payload && !record.has_payload {
            bail!(
                "the payload of job {id} was not kept; `--history-payload` in a policy keeps them"
            );
        }
        Output::with(|out| {
            if self.json {
                print_json(out, &record, None)
            } else if self.payload {
                out.stored_bytes(Content::of(&record.job).payload())
            } else {
                record.print_fields(out, now)
            }
        })
    }
}

/// Wait for a job to end, and print its result
#[derive(Debug, clap::Args)]
#[command(after_help = "\
The job's name needs a history: see `outbox policy set --history`. The exit status is 0 if the job
is done, and 1 for any other end or a timeout.

Examples:
  outbox wait \"$id\"
  outbox wait \"$id\" --timeout 10m > report.csv")]
pub(crate) struct Wait {
    /// The job's id
    id: JobId,

    /// How long to wait
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    #[arg(default_value = "30s")]
    timeout: Duration,

    /// Print the job as `find --json` does, in place of its result
    #[arg(long)]
    json: bool,
}

impl Wait {
    pub(super) fn run(self, store: &AnyStore) -> Result<()> {
        let id = self.id;
        let (record, problem) = match store.wait_for(id, self.timeout)? {
            Waited::Ended(record) if record.outcome() == Some(JobOutcome::Done) => (record, None),
            Waited::Ended(record) => {
                let problem = format!("job {id} {}", fate(&record));
                (record, Some(problem))
            }
            Waited::TimedOut(record) => {
                let timeout = humantime::format_duration(self.timeout);
                let problem = format!(
                    "job {id} has not ended within {timeout}; it {}",
                    fate(&record)
                );
                (record, Some(problem))
            }
            Waited::NotRecorded(record) if is_recorded(store, Some(record.job.kind.name()))? => {
                bail!(
                    "job {id} has left the queue with no record; the store may be full, the \
                     history's age too short, or its worker too old or too busy to know the policy"
                )
            }
            Waited::NotRecorded(record) if !Names::prefix("")?.matches(record.job.kind.name()) => {
                bail!("job {id} only leads to other jobs, and has no record; wait for one of those")
            }
            Waited::NotRecorded(record) => {
                let advice = how_to_record(record.job.kind.name().as_str());
                bail!("the end of job {id} is not recorded, so it cannot be waited for; {advice}")
            }
            _ => bail!(unknown(id)),
        };
        let printed = Output::with(|out| match &record.result {
            _ if self.json => print_json(out, &record, None),
            Some(result) => out.stored_bytes(result),
            None => Ok(()),
        });
        output::conclude(printed, problem)
    }
}

fn unknown(id: JobId) -> String {
    format!(
        "there is no job {id} in the queue, the dead letters or the history; \
         the id is unknown, or its job ended with no history, or too long ago"
    )
}

/// What has become of a job, as the rest of a sentence that starts with it.
pub(super) fn fate(record: &JobRecord) -> String {
    match &record.status {
        JobStatus::Queued {
            blocked_by: Some(it),
            ..
        } => format!("is blocked, as it {}", blocker::explain(it)),
        JobStatus::Queued { state, .. } => format!("is {state}"),
        JobStatus::Ended {
            outcome: JobOutcome::Dead,
            finished_at,
            reason,
            dead_letter,
            ..
        } => {
            let letter = match dead_letter {
                Some(letter) => format!("is dead letter {letter}"),
                None => "is dead, and purged".to_owned(),
            };
            let reason = reason.as_ref().map_or("", AsRef::as_ref);
            format!("{letter}; it failed for good at {finished_at}: {reason}")
        }
        JobStatus::Ended {
            outcome: JobOutcome::Expired,
            finished_at,
            dead_letter,
            ..
        } => match dead_letter {
            Some(letter) => format!("expired at {finished_at}, and is dead letter {letter}"),
            None => format!("expired at {finished_at}"),
        },
        JobStatus::Ended {
            outcome,
            finished_at,
            ..
        } => format!("was {outcome} at {finished_at}"),
    }
}
