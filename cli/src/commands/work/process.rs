//! One run of the command, in a process group of its own.

use std::io;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use super::forwarder::Forwarder;
use super::system::stdout::Congestion;
use super::system::{Child, Children};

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
    pub(super) fn start(
        mut command: Command,
        timeout: Duration,
        children: &Children,
    ) -> io::Result<Self> {
        let (stderr, pipe) = Forwarder::start(timeout.min(READER_WAIT))?;
        let child = children.start(command.stderr(pipe))?;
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
            let exit = self.child.wait(POLL);
            stdout.sample();
            if let Some(status) = exit {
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
        let (child, mut has_exited) = (&self.child, false);
        if order() != Order::Kill {
            child.ask_group_to_end();
            let since = Instant::now();
            while !has_exited && since.elapsed() < GRACE && order() != Order::Kill {
                has_exited = child.wait(POLL).is_some();
            }
        }
        child.kill_group();
        if has_exited || child.wait(Duration::ZERO).is_some() {
            return;
        }
        // It may have left its group.
        child.kill();
        if child.wait(KILL_WAIT).is_none() {
            let pid = child.id();
            tracing::warn!(pid, "a command has survived SIGKILL, and is left running");
        }
    }

    fn wait_for_last_words(&self, order: impl Fn() -> Order) {
        let limit = self.own_time() + LAST_WORDS;
        while !self.stderr.ends_within(POLL) && self.own_time() < limit && order() != Order::Kill {}
    }
}
