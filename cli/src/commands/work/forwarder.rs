//! Copying a command's standard error to the worker's, and keeping its end.

use std::io::{self, PipeWriter, Read};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use storage_core::__private::lock;

use crate::output::stderr;

/// How much of the end of standard error is kept.
const TAIL_BYTES: usize = 4 << 10;
/// A wait for the reader is counted in steps of this length. A shorter one is an ordinary write.
const STEP: Duration = Duration::from_millis(20);

pub(super) struct Forwarder {
    progress: Arc<Mutex<Progress>>,
    /// Hangs up when standard error ends, which is nearly always when the command does.
    open: Receiver<()>,
}

#[derive(Default)]
struct Progress {
    tail: Vec<u8>,
    waited: Duration,
}

impl Forwarder {
    /// Gives the command's end of the pipe too. A slow reader holds the command up for at most
    /// `most_wait` in all; after that, what finds no room is dropped.
    pub(super) fn start(most_wait: Duration) -> io::Result<(Self, PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        let (is_open, open) = mpsc::channel();
        let progress = Arc::default();
        let shared = Arc::clone(&progress);
        thread::Builder::new().spawn(move || {
            forward(reader, &shared, most_wait);
            drop(is_open);
        })?;
        Ok((Self { progress, open }, writer))
    }

    /// How long the command has been held up by the reader of the worker's standard error.
    pub(super) fn waited(&self) -> Duration {
        lock(&self.progress).waited
    }

    /// Waits for at most `limit`, and says whether everything has been copied.
    pub(super) fn ends_within(&self, limit: Duration) -> bool {
        self.open.recv_timeout(limit) == Err(RecvTimeoutError::Disconnected)
    }

    pub(super) fn tail(&self) -> String {
        String::from_utf8_lossy(&lock(&self.progress).tail).into_owned()
    }
}

fn forward(mut pipe: impl Read, progress: &Mutex<Progress>, most_wait: Duration) {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let chunk = match pipe.read(&mut buffer) {
            Ok(read @ 1..) => &buffer[..read],
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            _ => return,
        };
        lock(progress).keep_end(chunk);
        let queued = stderr::pass_on(chunk);
        while lock(progress).waited < most_wait {
            let since = Instant::now();
            if !queued.is_pending_after(STEP) {
                break;
            }
            lock(progress).waited += since.elapsed();
        }
    }
}

impl Progress {
    fn keep_end(&mut self, chunk: &[u8]) {
        self.tail.extend_from_slice(chunk);
        let excess = self.tail.len().saturating_sub(TAIL_BYTES);
        self.tail.drain(..excess);
    }
}
