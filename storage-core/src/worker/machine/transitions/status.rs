//! What goes into an update of the worker's status.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::registry::info::LISTED_JOBS;
use crate::worker::machine::notice::Notice;
use crate::worker::machine::phase::{Mode, Phase};
use crate::worker::machine::state::{Machine, QueryUnderWay};
use crate::worker::machine::status::{Entry, Load, ProgressUpdate, Status};
use crate::{Result, Timestamp};

/// How long the end of a run waits for the worker to leave the list. A drain's deadline may be
/// passed by half a second.
const DEPARTURE_WAIT: Duration = Duration::from_millis(400);

impl Machine {
    /// When there may next be a status to write, if no query is under way.
    pub(super) fn status_due(&self) -> Option<Instant> {
        let is_working = matches!(self.phase, Phase::Running | Phase::Draining { .. });
        (self.status.due()).filter(|_| is_working && self.query.is_none())
    }

    pub(super) fn next_status(&mut self, now: Instant) -> Option<Status> {
        if self.status_due()? > now {
            return None;
        }
        let mut status = Status {
            entry: Entry::Keep,
            progress: Vec::new(),
            ended: Vec::new(),
        };
        if self.status.try_entry(now) {
            status.entry = Entry::Write(self.load());
        }
        if self.status.take_progress_due(now) {
            self.gather_progress(&mut status, now);
        }
        let has_progress = !status.progress.is_empty() || !status.ended.is_empty();
        (has_progress || !matches!(status.entry, Entry::Keep)).then_some(status)
    }

    fn load(&self) -> Load {
        let calls = self.held.slots.all().into_iter();
        let started = calls.filter(|(_, state)| state.started_at().is_some());
        let mut jobs = Vec::from_iter(self.held.all_leases().iter().map(|lease| lease.job));
        jobs.dedup();
        let held = jobs.len();
        jobs.truncate(LISTED_JOBS);
        Load {
            running: started.map(|(call, _)| call.attempts.len()).sum(),
            held,
            jobs,
            first_listed_at: self.status.first_listed_at,
        }
    }

    fn gather_progress(&mut self, status: &mut Status, now: Instant) {
        let (calls, mut reporting) = (self.held.slots.all(), BTreeSet::new());
        let has_calls = !calls.is_empty();
        for (call, _) in calls {
            for attempt in call.attempts.iter().filter(|it| it.progress().is_some()) {
                if reporting.insert(attempt.id())
                    && let Some(progress) = attempt.take_unsaved_progress()
                {
                    self.status.with_progress.insert(attempt.id());
                    status.progress.push(ProgressUpdate {
                        attempt: attempt.clone(),
                        route: call.route,
                        progress,
                    });
                }
            }
        }
        status.ended = Vec::from_iter(self.status.with_progress.difference(&reporting).copied());
        if has_calls {
            self.status.watch_progress(now);
        }
    }

    /// `saved` is the store's time, if `status` was written.
    pub(crate) fn on_status_saved(
        &mut self,
        status: Status,
        saved: Result<Timestamp>,
        now: Instant,
    ) {
        self.query.take_if(|it| matches!(it, QueryUnderWay::Status));
        if let Entry::Delete = status.entry {
            self.departure = None;
        }
        match saved {
            Ok(at) => self.status.saved(&status, at, now),
            Err(error) => {
                if self.status.failed(&status, &error, now) {
                    self.notices.push(Notice::StatusNotSaved(error));
                }
            }
        }
    }

    /// The run is ending. A worker that leaves jobs to their leases stays in the list, so that
    /// their lapses can be put down to it.
    pub(super) fn plan_departure(&mut self, now: Instant) {
        let began = match self.phase {
            Phase::Stopping { since, .. } => since,
            _ => now,
        };
        let is_clean = self.error.is_none() && self.held.is_empty() && self.round.is_none();
        if is_clean && self.status.has_written() {
            self.departure = Some(began + DEPARTURE_WAIT);
        }
    }

    /// The worker is being dropped. If it has only run inline, and so has never left the list, this
    /// gives its last status, and until when to wait for that.
    pub(crate) fn on_dropped(&mut self, now: Instant) -> Option<(Status, Instant)> {
        if self.mode != Mode::Inline {
            return None;
        }
        self.plan_departure(now);
        self.last_status().zip(self.departure)
    }

    /// The last status of a run that has ended, if it has one. Its result goes to
    /// [`on_status_saved`](Self::on_status_saved).
    pub(crate) fn last_status(&self) -> Option<Status> {
        self.departure_deadline().map(|_| Status {
            entry: Entry::Delete,
            progress: Vec::new(),
            ended: Vec::from_iter(self.status.with_progress.iter().copied()),
        })
    }

    /// Until when the run should wait for its last status to be written.
    pub(crate) fn departure_deadline(&self) -> Option<Instant> {
        self.departure
    }
}
