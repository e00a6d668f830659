//! One run of the command, in a process group of its own.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use rustix::process::{Signal, kill_process, kill_process_group};

use super::children::{Child, Children};
use super::forwarder::Forwarder;
use super::stdout::Congestion;

/// Between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(2);
/// How long to wait after SIGKILL, which cannot end another user's process or one stuck in a device.
const KILL_WAIT: Duration = Duration::from_secs(5);
/// The most that a slow reader of standard error holds a command up, if the timeout is no shorter.
/// With the other waits here, it must fit in [`MARGIN`](super::MARGIN).
const READER_WAIT: Duration = Duration::from_secs(20);
/// How long to wait for the end of standard error, which a process left behind may hold open.
const LAST_WORDS: Duration = Duration::from_millis(500);
/// The longest that a timeout or an order goes unnoticed.
const POLL: Duration = Duration::from_millis(20);

/// What the worker wants of a running command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Order {
    GoOn,
    /// SIGTERM, and SIGKILL after the grace.
    End,
    Kill,
}

pub(super) enum Ending {
    /// By itself, or by someone else's signal. `stderr` is the end of its standard error.
    Exited {
        status: ExitStatus,
        stderr: String,
    },
    TimedOut,
    /// It was ended on an [`Order`].
    Interrupted,
}

pub(super) struct Process {
    child: Child,
    stderr: Forwarder,
    timeout: Duration,
    started: Instant,
}

impl Process {
    /// Its own group also keeps a Ctrl-C, which is meant for the worker, from reaching it.
    pub(super) fn start(
        mut command: Command,
        timeout: Duration,
        children: &Children,
    ) -> io::Result<Self> {
        let (stderr, pipe) = Forwarder::start(timeout.min(READER_WAIT))?;
        let child = children.start(command.process_group(0).stderr(pipe))?;
        Ok(Self {
            child,
            stderr,
            timeout,
            started: Instant::now(),
        })
    }

    /// Waits for the command to end, and ends its whole group on a timeout or an order.
    pub(super) fn wait(self, stdout: &mut Congestion, order: impl Fn() -> Order) -> Ending {
        let ending = loop {
            let exit = self.child.exit.recv_timeout(POLL);
            stdout.sample();
            if let Ok(status) = exit {
                self.wait_for_last_words(&order);
                let stderr = self.stderr.tail();
                return Ending::Exited { status, stderr };
            }
            if self.own_time() >= self.timeout {
                break Ending::TimedOut;
            }
            if order() != Order::GoOn {
                break Ending::Interrupted;
            }
        };
        self.end_group(&order);
        self.wait_for_last_words(&order);
        ending
    }

    /// The time since the start, less what the reader of our standard error has cost the command.
    fn own_time(&self) -> Duration {
        self.started.elapsed().saturating_sub(self.stderr.waited())
    }

    fn end_group(&self, order: impl Fn() -> Order) {
        let Child { pid, exit } = &self.child;
        let mut has_exited = false;
        if order() != Order::Kill {
            // This and the calls below fail if nobody is left to get the signal.
            kill_process_group(*pid, Signal::TERM).ok();
            let since = Instant::now();
            while !has_exited && since.elapsed() < GRACE && order() != Order::Kill {
                has_exited = exit.recv_timeout(POLL).is_ok();
            }
        }
        // A group's id is given to no new process while any of its members is left.
        kill_process_group(*pid, Signal::KILL).ok();
        if has_exited || exit.try_recv().is_ok() {
            return;
        }
        // It may have left its group.
        kill_process(*pid, Signal::KILL).ok();
        if exit.recv_timeout(KILL_WAIT).is_err() {
            let pid = pid.as_raw_nonzero();
            tracing::warn!(pid, "a command has survived SIGKILL, and is left running");
        }
    }

    fn wait_for_last_words(&self, order: impl Fn() -> Order) {
        let limit = self.own_time() + LAST_WORDS;
        while !self.stderr.ends_within(POLL) && self.own_time() < limit && order() != Order::Kill {}
    }
}
