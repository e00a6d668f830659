//! What a job means to the command, and what the command's end means to the job.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::process::Command;
use std::sync::{OnceLock, RwLock};

use anyhow::{Context as _, Result, bail};
use rustix::io::Errno;
use storage_core::When;
use storage_core::worker::{Context, Control, Failure, HandlerResult};

use super::process::{Ending, Process};
use crate::content::Content;

/// `EX_DATAERR` of sysexits.h.
const PERMANENT: i32 = 65;

pub(super) struct Handler {
    program: OsString,
    arguments: Vec<OsString>,
    worker: OnceLock<Control>,
    /// Held for reading while a command lives.
    running: RwLock<()>,
    /// Why the worker cannot go on.
    broken: OnceLock<String>,
}

impl Handler {
    pub(super) fn new(mut command: Vec<OsString>) -> Result<Self> {
        let program = command.remove(0);
        which::which(&program).ok().with_context(|| {
            format!(
                "{program:?} is not a program that can be run; check its path and its \
                 permissions, or give shell syntax to `sh -c`"
            )
        })?;
        Ok(Self {
            program,
            arguments: command,
            worker: OnceLock::new(),
            running: RwLock::new(()),
            broken: OnceLock::new(),
        })
    }

    pub(super) fn serve(&self, worker: Control) {
        self.worker.get_or_init(|| worker);
    }

    pub(super) fn run(&self, attempt: &Context) -> HandlerResult {
        let _running = self.running.read();
        if attempt.cancellation().is_some() {
            return Err("the command was not started".into());
        }
        let content = Content::of(attempt.job());
        let input = input_file(content.payload()).map_err(|error| {
            let folder = std::env::temp_dir();
            self.give_up(format!(
                "cannot keep a payload in {folder:?} (set TMPDIR to a folder with room): {error}"
            ))
        })?;
        let mut command = Command::new(&self.program);
        set_environment(&mut command, &content, attempt.attempt())?;
        let process = Process::start(command.args(&self.arguments).stdin(input));
        let Ending { status, stderr } = process
            .map_err(|error| self.not_started(&error))?
            .wait(attempt)?;

        let error = match stderr.trim() {
            "" => format!("the command ended with {status}"),
            stderr => format!("{stderr} ({status})"),
        };
        match status.code() {
            Some(0) => Ok(()),
            Some(PERMANENT) => Err(Failure::permanent(error)),
            _ => Err(error.into()),
        }
    }

    /// Tells the job's fault from a passing shortage, and both from a fault of the program.
    fn not_started(&self, error: &io::Error) -> Failure {
        let problem = format!("cannot start {:?}: {error}", self.program);
        match Errno::from_io_error(error) {
            Some(Errno::TOOBIG) | None => Failure::permanent(format!(
                "the snapshot or the headers are too large for the environment, or have a NUL \
                 ({problem})"
            )),
            Some(Errno::AGAIN | Errno::NOMEM | Errno::MFILE | Errno::NFILE | Errno::TXTBSY) => {
                problem.into()
            }
            Some(_) => self.give_up(format!("{problem}; check the file and its #! line")),
        }
    }

    /// Ends the worker and gives the attempt back, or the whole queue would fail in the same way.
    fn give_up(&self, problem: String) -> Failure {
        self.broken.get_or_init(|| problem);
        self.worker.get().inspect(|worker| worker.drain());
        Failure::defer(When::NOW)
    }

    /// A stopped worker does not wait for its handlers, which have yet to kill their commands.
    pub(super) fn finish(&self) -> Result<()> {
        drop(self.running.write());
        match self.broken.get() {
            Some(problem) => bail!("{problem}"),
            None => Ok(()),
        }
    }
}

/// A file and not a pipe: if the worker died while it filled a pipe, the command would take the
/// first part of the payload for all of it.
fn input_file(payload: &[u8]) -> io::Result<File> {
    let mut file = tempfile::tempfile()?;
    file.write_all(payload)?;
    file.rewind()?;
    Ok(file)
}

fn set_environment(command: &mut Command, content: &Content<'_>, attempt: u32) -> HandlerResult {
    let (job, delivery) = (content.job, content.delivery.as_ref());
    let headers: BTreeMap<_, _> = job.headers.iter().collect();
    command.envs([
        ("OUTBOX_JOB_ID", job.id.to_string()),
        ("OUTBOX_JOB_NAME", job.kind.name().to_string()),
        ("OUTBOX_SCHEMA_VERSION", job.kind.version().to_string()),
        ("OUTBOX_ATTEMPT", attempt.to_string()),
        ("OUTBOX_HEADERS", serde_json::to_string(&headers)?),
    ]);

    let id = delivery.map(|delivery| delivery.id.to_string());
    for (name, value) in [
        ("OUTBOX_DELIVERY_ID", id.as_ref().map(String::as_bytes)),
        ("OUTBOX_EVENT_ID", delivery.map(|it| it.event.id.as_bytes())),
        (
            "OUTBOX_TARGET_ID",
            delivery.map(|it| it.target.id.as_bytes()),
        ),
        (
            "OUTBOX_TARGET_SNAPSHOT",
            delivery.map(|it| &*it.target.snapshot),
        ),
    ] {
        match value {
            Some(value) => command.env(name, OsStr::from_bytes(value)),
            // This worker may itself have been started for a delivery.
            None => command.env_remove(name),
        };
    }
    Ok(())
}
