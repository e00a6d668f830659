//! Polls, and steps of housekeeping.

use std::sync::Arc;
use std::time::Instant;

use crate::editing::agenda::Upkeep;
use crate::time::{after, earliest};
use crate::worker::machine::agenda::AgendaReads;
use crate::worker::machine::housekeeping::{Need, TaskResult};
use crate::worker::machine::phase::{Mode, Phase};
use crate::worker::machine::polling::{Interest, PollRequest, PollResult, Query};
use crate::worker::machine::state::{Machine, QueryUnderWay};
use crate::worker::settings::Until;
use crate::{Result, Timestamp};

/// The most ordering keys that one poll checks for each kind. A batch that holds back only jobs of
/// other keys waits once; those jobs then do not.
const KEYS_PER_POLL: usize = 8;

impl Machine {
    /// What a commit could mean to the worker; `None` if it would not even poll.
    fn interest(&self) -> Option<Interest> {
        if self.phase != Phase::Running {
            None
        } else if self.waits_for_jobs() {
            Some(match self.is_all_held() {
                true => Interest::HeldJobs,
                false => Interest::Jobs,
            })
        } else if self.housekeeping.has_tasks()
            || self.isolation.awaited().is_some()
            || self.policies.has_held()
        {
            Some(Interest::HousekeepingOnly)
        } else {
            None
        }
    }

    /// Whether the driver should report commits with [`on_store_changed`](Self::on_store_changed).
    pub(crate) fn watches_store(&self) -> bool {
        self.interest().is_some()
    }

    /// Something was committed since the last poll began.
    pub(crate) fn on_store_changed(&mut self, now: Instant) {
        let interest = self.interest().unwrap_or(Interest::HousekeepingOnly);
        self.polls.store_changed(interest, now);
    }

    /// When the next query is due, if one could lead to anything and none is under way.
    pub(super) fn query_due(&self, now: Instant) -> Option<Instant> {
        if self.query.is_some() || self.phase != Phase::Running {
            return None;
        }
        let has_timers = self.mode == Mode::Background;
        let for_rules = self.policies.read_by();
        let for_rules = for_rules.filter(|_| has_timers || !self.policies.are_fresh());
        // Only a poll makes the agenda's task due, and that must not wait for a free slot.
        let has_agenda = has_timers && self.agenda == AgendaReads::EveryPoll;
        let for_agenda = self.agenda.next_at();
        let for_agenda = for_agenda.filter(|_| has_timers && !self.watches_store());
        let for_kinds = self.discovery.due.filter(|_| has_timers);
        earliest([
            self.housekeeping.runs_at(now),
            (self.polls.due()).filter(|_| has_agenda || self.watches_store()),
            earliest([for_rules, for_agenda, for_kinds])
                .map(|due| self.polls.backoff.postpone(due)),
        ])
    }

    /// The query to run now. Its result goes to [`on_polled`](Self::on_polled),
    /// [`on_task_stepped`](Self::on_task_stepped) or [`on_status_saved`](Self::on_status_saved).
    pub(crate) fn next_query(&mut self, now: Instant) -> Option<Query> {
        if let Some(status) = self.next_status(now) {
            self.query = Some(QueryUnderWay::Status);
            return Some(Query::Status(status));
        }
        if self.query_due(now)? > now {
            return None;
        }
        if let Some(task) = self.housekeeping.next_task(now) {
            self.query = Some(QueryUnderWay::Task(task));
            return Some(Query::Task(task));
        }

        // With no job held and every kind in the poll, nothing can change until the poll is back.
        let is_idle = self.round.is_none()
            && self.held.is_empty()
            && !self.wants_claim()
            && self
                .kind_states
                .iter()
                .all(|kind| kind.availability.is_open());
        self.query = Some(if is_idle {
            QueryUnderWay::IdlePoll { began: now }
        } else {
            QueryUnderWay::Poll { began: now }
        });
        self.polls.poll_began(now);
        self.policies.poll_began();

        let ends_run = match self.mode {
            Mode::Inline => Some(Until::Idle),
            _ => is_idle.then_some(self.settings.until),
        };
        let mut request = PollRequest {
            known: Arc::clone(&self.kinds),
            discovers: self.discovery.poll_began(now),
            ends_run,
            count_unclaimable: is_idle && self.settings.until == Until::Empty,
            triggers: self.housekeeping.triggers(),
            suspect: self.isolation.awaited().map(|(suspect, _)| suspect),
            reads_agenda: self.agenda.postponed_until(now).is_none()
                || ends_run.is_some_and(|until| until != Until::Drained),
            kinds: Vec::new(),
            list_up_to: None,
            held: Vec::new(),
            markers: Vec::new(),
            keys: Vec::new(),
        };
        if request.count_unclaimable {
            request.markers.clone_from(&self.settings.own_markers);
        }
        let waits_for_jobs = self.waits_for_jobs();
        if waits_for_jobs {
            for index in (0..self.kinds.len()).filter(|&index| self.room(index) > 0) {
                let kind = self.kinds.kind(index);
                request.kinds.push(kind.clone());
                if self.kinds.route(index).batch.is_some() {
                    let keys = self.held.queues[index].patient_keys();
                    let keys = keys.map(|key| (kind.clone(), key.clone()));
                    request.keys.extend(keys.take(KEYS_PER_POLL));
                }
            }
        }
        request.list_up_to = self.narrowing.question(request.kinds.len(), now);
        self.narrowing.is_in_poll = request.list_up_to.is_some();
        if self.policies.has_held() {
            let is_asked = |index: usize| waits_for_jobs && self.room(index) > 0;
            let kinds = 0..self.kinds.len();
            let held = kinds.filter(|&index| self.policies.is_held(index) && !is_asked(index));
            request
                .held
                .extend(held.map(|index| self.kinds.kind(index).clone()));
        }
        Some(Query::Poll(request))
    }

