//! What the command's end means to the job.
//!
//! A job pays only for its own failures. For trouble that is the worker's, it is handed back with
//! its attempt, or the whole queue would fail in the same way.

use std::ffi::OsString;
use std::io;
use std::process::{Command, ExitStatus};
use std::sync::{Arc, OnceLock, RwLock};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};
use storage_core::worker::{Cancellation, Context, Control, Failure, HandlerResult};

use super::process::{Ending, Order, Process};
use super::result_file::ResultFile;
use super::shutdown::Shutdown;
use super::system::stdout::{self, Congestion};
use super::system::{self, Children, TEMP_VARIABLE, is_bad_environment, is_shortage};
use super::trouble::Trouble;
use super::{MARGIN, job_input};
use crate::content::Content;

/// `EX_DATAERR` of sysexits.h.
const PERMANENT: i32 = 65;
/// How long a job waits after trouble that may pass.
const PAUSE: Duration = Duration::from_secs(1);
/// How long the worker goes on while it can start no command, and while its output is stalled.
const SHORTAGE_LIMIT: Duration = Duration::from_secs(10);
const STALL_LIMIT: Duration = Duration::from_secs(60);

pub(super) struct Handler {
    program: OsString,
    arguments: Vec<OsString>,
    timeout: Duration,
    children: Arc<Children>,
    shutdown: Arc<Shutdown>,
    worker: OnceLock<Control>,
    /// Held for reading while a command lives.
    running: RwLock<()>,
    shortage: Trouble,
    stall: Trouble,
    /// Why the worker exits with a failure.
    problem: OnceLock<String>,
}

impl Handler {
    pub(super) fn new(mut command: Vec<OsString>, timeout: Duration) -> Result<Self> {
        let program = command.remove(0);
        let found = which::which(&program).ok().with_context(|| {
            format!(
                "{program:?} is not a program that can be run; check its path and its \
                 permissions, or give shell syntax to `sh -c`"
            )
        })?;
        Ok(Self {
            program: system::program(program, found),
            arguments: command,
            timeout,
            children: Children::watch().context("cannot watch for the end of commands")?,
            shutdown: Arc::default(),
            worker: OnceLock::new(),
            running: RwLock::new(()),
            shortage: Trouble::new(SHORTAGE_LIMIT, 5 * PAUSE),
            stall: Trouble::new(STALL_LIMIT, timeout.saturating_add(MARGIN)),
            problem: OnceLock::new(),
        })
    }

    pub(super) fn serve(&self, worker: Control) -> Result<()> {
        self.worker.get_or_init(|| worker.clone());
        let listening = self.shutdown.listen(worker, &self.children);
        listening.context("cannot listen for signals")
    }

    pub(super) fn run(&self, attempt: &Context) -> HandlerResult {
        let _running = self.running.read();
        if self.order(attempt) != Order::GoOn {
            return Err(hand_back(attempt));
        }
        let (process, result) = self.start(attempt)?;
        self.shortage.has_passed();
        let mut congestion = Congestion::default();
        let ending = process.wait(&mut congestion, || self.order(attempt));
        if let Some(excuse) = self.excuse(attempt, &ending, &congestion) {
            return Err(excuse);
        }
        match ending {
            Ending::Exited { status, stderr } => {
                outcome(status, &stderr).and_then(|()| result.collect(attempt))
            }
            Ending::TimedOut => {
                let timeout = humantime::format_duration(self.timeout);
                Err(format!("the handler timed out after {timeout}").into())
            }
            Ending::Interrupted if self.shutdown.is_killing() => {
                let problem = "the worker was stopped, and killed its running commands";
                Err(self.give_up(attempt, problem.to_owned()))
            }
            Ending::Interrupted => Err(hand_back(attempt)),
        }
    }

    fn order(&self, attempt: &Context) -> Order {
        match attempt.cancellation() {
            _ if self.shutdown.is_killing() => Order::Kill,
            Some(Cancellation::Stopped) => Order::Kill,
            Some(_) => Order::End,
            None => Order::GoOn,
        }
    }

    fn start(&self, attempt: &Context) -> Result<(Process, ResultFile), Failure> {
        let content = Content::of(attempt.job());
        let input = job_input::payload_file(content.payload());
        let input = input.map_err(|error| self.no_payload_file(attempt, &error))?;
        let result = ResultFile::new().map_err(|error| self.no_payload_file(attempt, &error))?;
        let mut command = Command::new(&self.program);
        command.env("OUTBOX_RESULT_FILE", result.path());
        command.args(&self.arguments).stdin(input);
        job_input::set_environment(&mut command, &content, attempt.attempt())?;
        let process = Process::start(command, self.timeout, &self.children);
        Ok((
            process.map_err(|error| self.not_started(attempt, &error))?,
            result,
        ))
    }

