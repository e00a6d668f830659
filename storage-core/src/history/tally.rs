//! Counts and run times by name and minute.

use std::time::Duration;

use crate::{Attempt, AttemptVerdict, JobOutcome, Name, Timestamp};

pub(crate) const MINUTE: Duration = Duration::from_secs(60);

/// What happened to the jobs of one name in one minute. A replay takes nothing away from it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tally {
    /// The name.
    pub name: Name,
    /// The start of the minute.
    pub minute: Timestamp,
    /// The jobs that were done.
    pub done: u64,
    /// The jobs that died.
    pub dead: u64,
    /// The jobs that were cancelled.
    pub cancelled: u64,
    /// The jobs that expired.
    pub expired: u64,
    /// The attempts that failed, and were to be retried.
    pub retried: u64,
    /// The attempts that a worker saw to their end, whatever that was.
    pub runs: u64,
    /// How long those took together.
    pub run_time: Duration,
    /// How long the longest of them took.
    pub longest_run: Duration,
}

impl Tally {
    /// Nothing yet, for the minute that has `time`.
    pub(crate) fn new(name: Name, time: Timestamp) -> Self {
        Self::from_columns(name, time, [0; 8])
    }

    /// Its numbers as a backend stores them. Two tallies are added by summing all but the last, and
    /// taking the greater of that.
    pub fn columns(&self) -> [i64; 8] {
        let micros = |time: Duration| u64::try_from(time.as_micros()).unwrap_or(u64::MAX);
        [
            self.done,
            self.dead,
            self.cancelled,
            self.expired,
            self.retried,
            self.runs,
            micros(self.run_time),
            micros(self.longest_run),
        ]
        .map(|number| i64::try_from(number).unwrap_or(i64::MAX))
    }

    /// The tally with these [`columns`](Self::columns), for the minute that has `time`.
    pub fn from_columns(name: Name, time: Timestamp, columns: [i64; 8]) -> Self {
        let [
            done,
            dead,
            cancelled,
            expired,
            retried,
            runs,
            total,
            longest,
        ] = columns.map(|number| u64::try_from(number).unwrap_or(0));
        Self {
            name,
            minute: start_of_minute(time),
            done,
            dead,
            cancelled,
            expired,
            retried,
            runs,
            run_time: Duration::from_micros(total),
            longest_run: Duration::from_micros(longest),
        }
    }

    /// Counts what `other` has counted too, whatever its name and minute.
    pub fn add(&mut self, other: &Self) {
        self.done = self.done.saturating_add(other.done);
        self.dead = self.dead.saturating_add(other.dead);
        self.cancelled = self.cancelled.saturating_add(other.cancelled);
        self.expired = self.expired.saturating_add(other.expired);
        self.retried = self.retried.saturating_add(other.retried);
        self.runs = self.runs.saturating_add(other.runs);
        self.run_time = self.run_time.saturating_add(other.run_time);
        self.longest_run = self.longest_run.max(other.longest_run);
    }

    /// How long a run took on average; `None` if there was none.
    pub fn mean_run(&self) -> Option<Duration> {
        (self.runs > 0).then(|| self.run_time.div_f64(self.runs as f64))
    }

    pub(super) fn count_attempt(&mut self, attempt: &Attempt) {
        self.retried += u64::from(attempt.verdict == AttemptVerdict::Retry);
        if attempt.verdict.is_timed() {
            self.runs += 1;
            self.run_time = self.run_time.saturating_add(attempt.duration);
            self.longest_run = self.longest_run.max(attempt.duration);
        }
    }

    pub(super) fn count_end(&mut self, outcome: JobOutcome) {
        match outcome {
            JobOutcome::Done => self.done += 1,
            JobOutcome::Dead => self.dead += 1,
            JobOutcome::Cancelled => self.cancelled += 1,
            JobOutcome::Expired => self.expired += 1,
        }
    }
}

pub(crate) fn start_of_minute(time: Timestamp) -> Timestamp {
    let millis = time.as_millis();
    Timestamp::clamped(millis - millis % crate::time::millis(MINUTE))
}
