//! `outbox workflow`

use std::time::Duration;

use anyhow::{Context, Result, bail};
use storage_core::__private::format_duration;
use storage_core::__private::parse_duration;
use storage_core::{
    AnyStore, InspectExt, Key, Name, Outbox, Owner, ReadTransaction, Transactor, WorkflowState,
    WorkflowStatus,
};

use super::dead::REPLAY;
use super::paging::{self, Listing};
use super::put::{COMMITTED, PUT_BEFORE};
use crate::input::{Source, read_steps};
use crate::output::{self, Output, json, say, text, workflows};

/// Put, follow, cancel or replay steps of jobs that wait for each other
#[derive(Debug, clap::Subcommand)]
#[command(after_help = "\
Examples:
  outbox workflow put --id export-17 --jobs export.jsonl
  outbox workflow show export-17")]
pub(crate) enum Workflow {
    Put(Put),

    /// List workflows, newest first
    #[command(after_help = "Examples:\n  outbox workflow list --all --json")]
    List(Listing),

    /// Show a workflow's state, and count the jobs of each step
    #[command(after_help = "Examples:\n  outbox workflow show export-17 --json")]
    Show {
        /// The workflow's id
        id: Key,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },

    /// Wait until a workflow is done, stuck or cancelled, and show it
    #[command(after_help = "\
The exit status is 0 if it is done, and 1 if it is stuck or cancelled, or after a timeout.

Examples:
  outbox workflow wait export-17 --timeout 10m")]
    Wait {
        /// The workflow's id
        id: Key,
        /// How long to wait
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        #[arg(default_value = "30s")]
        timeout: Duration,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },

    /// Print all the results that a step's jobs have left, in the order of the jobs
    #[command(after_help = "\
A result that does not end in a line feed is given one. For the exact bytes, use --json.

Examples:
  outbox workflow results export-17 parts
  outbox workflow results \"$OUTBOX_WORKFLOW\" parts --json")]
    Results {
        /// The workflow's id
        id: Key,
        /// The step's name
        step: Name,
        /// Print one {"job_id","result"} a line
        #[arg(long)]
        json: bool,
    },

    /// Cancel a workflow's jobs; those that are running are left to end
    #[command(after_help = "Examples:\n  outbox workflow cancel export-17")]
    Cancel {
        /// The workflow's id
        id: Key,
    },

    /// Put a workflow's dead jobs back in the queue, so that it goes on
    #[command(after_help = "Examples:\n  outbox workflow replay export-17")]
    Replay {
        /// The workflow's id
        id: Key,
        /// Print {"replayed"}
        #[arg(long)]
        json: bool,
    },
}

/// Put a workflow with all its jobs, and print its id
#[derive(Debug, clap::Args)]
#[command(
    after_help = r#"A line needs step and name. It may have payload or payload_base64, after, even_after_failure,
schema_version, priority, group, ordering_key, headers, and delay or due_at. A step comes after all
the steps that its lines name.

Examples:
  echo '{"step":"parts","name":"export.part","payload":"1"}' > export.jsonl
  echo '{"step":"zip","name":"export.zip","after":["parts"]}' >> export.jsonl
  outbox workflow put --id export-17 --jobs export.jsonl"#
)]
pub(crate) struct Put {
    /// The workflow's id; putting it again does nothing
    #[arg(long)]
    id: String,

    /// One {"step","name","payload","after"} a line; `-` is standard input
    #[arg(long, value_name = "FILE", value_hint = clap::ValueHint::FilePath)]
    jobs: Source,

    /// How long its counts and results are kept once it has ended [default: 7d]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    keep_for: Option<Duration>,

    /// Print {"id","created"}
    #[arg(long)]
    json: bool,
}

impl Workflow {
    pub(super) fn run(self, store: &AnyStore) -> Result<()> {
        match self {
            Self::Put(put) => put.run(store),
            Self::List(listing) => listing.print(store, |tx: &mut dyn ReadTransaction, paging| {
                tx.workflows(paging)
            }),
            Self::Show { id, json } => print(store, &find(store, &id)?, json),
            Self::Wait { id, timeout, json } => wait(store, &id, timeout, json),
            Self::Results { id, step, json } => results(store, &id, &step, json),
            Self::Cancel { id } => cancel(store, &id),
            Self::Replay { id, json } => {
                let replayed = store.replay_workflow(id.as_str())?;
                let replayed = replayed.with_context(|| unknown(&id))?;
                REPLAY.run(std::iter::once(Ok(replayed)), None, json)
            }
        }
    }
}

impl Put {
    fn run(self, store: &AnyStore) -> Result<()> {
        let id = self.id.as_str();
        // A bad flag should not have to wait for the end of a pipe.
        Key::new(id).context("in --id")?;
        let mut workflow = storage_core::Workflow::new(id);
        for step in read_steps(&self.jobs)? {
            workflow = workflow.step(step);
        }
        if let Some(age) = self.keep_for {
            workflow = workflow.keep_for(age);
        }
        let created = store.put_workflow(workflow)?.created;
        if self.json {
            let receipt = json::WorkflowReceipt { id, created };
            return Output::with(|out| out.json(&receipt)).context(COMMITTED);
        }
        if !created {
            output::note(PUT_BEFORE);
        }
        say(id).context(COMMITTED)
    }
}

fn find(store: &AnyStore, id: &Key) -> Result<WorkflowStatus> {
    store.workflow(id.as_str())?.with_context(|| unknown(id))
}

fn unknown(id: &Key) -> String {
    format!(
        "there is no workflow {id:?}; it was never put, or ended too long ago; see `outbox workflow list`"
    )
}

fn print(store: &AnyStore, status: &WorkflowStatus, as_json: bool) -> Result<()> {
    if as_json {
        return Output::with(|out| out.json(&json::Workflow::from(status)));
    }
    let now = store.read_as(Owner::Call, |tx| tx.now())?;
    Output::with(|out| workflows::print_status(out, status, now))
}

fn wait(store: &AnyStore, id: &Key, timeout: Duration, as_json: bool) -> Result<()> {
    let status = store.wait_for_workflow(id.as_str(), timeout)?;
    let status = status.with_context(|| unknown(id))?;
    let problem = match status.summary.state {
        WorkflowState::Done => None,
        WorkflowState::Running => {
            Some(format!("has not ended within {}", format_duration(timeout)))
        }
        WorkflowState::Stuck => Some(format!(
            "is stuck, with {}; `outbox dead list` says why, and `outbox workflow replay` resumes it",
            text::count(status.summary.counts.dead, "dead job")
        )),
        state => Some(format!("is {state}")),
    };
    let problem = problem.map(|problem| format!("the workflow {id:?} {problem}"));
    output::conclude(print(store, &status, as_json), problem)
}

fn results(store: &AnyStore, id: &Key, step: &Name, as_json: bool) -> Result<()> {
    let fetch =
        |tx: &mut dyn ReadTransaction, paging| tx.step_results(id.as_str(), step.as_str(), paging);
    Output::with(|out| {
        paging::walk(store, None, usize::MAX, fetch, |left, _, _| {
            if as_json {
                out.json(&json::StepResult::from(left))
            } else {
                out.stored_line(&left.result)
            }
        })
        .map(drop)
    })
}

fn cancel(store: &AnyStore, id: &Key) -> Result<()> {
    if store.cancel_workflow(id.as_str())? {
        return say(format!("cancelled {id}"));
    }
    match find(store, id)?.summary.state {
        WorkflowState::Cancelled => say(format!("{id} was cancelled already")),
        state => bail!("the workflow {id:?} is {state}, so there is nothing to cancel"),
    }
}