    fn no_payload_file(&self, attempt: &Context, error: &io::Error) -> Failure {
        if is_shortage(error) {
            return self.wait_out_shortage(attempt, error);
        }
        let folder = std::env::temp_dir();
        let problem = format!(
            "cannot keep a payload in {folder:?} (set {TEMP_VARIABLE} to a folder with room): {error}"
        );
        self.give_up(attempt, problem)
    }

    /// Tells the job's fault from a passing shortage, and both from a fault of the program.
    fn not_started(&self, attempt: &Context, error: &io::Error) -> Failure {
        let problem = format!("cannot start {:?}: {error}", self.program);
        if is_bad_environment(error) {
            Failure::permanent(format!(
                "the snapshot or the headers are too large for the environment, or have a NUL \
                 ({problem})"
            ))
        } else if is_shortage(error) {
            self.wait_out_shortage(attempt, error)
        } else {
            self.give_up(
                attempt,
                format!("{problem}; check the file and its #! line"),
            )
        }
    }

    fn wait_out_shortage(&self, attempt: &Context, error: &io::Error) -> Failure {
        let problem = format!("cannot start {:?}: {error}", self.program);
        if self.children.has_running_command() {
            // Its end will free what is lacking.
            self.shortage.has_passed();
        } else if self.shortage.recurs_past_limit(Instant::now()) {
            let advice = "check the limits on open files, processes and memory, and that nothing \
                          is writing to the program";
            return self.give_up(attempt, format!("{problem}; {advice}"));
        }
        tracing::warn!("{problem}; the job keeps its attempt, and is tried again");
        // Waiting in the slot keeps the worker from trying the whole queue in the meantime.
        attempt.wait_for_cancellation(PAUSE);
        hand_back(attempt)
    }

    /// What becomes of the job instead, if its command may have failed because of the worker.
    fn excuse(
        &self,
        attempt: &Context,
        ending: &Ending,
        congestion: &Congestion,
    ) -> Option<Failure> {
        let is_hurt_by_stall = match *ending {
            Ending::Interrupted => return None,
            Ending::Exited { status, .. } if matches!(status.code(), Some(0 | PERMANENT)) => {
                return None;
            }
            Ending::Exited { status, .. } if self.shutdown.explains(status) => {
                tracing::info!(%status, "the command was signalled too; the job keeps its attempt");
                return Some(hand_back(attempt));
            }
            Ending::Exited { .. } => congestion.explains_a_failure(),
            Ending::TimedOut => congestion.explains_a_timeout(),
        };
        let stall = "a command did not finish while standard output was waiting for its reader";
        if let Some(fault) = stdout::fault() {
            self.end_with(format!(
                "a command failed while {fault}; send it somewhere else"
            ));
        } else if !is_hurt_by_stall {
            return None;
        } else if self.stall.recurs_past_limit(Instant::now()) {
            self.end_with(format!("{stall}; check its reader"));
        } else {
            tracing::warn!("{stall}; the job keeps its attempt, and is tried again");
        }
        // The job may yet be at fault, so those that are due go first, after a restart too.
        Some(Failure::defer(PAUSE))
    }

    fn give_up(&self, attempt: &Context, problem: String) -> Failure {
        self.end_with(problem);
        hand_back(attempt)
    }

    /// Ends the worker with a failure.
    fn end_with(&self, problem: String) {
        self.problem.get_or_init(|| problem);
        self.worker.get().inspect(|worker| worker.drain());
        tracing::warn!("the worker is ending, so the job keeps its attempt and is handed back");
    }

    /// A stopped worker does not wait for its handlers, which have yet to kill their commands.
    pub(super) fn finish(&self) -> Result<()> {
        drop(self.running.write());
        match self.problem.get() {
            Some(problem) => bail!("{problem}"),
            None => Ok(()),
        }
    }
}

fn outcome(status: ExitStatus, stderr: &str) -> HandlerResult {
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

/// The job gets its attempt back. With its old due time, it keeps its place in line.
fn hand_back(attempt: &Context) -> Failure {
    Failure::defer(attempt.job().due)
}
