//! What the worker should do next, and when.

use std::collections::VecDeque;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::call::Call;
use super::desk::{Desk, LINGER};
use super::hold::Hold;
use super::rotation::Rotation;
use crate::sync::after;
use crate::worker::Report;
use crate::worker::plan::Plan;
use crate::{Error, JobId, Mark, Watch};

/// While only chores want to know, a stream of commits causes no more looks than this allows.
const CHORE_PACE: Duration = Duration::from_millis(10);

/// After this many looks in a row have found no job, the commits that wake the worker are likely for
/// other kinds. Following each of them would take a whole core, so looks keep to [`VAIN_PACE`].
const VAIN_LOOKS: u32 = 8;
const VAIN_PACE: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Built,
    Running,
    Ended,
}

pub(super) struct State {
    pub(super) phase: Phase,
    pub(super) drain_by: Option<Instant>,
    pub(super) fatal: Option<Error>,
    pub(super) report: Report,
    pub(super) desk: Desk,
    pub(super) rotation: Rotation,

    /// Present during a round: the jobs whose outcomes it is saving.
    pub(super) saving: Option<Vec<JobId>>,
    pub(super) round_hold: Hold,
    pub(super) claim_hold: Hold,
    /// The last claim came short, so the next waits until a look finds work or a call ends.
    pub(super) starved: bool,
    /// A look found work, and no claim has come since.
    pub(super) expects_work: bool,

    pub(super) looking: bool,
    pub(super) look_hold: Hold,
    pub(super) next_look: Instant,
    pub(super) last_look: Instant,
    /// Looks since the worker last claimed.
    pub(super) vain_looks: u32,
    /// Taken before the last look, and dropped once a change after it is noted.
    pub(super) mark: Option<Mark>,

    pub(super) watch: Option<Watch>,
    /// Present while the supervisor sleeps.
    pub(super) supervisor_wakes_at: Option<Instant>,
    pub(super) threads: Vec<JoinHandle<()>>,
    pub(super) parked_threads: usize,
    /// Calls that parked threads have been woken for.
    pub(super) ready: VecDeque<Call>,
}

impl State {
    pub(super) fn new(plan: &Plan) -> Self {
        let now = Instant::now();
        Self {
            phase: Phase::Built,
            drain_by: None,
            fatal: None,
            report: Report::default(),
            desk: Desk::new(plan, now),
            rotation: Rotation::new(plan.lanes.len()),
            saving: None,
            round_hold: Hold::new(now),
            claim_hold: Hold::new(now),
            starved: true,
            expects_work: false,
            looking: false,
            look_hold: Hold::new(now),
            next_look: now,
            last_look: now,
            vain_looks: 0,
            mark: None,
            watch: None,
            supervisor_wakes_at: None,
            threads: Vec::new(),
            parked_threads: 0,
            ready: VecDeque::new(),
        }
    }

    /// Forgets the pauses of an earlier inline run.
    pub(super) fn restart(&mut self) {
        let now = Instant::now();
        (self.round_hold, self.claim_hold, self.starved) = (Hold::new(now), Hold::new(now), true);
        (self.look_hold, self.next_look) = (Hold::new(now), now);
    }

    pub(super) fn is_idle(&self) -> bool {
        self.saving.is_none() && self.desk.is_empty()
    }

    pub(super) fn is_drained(&self) -> bool {
        self.drain_by.is_some() && self.is_idle()
    }

    pub(super) fn wants_claim(&self, plan: &Plan) -> bool {
        !self.starved && self.desk.has_room(plan)
    }

    pub(super) fn is_hungry(&self, plan: &Plan) -> bool {
        self.starved && self.desk.has_room(plan)
    }

    /// When the next round is due, if one is wanted and none is under way.
    pub(super) fn round_at(&self, plan: &Plan) -> Option<Instant> {
        if self.saving.is_some() || self.phase == Phase::Ended {
            return None;
        }
        let save = self.desk.save_at(self.round_hold.until);
        let claim = self.wants_claim(plan).then_some(self.claim_hold.until);
        let at = earliest([save, self.desk.extend_at, claim])?;
        Some(at.max(self.round_hold.until))
    }

    /// When the next look is due, if one could lead to anything.
    pub(super) fn look_at(&self, plan: &Plan) -> Option<Instant> {
        let wanted = plan.has_chores || self.is_hungry(plan);
        (wanted && self.drain_by.is_none()).then(|| self.next_look.max(self.look_hold.until))
    }

    pub(super) fn next_step_at(&self, plan: &Plan, now: Instant) -> Instant {
        let end = (self.is_drained() || self.phase == Phase::Ended).then_some(now);
        // The batch of a round under way will soon linger. To be woken for each would cost more.
        let linger = (self.saving.is_some() && plan.batch > 1).then(|| now + LINGER);
        let steps = [
            end,
            linger,
            self.round_at(plan),
            self.look_at(plan),
            self.desk.next_timer(plan),
        ];
        earliest(steps).unwrap_or_else(|| after(now, Duration::MAX))
    }

    /// Wakes the supervisor if something is now due before it would wake.
    pub(super) fn nudge_supervisor(&mut self, plan: &Plan, now: Instant) {
        if self
            .supervisor_wakes_at
            .is_some_and(|at| self.next_step_at(plan, now) < at)
        {
            self.supervisor_wakes_at = None;
            self.watch.iter().for_each(Watch::interrupt);
        }
    }

    pub(super) fn note_change(&mut self, plan: &Plan) {
        let pace = match self.is_hungry(plan) {
            true if self.vain_looks < VAIN_LOOKS => Duration::ZERO,
            true => VAIN_PACE,
            false => CHORE_PACE,
        };
        (self.mark, self.next_look) = (None, self.next_look.min(self.last_look + pace));
    }

    /// The next call to start, if one may. With `eager`, a batch does not wait to fill.
    pub(super) fn next_call(&mut self, plan: &Plan, now: Instant, eager: bool) -> Option<Call> {
        let call = self
            .desk
            .next_call(plan, now, eager, self.saving.is_none())?;
        // A batch that starts makes room for the next.
        self.starved &= plan.lanes[call.lane].batch.is_none();
        Some(call)
    }

    pub(super) fn abandon_overdue(&mut self, plan: &Plan, now: Instant) {
        self.starved &= !self.desk.abandon_overdue(plan, now);
    }

    pub(super) fn stop(&mut self, error: Option<Error>) {
        (self.phase, self.fatal) = (Phase::Ended, error);
        self.desk.close();
        // Before the handlers are told, so that one which stops at once is still named.
        self.report.still_running = self.desk.running_jobs();
        self.report.unsaved = self
            .saving
            .iter()
            .flatten()
            .copied()
            .chain(self.desk.unsaved_jobs())
            .collect();
        self.desk.cancel_running();
        self.watch.take().iter().for_each(Watch::interrupt);
    }

    pub(super) fn take_report(&mut self) -> Report {
        std::mem::take(&mut self.report)
    }
}

pub(super) fn earliest(times: impl IntoIterator<Item = Option<Instant>>) -> Option<Instant> {
    times.into_iter().flatten().min()
}
