//! When a worker writes its status: its entry in the list of workers, and its jobs' progress.
//!
//! Nothing rests on either, so a failure to write them stops nothing.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::registry::info::HEARTBEAT;
use crate::time::earliest;
use crate::worker::context::Context;
use crate::worker::settings::RouteIndex;
use crate::{Error, ErrorKind, JobId, Progress, Timestamp};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

/// Claims wait for the first entry, but for no more than this many tries.
const FIRST_TRIES: u32 = 3;

/// Beyond this many, progress that could not be deleted is left to expire.
const MOST_RETRIED_DELETES: usize = 1000;

/// What one transaction writes.
#[derive(Debug)]
pub(crate) struct Status {
    pub(crate) entry: Entry,
    pub(crate) progress: Vec<ProgressUpdate>,
    /// The jobs whose saved progress is of an attempt that has ended.
    pub(crate) ended: Vec<JobId>,
}

#[derive(Debug)]
pub(crate) enum Entry {
    Keep,
    Write(Load),
    Delete,
}

/// The part of an entry that is not in the settings.
#[derive(Debug)]
pub(crate) struct Load {
    pub(crate) running: usize,
    pub(crate) held: usize,
    pub(crate) jobs: Vec<JobId>,
    pub(crate) first_listed_at: Option<Timestamp>,
}

#[derive(Debug)]
pub(crate) struct ProgressUpdate {
    pub(crate) attempt: Context,
    pub(crate) route: RouteIndex,
    pub(crate) progress: Progress,
}

#[derive(Debug, Default)]
pub(super) struct StatusTimers {
    /// False until a poll has seen that the outbox can keep a status.
    has_records: bool,
    /// `None` for a worker that is not listed.
    entry_due: Option<Instant>,
    first_tries_left: u32,
    has_tried_entry: bool,
    pub(super) first_listed_at: Option<Timestamp>,
    /// When to look at the running jobs' progress.
    progress_due: Option<Instant>,
    /// The jobs whose progress may be in the store.
    pub(super) with_progress: BTreeSet<JobId>,
    is_failing: bool,
}

impl StatusTimers {
    /// A poll has found that the outbox has records.
    pub(super) fn records_seen(&mut self, is_listed: bool, now: Instant) {
        if !std::mem::replace(&mut self.has_records, true) && is_listed {
            (self.entry_due, self.first_tries_left) = (Some(now), FIRST_TRIES);
        }
    }

    pub(super) fn holds_back_claims(&self) -> bool {
        self.first_tries_left > 0
    }

    pub(super) fn due(&self) -> Option<Instant> {
        earliest([self.entry_due, self.progress_due])
    }

    /// Whether to write the entry now. It stays due until the write has ended.
    pub(super) fn try_entry(&mut self, now: Instant) -> bool {
        let is_due = self.entry_due.is_some_and(|due| due <= now);
        self.has_tried_entry |= is_due;
        is_due
    }

    /// Has the progress looked at in a second, unless that is planned already.
    pub(super) fn watch_progress(&mut self, now: Instant) {
        if self.has_records && self.progress_due.is_none() {
            self.progress_due = Some(now + PROGRESS_INTERVAL);
        }
    }

    pub(super) fn take_progress_due(&mut self, now: Instant) -> bool {
        self.progress_due.take_if(|due| *due <= now).is_some()
    }

    /// Whether the store may hold anything that a worker which leaves should delete.
    pub(super) fn has_written(&self) -> bool {
        self.has_tried_entry || !self.with_progress.is_empty()
    }

    pub(super) fn saved(&mut self, status: &Status, at: Timestamp, now: Instant) {
        self.is_failing = false;
        self.forget_ended(status);
        if let Entry::Write(_) = status.entry {
            self.first_listed_at.get_or_insert(at);
            self.first_tries_left = 0;
        }
        self.rest_after(status, now);
    }

    /// Returns whether this is the first failure since a success.
    pub(super) fn failed(&mut self, status: &Status, error: &Error, now: Instant) -> bool {
        for update in &status.progress {
            update.attempt.mark_progress_unsaved();
        }
        if status.ended.len() > MOST_RETRIED_DELETES {
            self.forget_ended(status);
        }
        // Only the jobs that claims bring can make room in a full store.
        self.first_tries_left = if error.is_retryable() && error.kind() != ErrorKind::Full {
            self.first_tries_left.saturating_sub(1)
        } else {
            0
        };
        self.rest_after(status, now);
        !std::mem::replace(&mut self.is_failing, true)
    }

    fn forget_ended(&mut self, status: &Status) {
        for job in &status.ended {
            self.with_progress.remove(job);
        }
    }

    /// The intervals count from the end of a write, so that a slow store gets no more of them.
    fn rest_after(&mut self, status: &Status, now: Instant) {
        if matches!(status.entry, Entry::Write(_)) && !self.holds_back_claims() {
            self.entry_due = Some(now + HEARTBEAT);
        }
        if !status.progress.is_empty() || !status.ended.is_empty() {
            self.progress_due = Some(now + PROGRESS_INTERVAL);
        }
    }
}
