//! A job's attempts.

use std::fmt;
use std::time::Duration;

use crate::job::text::cut;
use crate::{ErrorText, Timestamp, WorkerIdentity, limits};

/// A log keeps this many of its first attempts, and this many of its last.
const FIRST_KEPT: usize = 5;
const LAST_KEPT: usize = 20;

/// How an attempt ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AttemptVerdict {
    /// The job was done.
    Done = 1,
    /// It failed, and the job was to run again.
    Retry = 2,
    /// The job was put off, at no attempt.
    Defer = 3,
    /// Its worker stopped, and gave the job back.
    Release = 4,
    /// It failed, and the job became a dead letter.
    Dead = 5,
    /// Its lease ran out, as when its worker crashed.
    Lapse = 6,
    /// The job was cancelled under it.
    Cancel = 7,
}

impl AttemptVerdict {
    pub(super) const ALL: [Self; 7] = [
        Self::Done,
        Self::Retry,
        Self::Defer,
        Self::Release,
        Self::Dead,
        Self::Lapse,
        Self::Cancel,
    ];

    /// Its name in lower case.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::Retry => "retry",
            Self::Defer => "defer",
            Self::Release => "release",
            Self::Dead => "dead",
            Self::Lapse => "lapse",
            Self::Cancel => "cancel",
        }
    }

    /// Whether the worker itself timed the attempt.
    pub(super) fn is_timed(self) -> bool {
        !matches!(self, Self::Lapse | Self::Cancel)
    }
}

impl fmt::Display for AttemptVerdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// One attempt that has ended.
///
/// No worker reports a lapse or a cancel. Such an attempt counts from when its lease was last taken
/// or extended. If its worker is not listed, that is not known, and it has no length.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attempt {
    /// When its handler started, by the store's clock.
    pub started_at: Timestamp,
    /// How long its handler ran.
    pub duration: Duration,
    /// Who ran it.
    pub worker: Option<WorkerIdentity>,
    /// How it ended.
    pub verdict: AttemptVerdict,
    /// Why it failed, cut at 4 KiB.
    pub error: Option<ErrorText>,
}

/// The first 5 and the last 20 attempts of a job, across its replays.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct AttemptLog {
    /// Oldest first.
    pub attempts: Vec<Attempt>,
    /// How many are left out after the fifth.
    pub omitted: u32,
}

impl AttemptLog {
    /// Each attempt with its place among all of the job's, from 1.
    pub fn numbered(&self) -> impl Iterator<Item = (u64, &Attempt)> {
        let number = |index: usize| {
            let omitted = if index < FIRST_KEPT { 0 } else { self.omitted };
            index as u64 + 1 + u64::from(omitted)
        };
        let attempts = self.attempts.iter().enumerate();
        attempts.map(move |(index, attempt)| (number(index), attempt))
    }

    pub(super) fn push(&mut self, mut attempt: Attempt) {
        let shorten =
            |text: ErrorText| ErrorText::new(cut(text.as_str(), limits::ATTEMPT_ERROR_BYTES));
        attempt.error = attempt.error.map(shorten);
        self.attempts.push(attempt);
        if self.attempts.len() > FIRST_KEPT + LAST_KEPT {
            self.attempts.remove(FIRST_KEPT);
            self.omitted = self.omitted.saturating_add(1);
        }
    }
}
