//! Results go to standard output; notes, questions and progress go to standard error.

pub(crate) mod blocker;
pub(crate) mod history;
pub(crate) mod json;
pub(crate) mod listing;
pub(crate) mod progress;
pub(crate) mod prometheus;
pub(crate) mod record;
pub(crate) mod stats;
pub(crate) mod stderr;
pub(crate) mod table;
pub(crate) mod text;
pub(crate) mod workers;
pub(crate) mod workflows;

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};

use anyhow::{Context, Result, bail};
use serde::Serialize;

/// The reader of standard output has gone, as `head` does. That ends a command without a word.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub(crate) struct Closed;

/// Buffered standard output.
pub(crate) struct Output(BufWriter<StdoutLock<'static>>);

impl Output {
    /// Runs `print`, and flushes what it wrote even if it failed.
    pub(crate) fn with(print: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let mut out = Self(BufWriter::with_capacity(64 << 10, io::stdout().lock()));
        print(&mut out).and(out.flush())
    }

    pub(crate) fn bytes(&mut self, bytes: &[u8]) -> Result<()> {
        written(self.0.write_all(bytes))
    }

    pub(crate) fn is_terminal(&self) -> bool {
        self.0.get_ref().is_terminal()
    }

    /// Exact for a file or a pipe, and escaped for a terminal.
    pub(crate) fn stored_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        if self.is_terminal() {
            self.line(text::escape(bytes))
        } else {
            self.bytes(bytes)
        }
    }

    /// Like [`stored_bytes`](Self::stored_bytes), with a line feed at the end if they have none.
    pub(crate) fn stored_line(&mut self, bytes: &[u8]) -> Result<()> {
        self.stored_bytes(bytes.strip_suffix(b"\n").unwrap_or(bytes))?;
        if self.is_terminal() {
            Ok(())
        } else {
            self.bytes(b"\n")
        }
    }

    pub(crate) fn line(&mut self, line: impl Display) -> Result<()> {
        written(writeln!(self.0, "{line}"))
    }

    pub(crate) fn json(&mut self, value: &impl Serialize) -> Result<()> {
        written(serde_json::to_writer(&mut self.0, value).map_err(io::Error::from))?;
        self.bytes(b"\n")
    }

    pub(crate) fn flush(&mut self) -> Result<()> {
        written(self.0.flush())
    }
}

fn written(result: io::Result<()>) -> Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(Closed.into()),
        result => result.context("cannot write to standard output"),
    }
}

/// Fails with `problem`, if there is one. A reader that has closed the pipe must not hide it.
pub(crate) fn conclude(printed: Result<()>, problem: Option<String>) -> Result<()> {
    match (printed, problem) {
        (Err(error), _) if !error.is::<Closed>() => Err(error),
        (_, Some(problem)) => bail!(problem),
        (printed, None) => printed,
    }
}

/// Prints a result of one line.
pub(crate) fn say(line: impl Display) -> Result<()> {
    Output::with(|out| out.line(text::escape(line.to_string())))
}

/// Prints a line on standard error, if that is open.
pub(crate) fn note(line: impl Display) {
    stderr::write((text::escape(line.to_string()) + "\n").as_bytes());
}
