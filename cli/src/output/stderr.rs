//! Standard error, which must never hold up a worker.
//!
//! A write to a pipe that nobody reads blocks for good, and making the pipe non-blocking would
//! change it for every process that shares it. So a worker hands its writes to a thread, through a
//! queue of bounded size. Other commands write directly.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use storage_core::__private::lock;

/// How full the queue may be made by commands, and by our own lines, which matter more.
const COMMANDS_LIMIT: usize = 1 << 20;
const OWN_LIMIT: usize = 2 << 20;
/// The most in one write. It is small, so that a slow reader is seen to make progress.
const PIECE: usize = 4 << 10;
/// A reader that takes nothing for this long has stalled, and is not waited for.
const STALL: Duration = Duration::from_secs(2);
/// The exit waits longer for a stalled reader, which may be a pager.
const EXIT_STALL: Duration = Duration::from_secs(60);
/// The longest that the exit waits for a slow reader after a signal.
const HURRIED_EXIT: Duration = Duration::from_secs(10);
/// How long our own line is waited for, so that it comes before the next command's output.
const LINE_WAIT: Duration = Duration::from_millis(20);

static HAS_QUEUE: AtomicBool = AtomicBool::new(false);
static IS_HURRIED: AtomicBool = AtomicBool::new(false);
static QUEUE: Mutex<Queue> = Mutex::new(Queue {
    bytes: VecDeque::new(),
    accepted: 0,
    finished: 0,
    dropped: 0,
    writing_since: None,
});
static FILLED: Condvar = Condvar::new();
static EMPTIED: Condvar = Condvar::new();

struct Queue {
    bytes: VecDeque<u8>,
    /// How many bytes have ever been queued, and how many of those are written or given up.
    accepted: u64,
    finished: u64,
    /// How many bytes found no room, and are yet to be reported.
    dropped: u64,
    writing_since: Option<Instant>,
}

impl Queue {
    fn push(&mut self, bytes: &[u8], limit: usize) -> Queued {
        if self.bytes.len() + bytes.len() > limit {
            self.dropped += bytes.len() as u64;
        } else {
            self.bytes.extend(bytes);
            self.accepted += bytes.len() as u64;
            FILLED.notify_one();
        }
        Queued(self.accepted)
    }

    fn report_dropped(&mut self) {
        let bytes = std::mem::take(&mut self.dropped);
        if bytes > 0 {
            let note = format!(
                "\nnote: the reader of standard error fell behind, so {bytes} bytes were dropped\n"
            );
            self.push(note.as_bytes(), usize::MAX);
        }
    }

    fn is_stalled_for(&self, time: Duration) -> bool {
        self.writing_since.is_some_and(|at| at.elapsed() >= time)
    }
}

/// Everything that was in the queue at one moment.
#[derive(Clone, Copy)]
pub(crate) struct Queued(u64);

impl Queued {
    /// Waits for at most `limit`, and says whether more waiting could still get it written.
    pub(crate) fn is_pending_after(self, limit: Duration) -> bool {
        self.wait(limit, STALL)
    }

    fn wait(self, limit: Duration, stall: Duration) -> bool {
        let is_pending =
            |queue: &mut Queue| queue.finished < self.0 && !queue.is_stalled_for(stall);
        let waited = EMPTIED.wait_timeout_while(lock(&QUEUE), limit, is_pending);
        waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }
}

/// From now on, no write blocks.
pub(crate) fn start_queue() -> io::Result<()> {
    thread::Builder::new().spawn(empty_queue)?;
    HAS_QUEUE.store(true, Ordering::Release);
    Ok(())
}

/// Writes a line of our own.
pub(crate) fn write(line: &[u8]) {
    if HAS_QUEUE.load(Ordering::Acquire) {
        let queued = lock(&QUEUE).push(line, OWN_LIMIT);
        queued.is_pending_after(LINE_WAIT);
    } else {
        write_directly(line);
    }
}

/// Queues what a command wrote.
pub(crate) fn pass_on(bytes: &[u8]) -> Queued {
    lock(&QUEUE).push(bytes, COMMANDS_LIMIT)
}

/// Shortens [`flush`], for a process that has been told to end.
pub(crate) fn hurry() {
    IS_HURRIED.store(true, Ordering::Relaxed);
}

/// Waits for the queue to be written, unless its reader has stalled.
pub(crate) fn flush() {
    let everything = {
        let mut queue = lock(&QUEUE);
        queue.report_dropped();
        Queued(queue.accepted)
    };
    let step = STALL / 20;
    while !IS_HURRIED.load(Ordering::Relaxed) {
        if !everything.wait(step, EXIT_STALL) {
            return;
        }
    }
    let since = Instant::now();
    while everything.is_pending_after(step) && since.elapsed() < HURRIED_EXIT {}
}

fn empty_queue() {
    let mut queue = lock(&QUEUE);
    loop {
        if queue.bytes.is_empty() {
            queue.report_dropped();
        }
        let filled = FILLED.wait_while(queue, |queue| queue.bytes.is_empty());
        queue = filled.unwrap_or_else(PoisonError::into_inner);
        let length = PIECE.min(queue.bytes.len());
        let piece: Vec<_> = queue.bytes.drain(..length).collect();
        queue.writing_since = Some(Instant::now());
        drop(queue);

        write_directly(&piece);

        queue = lock(&QUEUE);
        queue.writing_since = None;
        queue.finished += length as u64;
        EMPTIED.notify_all();
    }
}

/// Gives up if standard error is closed or full, as there is nowhere to say so.
#[cfg(unix)]
fn write_directly(mut bytes: &[u8]) {
    use rustix::event::{PollFd, PollFlags, poll};
    use rustix::io::Errno;

    let stderr = io::stderr();
    while !bytes.is_empty() {
        match rustix::io::write(&stderr, bytes) {
            Ok(written @ 1..) => bytes = &bytes[written..],
            Err(Errno::INTR) => {}
            // Another process that shares it has made it non-blocking.
            Err(Errno::AGAIN) => {
                poll(&mut [PollFd::new(&stderr, PollFlags::OUT)], None).ok();
            }
            Ok(0) | Err(_) => return,
        }
    }
}

#[cfg(windows)]
fn write_directly(bytes: &[u8]) {
    io::stderr().write_all(bytes).ok();
}

/// Where `tracing` writes, a line at a time.
pub(crate) struct Log;

impl Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        write(line);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