    pub(crate) fn on_polled(&mut self, result: Result<PollResult>, now: Instant) {
        let query = self.query.take();
        let Some(QueryUnderWay::Poll { began } | QueryUnderWay::IdlePoll { began }) = query else {
            return;
        };
        let seen = match result {
            Ok(seen) => seen,
            Err(error) => {
                if self.narrowing.is_in_poll {
                    self.narrowing.failed(began, now);
                }
                self.polls.backoff.fail(now, &mut self.random);
                self.polls.poll_by(now);
                return self.note_store_error(error);
            }
        };
        self.polls.backoff.succeed();
        if let Some(list) = &seen.list {
            self.narrowing.answered(list, self.kinds.len(), now);
        }

        let interval = self.settings.poll;
        if self.policies.polled(&seen.rules, seen.now, began, interval) {
            self.renewal.leases_in_doubt(now);
        }
        self.hurry_batches_for_rates();
        let has_due_job =
            seen.next_job.is_some_and(|due| due <= seen.now) || !seen.rules.open.is_empty();
        if has_due_job {
            self.supply.poll_saw_a_job();
        } else if self.policies.has_ruled() {
            self.polls.race_was_lost();
        }
        let was_cut_short = seen.rules.next_at.is_some_and(|time| time <= seen.now);
        if was_cut_short {
            self.polls.poll_by(now);
        }
        for &need in &seen.rules.needs {
            self.housekeeping.start_task_for(need);
        }
        self.agenda_seen(seen.upkeep, began);
        if seen.rules.has_records {
            let is_listed = self.settings.listing.is_some();
            self.status.records_seen(is_listed, now);
        }
        let awaited = self.isolation.awaited().map(|(suspect, _)| suspect);
        if awaited.is_some() && awaited == seen.gone_suspect {
            self.isolation.stop_waiting();
            self.supply.room_gained();
        }
        if !seen.blocking_keys.is_empty() {
            for queue in &mut self.held.queues {
                queue.hurry(&seen.blocking_keys);
            }
        }
        if let Some(queued) = seen.queued_kinds {
            self.discovery.searched(queued, after(began, interval), now);
        }
        let has_new_kinds = self.update_kinds(now);
        let next_timer = self.housekeeping.polled(seen.now, &seen.triggered);
        if self.mode == Mode::Inline {
            return;
        }

        self.polls.poll_by(after(began, self.settings.poll));
        let is_ahead = |time: &Timestamp| *time > seen.now;
        let times = [
            seen.next_job,
            seen.next_trigger,
            seen.next_blocked,
            seen.rules.next_at,
            next_timer,
        ];
        if let Some(next) = times.into_iter().flatten().filter(is_ahead).min() {
            self.polls.poll_by(after(began, next.since(seen.now)));
        }

        let was_idle = matches!(query, Some(QueryUnderWay::IdlePoll { .. }));
        let has_ended = match self.settings.until {
            Until::Drained => false,
            Until::Idle => !has_due_job,
            Until::Empty => !has_due_job && seen.next_job.is_none() && !seen.has_unclaimable,
        };
        if was_idle && has_ended && !has_new_kinds && !self.housekeeping.has_due_tasks() {
            self.end_cleanly(now);
        }
    }

    fn agenda_seen(&mut self, upkeep: Option<Upkeep>, began: Instant) {
        match upkeep {
            // The commit that this poll was woken by may have added an item.
            None => {
                if let Some(due) = self.agenda.postponed_until(began) {
                    self.polls.poll_by(due);
                }
                return;
            }
            Some(Upkeep::None) => return self.agenda.found_empty(began, self.settings.poll),
            Some(Upkeep::Routine) => self.housekeeping.start_task_for(Need::Agenda),
            Some(Upkeep::Urgent) => self.housekeeping.hurry_task_for(Need::Agenda),
        }
        self.agenda = AgendaReads::EveryPoll;
    }

    pub(crate) fn on_task_stepped(&mut self, result: Result<TaskResult>, now: Instant) {
        let Some(QueryUnderWay::Task(task)) = self.query.take() else {
            return;
        };
        match result {
            Ok(result) => self.housekeeping.stepped(task, result, now),
            Err(error) => {
                self.housekeeping.failed(task, now, &mut self.random);
                self.note_store_error(error);
            }
        }
        // The step may have made jobs, and only a poll can make a task due again.
        self.polls.poll_by(now);
    }
}
