//! One run of the command, in a process group of its own.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};
use storage_core::worker::{Cancellation, Context};

/// How much of the end of standard error is kept.
const TAIL_BYTES: usize = 4 << 10;
/// Between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(2);
/// How long to wait for the end of standard error, which a process left behind may hold open.
const LAST_WORDS: Duration = Duration::from_millis(500);
/// The longest that an exit or a cancellation goes unnoticed.
const POLL: Duration = Duration::from_millis(20);

pub(super) struct Process {
    child: Child,
    tail: Arc<Mutex<Vec<u8>>>,
    /// Hangs up when standard error ends, which is nearly always when the command does.
    stderr_open: Receiver<()>,
}

pub(super) struct Ending {
    pub(super) status: ExitStatus,
    /// The end of standard error.
    pub(super) stderr: String,
}

impl Process {
    /// Its own group also keeps a Ctrl-C, which is meant for the worker, from reaching it.
    pub(super) fn start(command: &mut Command) -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        let (open, stderr_open) = mpsc::channel();
        let tail = Arc::new(Mutex::new(Vec::new()));
        let kept = Arc::clone(&tail);
        thread::Builder::new().spawn(move || {
            forward(reader, &kept);
            drop(open);
        })?;
        let child = command.process_group(0).stderr(writer).spawn();
        // Closes this process's end of the pipe.
        command.stderr(Stdio::null());
        Ok(Self {
            child: child?,
            tail,
            stderr_open,
        })
    }

    /// Waits for the command to end, and ends its whole group if `attempt` is cancelled first.
    pub(super) fn wait(mut self, attempt: &Context) -> io::Result<Ending> {
        if !self.exits_before(|| attempt.cancellation().is_some())? {
            if attempt.cancellation() != Some(Cancellation::Stopped) {
                self.signal(Signal::TERM);
                let since = Instant::now();
                self.exits_before(|| since.elapsed() >= GRACE)?;
            }
            self.signal(Signal::KILL);
            // It may have left its group.
            self.child.kill()?;
        }
        let status = self.child.wait()?;
        self.stderr_open.recv_timeout(LAST_WORDS).ok();
        let tail = self.tail.lock().unwrap_or_else(PoisonError::into_inner);
        let stderr = String::from_utf8_lossy(&tail).into_owned();
        Ok(Ending { status, stderr })
    }

    /// Does not reap the command, so that no other process can be given its group's id.
    fn exits_before(&self, is_too_late: impl Fn() -> bool) -> io::Result<bool> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let mut pause = Duration::from_micros(50);
        while waitid(WaitId::Pid(Pid::from_child(&self.child)), options)?.is_none() {
            if is_too_late() {
                return Ok(false);
            }
            if self.stderr_open.recv_timeout(POLL) == Err(RecvTimeoutError::Disconnected) {
                thread::sleep(pause);
                pause = POLL.min(pause * 2);
            }
        }
        Ok(true)
    }

    fn signal(&self, signal: Signal) {
        // It fails only if nobody is left to get it.
        kill_process_group(Pid::from_child(&self.child), signal).ok();
    }
}

/// Copies the command's standard error to ours, and keeps its end.
fn forward(mut stderr: impl Read, tail: &Mutex<Vec<u8>>) {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let chunk = match stderr.read(&mut buffer) {
            Ok(read @ 1..) => &buffer[..read],
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            _ => return,
        };
        let mut tail = tail.lock().unwrap_or_else(PoisonError::into_inner);
        tail.extend_from_slice(chunk);
        let excess = tail.len().saturating_sub(TAIL_BYTES);
        tail.drain(..excess);
        drop(tail);
        io::stderr().write_all(chunk).ok();
    }
}
